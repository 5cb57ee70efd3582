//! The options of `truenear bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use serde::de::{DeserializeOwned, IntoDeserializer};
use tempfile::TempDir;
use truenear_client::{Credentials, ServerUrl};
use truenear_core::limits::{DIMENSION_MAX, IDS_MAX, LISTS_MAX, MULTI_VECTORS_MAX, QUERIES_MAX, RANK_MAX};
use truenear_core::{Metric, PoolMode, Storage};
use truenear_table::{DeviceChoice, DeviceConfig};

use super::generate::{Clusters, Distribution};

const ROWS_MAX: usize = 1 << 30;
const THREADS_MAX: usize = 1024;
const CALLS_MAX: usize = 1_000_000;
const CHECK_MAX: usize = 1024;
const CONNECTIONS_MAX: usize = 512;
const RATE_MAX: usize = 10_000_000;
const CLUSTERS: usize = 256;
const CLUSTERS_MAX: usize = 65_536;
const SPREAD: f64 = 0.5;
const SECONDS_MAX: f64 = 3600.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Unfiltered searches, at each batch size, k and number of clients
    Search,
    /// Filters, exclusions and large k, against an unfiltered search
    Filters,
    /// Single queries through Qdrant's gRPC protocol, against native ones
    Qdrant,
    /// Searches through an IVF index, at the fewest probes that reach each --recall
    Ivf,
    /// Searches through a server's ports, from --clients that each wait for their last answer
    Clients,
    /// Searches that reach a server at each fixed --rate, or at the best rate that holds --p99-ms
    Arrivals,
    /// Searches for 1,000 hits that exclude 5,000 ids, at a fixed --rate, beside upserts and compaction
    Recommender,
    /// Word filters, BM25, hybrid searches, facets and ordered pages, at a tenth and at all of the rows
    Text,
    /// Single REST searches of the same points: with ids only, with payloads, and in groups
    Replies,
    /// Pooled lookups
    Pool,
    /// Searches under --device-memory, against searches with every row on the card
    Tiers,
    /// Searches with no engine or disk, for more rows than the host holds twice; see --blends
    Scale,
    /// MaxSim searches and reranks with no engine or disk, with --point-vectors rows in each point
    Multivectors,
    /// Pooled lookups of Zipf-distributed rows in host memory, with the row cache and without
    Cache,
    /// Durable bulk writes, against the disk's synced write rate
    Ingest,
    /// Many writers of single points, against one
    Writers,
    /// Searches during bulk writes, against searches alone
    Mixed,
    /// Searches that arrive at five times the rate that a server sustains, for --seconds
    Overload,
    /// A light client's searches, alone and beside each of several kinds of costly request
    Isolation,
    /// The time from starting a server to its first answer
    Restart,
    /// Time, disk and memory at a tenth, a half and all of the rows
    Growth,
    /// A server with many small collections
    Collections,
    /// Single searches through a server's ports, with the rows divided among --collections
    Small,
    /// Searches that each keep to one of --tenants, whose key is declared with is_tenant
    Tenants,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    Grpc,
    /// JSON over HTTP/1.1
    Rest,
}

impl Workload {
    fn uses_ports(self) -> bool {
        matches!(self, Self::Small | Self::Qdrant | Self::Clients | Self::Arrivals | Self::Recommender)
    }

    /// Whether it measures server processes of its own, whatever the other workloads drive.
    pub fn starts_servers(self) -> bool {
        matches!(
            self,
            Self::Text
                | Self::Replies
                | Self::Overload
                | Self::Isolation
                | Self::Restart
                | Self::Growth
                | Self::Collections
        )
    }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure, in order
    #[arg(value_enum, default_value = "search", value_name = "WORKLOAD")]
    pub workloads: Vec<Workload>,
    /// Print one JSON document in place of tables
    #[arg(long)]
    pub json: bool,
    #[command(flatten, next_help_heading = "What is driven")]
    pub target: TargetArgs,
    #[command(flatten, next_help_heading = "Data")]
    pub data: DataArgs,
    #[command(flatten, next_help_heading = "Cases")]
    pub cases: CaseArgs,
}

