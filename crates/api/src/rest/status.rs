//! Probes, devices and the cluster.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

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
        .doc(Operation::new("healthz", "Whether the process answers").gives::<ProbeReply>())
        .get("/readyz", Open, readyz)
        .doc(Operation::new("readyz", "Whether requests can be served").gives::<ProbeReply>())
        .get("/v1/devices", Read, devices)
        .doc(Operation::new("listDevices", "List the devices").gives::<DeviceReport>())
        .get("/v1/cluster", Read, cluster)
        .doc(Operation::new("getCluster", "The cluster's leader and nodes").gives::<ClusterReport>())
        .placed(Placement::Node, &["/v1/devices", "/v1/cluster"])
}

#[derive(Serialize, JsonSchema)]
pub struct ProbeReply {
    status: &'static str,
}

// Probes pass over query parameters, which monitors add to get past caches.
pub async fn healthz() -> Json<ProbeReply> {
    Json(ProbeReply { status: "ok" })
}

pub async fn readyz(State(api): State<Api>) -> Result<Json<ProbeReply>> {
    api.engine().ready()?;
    Ok(Json(ProbeReply { status: "ready" }))
}

pub async fn devices(State(api): State<Api>, _: NoParameters) -> Result<Json<DeviceReport>> {
    Ok(Json(api.devices()?))
}

async fn cluster(State(api): State<Api>, _: NoParameters) -> Result<Json<ClusterReport>> {
    Ok(Json(api.cluster_report()?))
}
