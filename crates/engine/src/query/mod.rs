//! The query pipeline, which every search of every protocol passes through.
//!
//! 1. [`plan`] pins a view, and turns each query and its prefetches into a tree of [`node::Node`]s.
//! 2. [`run`] evaluates the nodes in waves, leaves first. The dense searches of a wave go to the device together,
//!    and [`stages`] holds the code of each kind of node.
//! 3. [`reply`] takes each query's page from its hits, and fetches their ids, payloads and vectors.
//!
//! A plain search is a plan of one node. It stays on the caller's thread, unless it reads payloads from disk.

mod costly_filters;
mod examples;
mod groups;
mod matrix;
mod node;
mod plan;
mod reply;
mod run;
mod session;
mod shards;
mod stages;
mod vectors;

use truenear_core::{Hits, QueryRequest};

pub use self::matrix::DistanceMatrix;
use self::plan::{Plan, plan};
pub(crate) use self::shards::answer_search;
use crate::{Collection, Deadline, Result};

impl Collection {
    /// Answers a [`Query`](truenear_core::Query), or a request of several, from one version of the collection.
    pub async fn query(&self, request: impl Into<QueryRequest>, deadline: Deadline) -> Result<Hits> {
        let Plan { mut run, nodes, pages } = plan(self, request.into(), deadline).await?;
        run.evaluate(nodes).await?;
        run.reply(&pages).await
    }
}