impl Args {
    /// Whether the workloads need a server, which is started if `--grpc` names none.
    pub(super) fn needs_server(&self) -> bool {
        self.target.serve
            || self.workloads.iter().any(|workload| workload.uses_ports())
            || self.workloads.iter().all(|workload| workload.starts_servers())
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (at, &workload) in self.workloads.iter().enumerate() {
            let name = name(workload);
            ensure!(!self.workloads[..at].contains(&workload), "`{name}` is named twice");
            let elsewhere = workload.starts_servers() && self.target.grpc.is_some();
            ensure!(!elsewhere, "`{name}` starts servers of its own, so it cannot run with --grpc");
            let is_local = matches!(
                workload,
                Workload::Tiers | Workload::Scale | Workload::Multivectors | Workload::Cache
            );
            let is_served = self.target.serve || self.target.grpc.is_some();
            ensure!(
                !(is_local && is_served),
                "`{name}` opens devices of its own, so it cannot drive a server"
            );
        }
        Ok(())
    }
}

/// The devices to open. The binary reads these from the flags that `bench` shares with `serve`.
#[derive(Debug, Clone, Default)]
pub struct DeviceSettings {
    pub choices: Vec<DeviceChoice>,
    pub config: DeviceConfig,
}

#[derive(Debug, clap::Args)]
pub struct TargetArgs {
    #[arg(skip)]
    pub devices: DeviceSettings,
    /// Drive the running server at this gRPC address (http[s]://host:port), not an engine in this process
    #[arg(long, value_name = "URL")]
    pub grpc: Option<ServerUrl>,
    /// The same server's HTTP address, for --protocol rest
    #[arg(long, value_name = "URL", requires = "grpc")]
    pub url: Option<ServerUrl>,
    #[command(flatten)]
    pub credentials: Credentials,
    /// Start a server on loopback, and drive that over gRPC
    #[arg(long, conflicts_with = "grpc")]
    pub serve: bool,
    /// Search this collection of the running server. It is loaded if it is absent or empty, and is kept
    #[arg(long, value_name = "NAME", requires = "grpc")]
    pub collection: Option<String>,
    /// Where temporary data directories go [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<PathBuf>,
}

impl TargetArgs {
    pub fn scratch_dir(&self) -> PathBuf {
        self.scratch_dir.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// A new folder, which is removed when it is dropped.
    pub fn scratch(&self) -> anyhow::Result<TempDir> {
        let parent = self.scratch_dir();
        TempDir::with_prefix_in("truenear-bench-", &parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))
    }
}

