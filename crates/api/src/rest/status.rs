//! Probes, devices and the cluster.

use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::{JsonBody, Name, NoParameters};
use super::json::{self, Json};
use super::native;
use crate::Access::{Open, Read, Write};
use crate::cluster::ClusterReport;
use crate::openapi::Operation;
use crate::{Api, DeviceReport, Placement, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    native()
        .get("/healthz", Open, healthz)
        .doc(Operation::new("healthz", "Whether the process answers").gives_file("text/plain"))
        .get("/readyz", Open, readyz)
        .doc(Operation::new("readyz", "Whether requests can be served").gives_file("text/plain"))
        .get("/v1/devices", Read, devices)
        .doc(Operation::new("listDevices", "List the devices").gives::<DeviceReport>())
        .get("/v1/cluster", Read, cluster)
        .doc(Operation::new("getCluster", "The cluster's leader, nodes and shards").gives::<ClusterReport>())
        .patch("/v1/cluster/nodes/{id}", Write, update_node)
        .doc(
            Operation::new("updateNode", "Drain a node, or end that")
                .takes::<NodeRequest>()
                .gives::<ClusterReport>(),
        )
        .placed(Placement::Node, &["/v1/devices", "/v1/cluster", "/v1/cluster/nodes/{id}"])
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
    Ok(Json(api.cluster_report().await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NodeRequest {
    /// Whether it gives its shards to the other nodes. That lasts until it restarts.
    draining: bool,
}

async fn update_node(
    State(api): State<Api>,
    Name(node): Name,
    JsonBody(body): JsonBody,
) -> Result<Json<ClusterReport>> {
    let NodeRequest { draining } = offload(body.len(), || json::parse(&body))?;
    Ok(Json(api.update_node(&node, draining).await?))
}
