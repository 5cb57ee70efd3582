//! Probes, devices and the cluster.

use axum::extract::State;

use super::extract::NoParameters;
use super::json::Json;
use super::native;
use crate::Access::{Open, Read};
use crate::cluster::ClusterReport;
use crate::openapi::Operation;
use crate::{Api, DeviceReport, Placement, Result, Routes};

pub fn routes() -> Routes<Api> {
    native()
        .get("/healthz", Open, healthz)
        .doc(Operation::new("healthz", "Whether the process answers").gives_file("text/plain"))
        .get("/readyz", Open, readyz)
        .doc(Operation::new("readyz", "Whether requests can be served").gives_file("text/plain"))
        .get("/v1/devices", Read, devices)
        .doc(Operation::new("listDevices", "List the devices").gives::<DeviceReport>())
        .get("/v1/cluster", Read, cluster)
        .doc(Operation::new("getCluster", "The cluster's leader and nodes").gives::<ClusterReport>())
        .placed(Placement::Node, &["/v1/devices", "/v1/cluster"])
}

// Probes pass over query parameters, which monitors add to get past caches. Their texts are Qdrant's.
pub async fn healthz() -> &'static str {
    "healthz check passed"
}

pub async fn readyz(State(api): State<Api>) -> Result<&'static str> {
    api.engine().ready()?;
    Ok("all shards are ready")
}

pub async fn devices(State(api): State<Api>, _: NoParameters) -> Result<Json<DeviceReport>> {
    Ok(Json(api.devices()?))
}

async fn cluster(State(api): State<Api>, _: NoParameters) -> Result<Json<ClusterReport>> {
    Ok(Json(api.cluster_report()?))
}