#[derive(Debug, clap::Args)]
pub struct DataArgs {
    /// The vectors to generate
    #[arg(long = "data", value_name = "KIND", value_enum, default_value = "gaussian")]
    distribution: Distribution,
    /// Centres to gather the rows around. It implies --data clustered [default: 256]
    #[arg(long, value_parser = up_to(CLUSTERS_MAX))]
    clusters: Option<usize>,
    /// A row's distance from its centre, over the centre's length. It implies --data clustered [default: 0.5]
    #[arg(long, value_parser = number_up_to::<1000>)]
    spread: Option<f64>,
    /// An .npy matrix to store in place of generated vectors
    #[arg(long, value_name = "FILE", conflicts_with_all = ["distribution", "clusters", "spread", "dimension"])]
    pub vectors: Option<PathBuf>,
    /// An .npy matrix of queries [default: rows that are not stored]
    #[arg(long, value_name = "FILE")]
    pub queries: Option<PathBuf>,
    /// Add noise as long as itself to each query, so that it has no close neighbour
    #[arg(long)]
    pub far_queries: bool,
    /// Rows to store [default: 1000000, or a file's rows less those kept as queries]
    #[arg(long, value_parser = up_to(ROWS_MAX))]
    pub rows: Option<usize>,
    /// Store this many rows in their place, each one of them plus half of another, and made only when it is needed
    #[arg(long, value_name = "ROWS", value_parser = up_to(ROWS_MAX))]
    pub blends: Option<usize>,
    /// Components in a generated vector
    #[arg(long, default_value_t = 768, value_parser = up_to(DIMENSION_MAX as usize))]
    pub dimension: usize,
    /// cosine, dot, l2 or manhattan
    #[arg(long, default_value = "cosine", value_parser = named::<Metric>)]
    pub metric: Metric,
    /// f32 or f16
    #[arg(long, default_value = "f32", value_parser = named::<Storage>)]
    pub storage: Storage,
    /// Divides the points evenly among this many tenants (tenants)
    #[arg(long, value_parser = up_to(IDS_MAX))]
    pub tenants: Option<usize>,
    /// Decides the vectors, payloads, filters and bags
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl DataArgs {
    pub fn distribution(&self) -> Distribution {
        if self.clusters.is_some() || self.spread.is_some() {
            Distribution::Clustered
        } else {
            self.distribution
        }
    }

    pub fn clusters(&self) -> Option<Clusters> {
        let clusters =
            Clusters { count: self.clusters.unwrap_or(CLUSTERS), spread: self.spread.unwrap_or(SPREAD) };
        (self.distribution() == Distribution::Clustered).then_some(clusters)
    }
}

#[derive(Debug, clap::Args)]
pub struct CaseArgs {
    /// Queries in a call (search, ivf, tiers, multivectors, clients, arrivals, mixed, overload)
    #[arg(long, value_delimiter = ',', default_value = "1,64,1024", value_parser = up_to(QUERIES_MAX))]
    pub batch: Vec<usize>,
    /// Hits for each query (search, qdrant, multivectors, clients, arrivals)
    #[arg(long, value_delimiter = ',', default_value = "10", value_parser = up_to(RANK_MAX as usize))]
    pub k: Vec<usize>,
    /// Concurrent clients (search, qdrant, clients, pool, small, tenants)
    #[arg(long, value_delimiter = ',', default_value = "1", value_parser = up_to(THREADS_MAX))]
    pub clients: Vec<usize>,
    /// Vectors in a point (multivectors)
    #[arg(long, value_name = "VECTORS", default_value_t = 128, value_parser = up_to(MULTI_VECTORS_MAX))]
    pub point_vectors: usize,
    /// Vectors in a query (multivectors)
    #[arg(long, value_name = "VECTORS", default_value_t = 32, value_parser = up_to(MULTI_VECTORS_MAX))]
    pub query_vectors: usize,
    /// Points that a rerank chooses among (multivectors)
    #[arg(long, value_name = "POINTS", default_value_t = 1000, value_parser = up_to(RANK_MAX as usize))]
    pub candidates: usize,
    /// Lists in the index [default: as the server chooses] (ivf)
    #[arg(long, value_parser = up_to(LISTS_MAX))]
    pub lists: Option<usize>,
    /// Recalls to ask for [default: 1, which is exact, for search; 0.95,0.99 for ivf]
    #[arg(long, value_delimiter = ',', value_parser = recall)]
    pub recall: Vec<f64>,
    /// How searches reach the server (clients, arrivals)
    #[arg(long, value_enum, value_delimiter = ',', default_value = "grpc")]
    pub protocol: Vec<Protocol>,
    /// Queries a second to offer [default: the best that holds --p99-ms for arrivals; 5000 for recommender]
    #[arg(long, value_delimiter = ',', value_parser = up_to(RATE_MAX))]
    pub rate: Vec<usize>,
    /// The 99th percentile of latency that a rate must hold (arrivals)
    #[arg(long, value_name = "MS", default_value = "5", value_parser = number_up_to::<60_000>)]
    pub p99_ms: f64,
    /// Threads of the load generator [default: a third of the cores] (clients, arrivals, recommender)
    #[arg(long, value_name = "THREADS", value_parser = up_to(THREADS_MAX))]
    generators: Option<usize>,
    /// gRPC connections of each thread of the load generator
    #[arg(long, default_value_t = 3, value_parser = up_to(CONNECTIONS_MAX))]
    pub connections: usize,
    /// Points written a second, one in a request (recommender)
    #[arg(long, value_name = "RATE", default_value_t = 2000, value_parser = up_to(RATE_MAX))]
    pub upserts: usize,
    /// Spare points for each row, to be deleted meanwhile. Over 0.5, the disk is compacted too (recommender)
    #[arg(long, value_name = "SHARE", default_value = "0.1", value_parser = number_up_to::<1>)]
    pub garbage: f64,
    /// Bags in a call, by ids in a bag (pool, cache)
    #[arg(long, value_delimiter = ',', default_value = "1024x16,4096x64,16384x32", value_parser = bag_shape)]
    pub bags: Vec<BagShape>,
    /// sum or mean (pool, cache)
    #[arg(long, value_name = "MODE", default_value = "sum", value_parser = reducing_mode)]
    pub pool_mode: PoolMode,
    /// The exponent of the Zipf distribution of ids (cache)
    #[arg(long, value_name = "EXPONENT", default_value = "1", value_parser = number_up_to::<10>)]
    pub skew: f64,
    /// Concurrent writers [default: 1,4 for ingest; 1,64 for writers]
    #[arg(long, value_delimiter = ',', value_parser = up_to(THREADS_MAX))]
    pub writers: Vec<usize>,
    /// Points in a bulk write [default: 8192, or fewer to stay within 16 MiB]
    #[arg(long, value_name = "POINTS", value_parser = up_to(IDS_MAX))]
    pub write_batch: Option<usize>,
    /// A folder to leave the documents and queries in, for a peer (text)
    #[arg(long, value_name = "DIR")]
    pub export: Option<PathBuf>,
    /// Collections to create (collections, small)
    #[arg(long, default_value_t = 5000, value_parser = up_to(CALLS_MAX))]
    pub collections: usize,
    /// The most timed calls by one client in one case [default: 100; 10000 for qdrant, writers and mixed]
    #[arg(long, value_parser = up_to(CALLS_MAX))]
    pub calls: Option<usize>,
    /// The most time for the timed calls of one case
    #[arg(long, default_value = "2", value_parser = seconds)]
    pub seconds: Duration,
    /// Queries in each case whose answers are compared whole with float64
    #[arg(long, value_name = "QUERIES", default_value_t = 32, value_parser = up_to(CHECK_MAX))]
    pub check: usize,
}

impl CaseArgs {
    pub fn generators(&self) -> usize {
        self.generators.unwrap_or_else(|| (rayon::current_num_threads() / 3).max(1))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct BagShape {
    pub bags: usize,
    pub length: usize,
}

/// A choice as the command line spells it.
pub fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
}

fn up_to(max: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max as u64)
}

fn number_up_to<const MAX: u32>(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=f64::from(MAX)).contains(number));
    number.ok_or_else(|| format!("expected a number from 0 to {MAX}"))
}

/// A value under the name that the API gives it.
fn named<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.into_deserializer())
}

fn reducing_mode(text: &str) -> Result<PoolMode, &'static str> {
    named(text).ok().filter(|&mode| mode != PoolMode::Concat).ok_or("expected `sum` or `mean`")
}

fn bag_shape(text: &str) -> Result<BagShape, String> {
    let parts =
        text.split_once('x').and_then(|(bags, length)| Some((bags.parse().ok()?, length.parse().ok()?)));
    match parts {
        Some((bags, length)) if (1..=IDS_MAX).contains(&usize::saturating_mul(bags, length)) => {
            Ok(BagShape { bags, length })
        }
        _ => Err(format!("expected BAGSxLENGTH, such as 1024x16, with 1 to {IDS_MAX} ids in all")),
    }
}

fn recall(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=SECONDS_MAX).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected 0 to {SECONDS_MAX} seconds"))
}
