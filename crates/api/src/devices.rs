//! What both transports report about devices.

use schemars::JsonSchema;
use serde::Serialize;
use truenear_engine::table::{Device, Rejected};
use truenear_proto::v1 as pb;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct DeviceReport {
    pub devices: Vec<UsableDevice>,
    pub rejected: Vec<RejectedDevice>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct UsableDevice {
    pub id: String,
    pub name: String,
    /// In bytes.
    pub memory_used: u64,
    /// In bytes.
    pub memory_budget: u64,
    /// In bytes.
    pub memory_total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_bus_id: Option<String>,
    /// The instructions and kernels in use.
    pub features: Vec<String>,
    pub activity: Activity,
    /// Why it no longer works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<String>,
}

impl From<&Device> for UsableDevice {
    fn from(device: &Device) -> Self {
        let (info, memory) = (device.info(), device.memory());
        Self {
            id: info.id.to_string(),
            name: info.name.clone(),
            memory_used: memory.used_bytes,
            memory_budget: memory.budget_bytes,
            memory_total: info.memory_total_bytes,
            pci_bus_id: info.pci_bus_id.clone(),
            features: info.features.clone(),
            activity: device.into(),
            lost: device.health().err().map(|loss| loss.to_string()),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RejectedDevice {
    pub id: String,
    pub reason: String,
}

impl From<&Rejected> for RejectedDevice {
    fn from(Rejected { id, reason }: &Rejected) -> Self {
        Self { id: id.to_string(), reason: reason.clone() }
    }
}

/// A device's searches, as totals since the server started. Two readings give a rate.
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
