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

#[derive(Default)]
pub struct Size {
    pub points: usize,
    pub disk_bytes: u64,
    pub cells: Option<Cells>,
}

#[derive(Clone, Copy)]
pub struct Cells {
    pub count: u32,
    pub is_centred: bool,
    pub is_sealing: bool,
    /// Queries with a recall that the server has checked.
    pub checked_queries: u64,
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
    pub recall: Option<f32>,
}

impl Searches {
    pub fn unrestricted(queries: Matrix, k: usize) -> Self {
        Self { queries, k, restrictions: Vec::new(), probes: None, recall: None }
    }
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

    /// What the devices have done since `before`. `None` unless they are in this process.
    pub fn work_since(&self, before: &Self, calls: usize, batch: usize) -> Option<Work> {
        let (now, before) = (self.stats.as_ref()?, before.stats.as_ref()?);
        let each_call = |total: fn(&DeviceStats) -> f64| (total(now) - total(before)) / calls as f64;
        Some(Work {
            search_ms: each_call(|stats| 1e3 * stats.searches.device_time.as_secs_f64()),
            pool_ms: each_call(|stats| 1e3 * stats.pool_time.as_secs_f64()),
            scans: each_call(|stats| stats.searches.batches as f64),
            rescored: each_call(|stats| stats.searches.rows_rescored as f64) / batch as f64,
            fallbacks: each_call(|stats| stats.searches.fallbacks as f64) / batch as f64,
            narrowed: each_call(|stats| stats.searches.narrowed as f64) / batch as f64,
            ranged: each_call(|stats| stats.searches.ranged as f64) / batch as f64,
            probed: each_call(|stats| stats.searches.probed as f64) / batch as f64,
        })
    }
}

/// The first three are for each call, and the others for each query.
#[derive(Clone, Copy)]
pub struct Work {
    pub search_ms: f64,
    pub pool_ms: f64,
    pub scans: f64,
    pub rescored: f64,
    pub fallbacks: f64,
    pub narrowed: f64,
    pub probed: f64,
    pub ranged: f64,
}

/// Methods block. Those that give a [`Call`] only build a request, which the call then sends. A call
/// fails if any of its queries does.
pub trait Target: Sync {
    fn device(&self) -> Result<DeviceFacts>;
    fn create(&self, collection: &str, field: DenseField) -> Result<()>;
    fn declare_tenant_key(&self, collection: &str, key: &str) -> Result<()>;
    fn remove(&self, collection: &str) -> Result<()>;
    /// `None` if there is no such collection.
    fn size(&self, collection: &str) -> Result<Option<Size>>;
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
