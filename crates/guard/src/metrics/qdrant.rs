//! Some figures again under the names that Qdrant gives them, so that its dashboards and alerts work.

use std::sync::Arc;

use truenear_engine::Engine;

use super::scrape::Scrape;
use crate::layer::{ReplyStatus, RouteStats};
use crate::{Guard, Protocol};

/// The replies of one of Qdrant's routes that had one status.
pub struct Responses {
    pub protocol: Protocol,
    pub method: String,
    /// The path's pattern, as Qdrant spells it.
    pub endpoint: String,
    /// HTTP's or gRPC's.
    pub status: i32,
    pub count: u64,
    /// The time that they took, which is kept only for those that succeeded.
    pub seconds: Option<f64>,
    stats: Arc<RouteStats>,
}

pub fn responses(guard: &Guard) -> Vec<Responses> {
    let mut all = Vec::new();
    for stats in guard.stats() {
        let is_qdrants = |path: &str| path.starts_with("/collections") || path.starts_with("/qdrant.");
        let Some(rule) = stats.rule.as_ref().filter(|rule| is_qdrants(&rule.path)) else { continue };
        let endpoint =
            rule.path.replace("{name}", "{collection_name}").replace("points/{item}", "points/{id}");
        let failures = stats.failures.lock().clone().into_iter().filter_map(|(status, count)| match status {
            ReplyStatus::Http(status) => Some((status.as_u16().into(), count, None)),
            ReplyStatus::Grpc(status) => Some((status, count, None)),
            ReplyStatus::Abandoned => None,
        });
        let success = if stats.protocol == Protocol::Rest { 200 } else { 0 };
        let counted = failures.chain([(success, stats.times.count(), Some(stats.times.sum()))]);
        all.extend(counted.filter(|&(_, count, _)| count > 0).map(|(status, count, seconds)| Responses {
            protocol: stats.protocol,
            method: rule.method.to_string(),
            endpoint: endpoint.clone(),
            status,
            count,
            seconds,
            stats: stats.clone(),
        }));
    }
    all
}

#[rustfmt::skip]
pub fn write(scrape: &mut Scrape, guard: &Guard, engine: &Engine) {
    for Responses { protocol, method, endpoint, status, count, seconds, stats } in responses(guard) {
        let status = status.to_string();
        let labels = [("method", &*method), ("endpoint", &endpoint), ("status", &status)];
        let (labels, total, mean, times) = match protocol {
            Protocol::Rest => (&labels[..], "rest_responses_total", "rest_responses_avg_duration_seconds", "rest_responses_duration_seconds"),
            Protocol::Grpc => (&labels[1..], "grpc_responses_total", "grpc_responses_avg_duration_seconds", "grpc_responses_duration_seconds"),
        };
        let mut it = scrape.labelled(labels);
        it.counter(total, "Replies of Qdrant's routes.", count as f64);
        if let Some(seconds) = seconds {
            it.gauge(mean, "The mean time of those that succeeded, since the start.", seconds / count as f64);
            it.histogram(times, "The time of those that succeeded.", &stats.times);
        }
    }
    scrape.labelled(&[("name", "truenear"), ("version", env!("CARGO_PKG_VERSION"))]).gauge("app_info", "The server's name and version.", 1.0);
    let mut it = scrape.labelled(&[]);
    it.gauge("app_status_recovery_mode", "Always 0, since there is no such mode.", 0.0);
    it.gauge("cluster_enabled", "1 on a node of a cluster.", guard.config().cluster.is_some().into());
    if let Ok(collections) = engine.collections() {
        it.gauge("collections_total", "Collections.", collections.len() as f64);
        for info in super::engine::largest(collections) {
            scrape.labelled(&[("id", &info.name)]).gauge("collection_points", "Points in a collection.", info.count as f64);
        }
    }
}
