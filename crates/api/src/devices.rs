//! The searches that a device has answered, as totals. Two readings give a rate.

use schemars::JsonSchema;
use serde::Serialize;
use truenear_engine::table::Device;
use truenear_proto::v1 as pb;

/// Totals since the server started.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Activity {
    /// Queries searched.
    queries: u64,
    /// Queries and bags that are waiting or running now.
    queued: u64,
    /// Searches answered. A batch of queries is one.
    searches: u64,
    /// The sum of their latencies, each from entering the device's queue to its last result.
    latency_seconds: f64,
    /// Ascending. A search slower than the last is in none.
    latency_buckets: Vec<LatencyBucket>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct LatencyBucket {
    seconds: f64,
    /// Searches that took no longer than `seconds`.
    searches: u64,
}

impl From<&Device> for Activity {
    fn from(device: &Device) -> Self {
        let latency = &device.histograms().latency;
        let mut latency_buckets: Vec<_> =
            latency.buckets().map(|(seconds, searches)| LatencyBucket { seconds, searches }).collect();
        Self {
            queries: device.stats().searches.queries,
            queued: device.queued() as u64,
            // The last bound is infinite, which JSON cannot say.
            searches: latency_buckets.pop().map_or(0, |all| all.searches),
            latency_seconds: latency.sum(),
            latency_buckets,
        }
    }
}

impl From<Activity> for pb::DeviceActivity {
    fn from(Activity { queries, queued, searches, latency_seconds, latency_buckets }: Activity) -> Self {
        let bucket = |LatencyBucket { seconds, searches }| pb::LatencyBucket { seconds, searches };
        let latency_buckets = latency_buckets.into_iter().map(bucket).collect();
        Self { queries, queued, searches, latency_seconds, latency_buckets }
    }
}
