//! What a workload drives: the engine in this process, or a server over gRPC.

mod engine;
mod grpc;
mod server;

use std::time::Duration;

use anyhow::Result;
pub use engine::InProcess;
pub use grpc::{Grpc, read_batch, search_request, upsert_request};
pub use server::Server;
use truenear_client::{Credentials, ServerUrl};
use truenear_core::{DenseField, Matrix, PoolMode};
use truenear_table::DeviceStats;

use super::args::BagShape;
use super::reference::Hit;
use super::timing::Call;

/// The time between two polls of a running job.
const JOB_PAUSE: Duration = Duration::from_millis(2);

/// How to reach a server.
#[derive(Clone)]
pub struct Endpoints {
    pub grpc: ServerUrl,
    pub http: Option<ServerUrl>,
    pub credentials: Credentials,
    /// Its process id, if the benchmark started it.
    pub process: Option<u32>,
}

/// Points with consecutive ids.
pub struct Points {
    pub first_id: u64,
    pub vectors: Matrix,
    /// One JSON object for each row.
    pub payloads: Vec<String>,
}

/// What one query leaves out.
#[derive(Debug, Default)]
pub struct Restriction {
    /// In the filter language.
    pub filter: Option<String>,
    pub exclude: Vec<u64>,
}

/// A batch of queries for ids and scores.
pub struct Searches {
    pub queries: Matrix,
    pub k: usize,
    /// One for each query, or none at all.
    pub restrictions: Vec<Restriction>,
    pub probes: Option<u32>,
}

pub struct Lookup {
    pub shape: BagShape,
    pub mode: PoolMode,
    /// The ids of every bag, end to end.
    pub ids: Vec<u64>,
}

/// The hits of a batch, end to end.
pub struct Answers {
    counts: Vec<usize>,
    ids: Vec<u64>,
    scores: Vec<f32>,
}

impl Answers {
    pub fn from_queries(queries: &[Vec<Hit>]) -> Self {
        let (ids, scores) = queries.iter().flatten().map(|hit| (hit.id, hit.score)).unzip();
        Self { counts: queries.iter().map(Vec::len).collect(), ids, scores }
    }

    pub fn by_query(&self) -> Vec<Vec<Hit>> {
        let mut hits = self.ids.iter().zip(&self.scores).map(|(&id, &score)| Hit { id, score });
        self.counts.iter().map(|&count| hits.by_ref().take(count).collect()).collect()
    }
}

#[derive(Debug, Clone)]
pub struct DeviceFacts {
    pub id: String,
    pub name: String,
    pub used_bytes: u64,
    /// Known only in process, as are `stats`.
    pub bandwidth_bytes_per_s: Option<f64>,
    pub stats: Option<DeviceStats>,
}

impl DeviceFacts {
    pub fn is_cpu(&self) -> bool {
        self.id == truenear_table::DeviceChoice::Cpu.to_string()
    }

    /// How much a total has grown since `before`.
    pub fn since(&self, before: &Self, total: impl Fn(&DeviceStats) -> f64) -> Option<f64> {
        Some(total(self.stats.as_ref()?) - total(before.stats.as_ref()?))
    }

    pub fn ms_since(&self, before: &Self, total: impl Fn(&DeviceStats) -> Duration) -> Option<f64> {
        self.since(before, |stats| 1e3 * total(stats).as_secs_f64())
    }
}

/// Methods block. Those that give a [`Call`] only build a request, which the call then sends. A call
/// fails if any of its queries does.
pub trait Target: Sync {
    fn device(&self) -> Result<DeviceFacts>;
    fn create(&self, collection: &str, field: DenseField) -> Result<()>;
    fn remove(&self, collection: &str) -> Result<()>;
    /// `None` if there is no such collection.
    fn count(&self, collection: &str) -> Result<Option<usize>>;
    fn disk_bytes(&self, collection: &str) -> Result<u64>;
    fn endpoints(&self) -> Result<&Endpoints> {
        anyhow::bail!("only a server has ports")
    }
    fn upsert(&self, collection: &str, points: Points) -> Result<Call<()>>;
    /// Builds an IVF index, and gives its lists.
    fn build_index(&self, collection: &str, lists: Option<u32>) -> Result<u32>;
    fn search(&self, collection: &str, searches: Searches) -> Result<Call<Answers>>;
    /// One search, by Qdrant's `Query` call.
    fn query_as_qdrant(&self, _collection: &str, _vector: Vec<f32>, _k: usize) -> Result<Call<Answers>> {
        anyhow::bail!("only a server speaks Qdrant's protocol")
    }
    fn pool(&self, collection: &str, lookup: Lookup) -> Result<Call<Matrix>>;
}
