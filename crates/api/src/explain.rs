//! Where a search's time went, for both transports.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use truenear_engine::Deadline;
use truenear_engine::explain::{DenseSearch, Pass, Step, Trace};
use truenear_proto::v1 as pb;

use crate::Result;

/// It covers a whole request. Counts are sums over the request's queries.
#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    /// The sum of the steps' times. It leaves out reading the request and writing the reply.
    seconds: f64,
    /// In the order in which they began.
    steps: Vec<ExplainedStep>,
}

#[derive(Serialize, JsonSchema)]
struct ExplainedStep {
    /// Such as `plan`, `dense`, `sparse`, `text`, `fusion` or `fetch`.
    name: &'static str,
    seconds: f64,
    /// The hits that it passed on.
    kept: Option<u64>,
    /// For a `dense` step.
    #[serde(skip_serializing_if = "Option::is_none")]
    search: Option<ExplainedSearch>,
}

#[derive(Serialize, JsonSchema)]
struct ExplainedSearch {
    field: String,
    queries: u64,
    /// The vectors in the field that the caller may see, once for each query.
    rows: u64,
    /// A tenant, and a search of a sharded collection, get only `filter`, and neither of the times.
    passes: Vec<ExplainedPass>,
    /// Until its first batch started.
    queue_seconds: Option<f64>,
    /// The time of its batches, which may hold other clients' queries too.
    device_seconds: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct ExplainedPass {
    /// `filter`, `cells`, `first_pass`, `scan`, `fallback` or `rescore`.
    name: &'static str,
    /// The rows that it did not rule out. Null if they were not counted.
    kept: Option<u64>,
    /// Whether they were counted in a sample of the rows.
    estimated: bool,
}

/// `trace` is absent unless the request asked to be explained.
pub async fn explanation(trace: Option<Arc<Trace>>, deadline: Deadline) -> Result<Option<Explanation>> {
    let Some(trace) = trace else { return Ok(None) };
    let steps = Box::pin(trace.finish(deadline)).await?;
    let seconds = steps.iter().map(|step| step.time).sum::<Duration>().as_secs_f64();
    let step = |Step { name, time, kept, search }| ExplainedStep {
        name,
        seconds: time.as_secs_f64(),
        kept,
        search: search.map(Into::into),
    };
    Ok(Some(Explanation { seconds, steps: steps.into_iter().map(step).collect() }))
}

impl From<DenseSearch> for ExplainedSearch {
    fn from(DenseSearch { field, queries, rows, passes, queue_time, device_time }: DenseSearch) -> Self {
        let pass = |Pass { name, kept, is_estimated }| ExplainedPass { name, kept, estimated: is_estimated };
        Self {
            field,
            queries,
            rows,
            passes: passes.into_iter().map(pass).collect(),
            queue_seconds: queue_time.map(|time| time.as_secs_f64()),
            device_seconds: device_time.map(|time| time.as_secs_f64()),
        }
    }
}

impl From<Explanation> for pb::Explanation {
    fn from(Explanation { seconds, steps }: Explanation) -> Self {
        let step = |ExplainedStep { name, seconds, kept, search }| pb::ExplainedStep {
            name: name.to_owned(),
            seconds,
            kept,
            search: search.map(Into::into),
        };
        Self { seconds, steps: steps.into_iter().map(step).collect() }
    }
}

impl From<ExplainedSearch> for pb::ExplainedSearch {
    fn from(
        ExplainedSearch { field, queries, rows, passes, queue_seconds, device_seconds }: ExplainedSearch,
    ) -> Self {
        let pass = |ExplainedPass { name, kept, estimated }| pb::ExplainedPass {
            name: name.to_owned(),
            kept,
            estimated,
        };
        Self {
            field,
            queries,
            rows,
            passes: passes.into_iter().map(pass).collect(),
            queue_seconds,
            device_seconds,
        }
    }
}
