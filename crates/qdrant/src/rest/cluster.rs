//! The routes that describe a cluster, and where a collection's shards are.

use axum::response::{IntoResponse, Response};
use truenear_cluster::Cluster;
use truenear_engine::Engine;
use truenear_guard::Access::Read;
use truenear_guard::{ApiError, Placement, Routes};

use super::exchange::Exchange;
use crate::error::{Error, Result};

/// A lone server has no cluster.
pub fn routes(engine: &Engine, cluster: Option<Cluster>) -> Routes {
    let status = |it: Exchange| async move { it.reply(it.call.cluster(cluster.as_ref())?) };
    Routes::new(|error: ApiError| Error::from(error).into_response())
        .get("/cluster", Read, status)
        .placed(Placement::Node, &["/cluster"])
        .get("/collections/{name}/cluster", Read, of_collection)
        .with_state(engine.for_requests())
}

async fn of_collection(it: Exchange) -> Result<Response> {
    it.reply(it.call.collection_cluster().await?)
}
