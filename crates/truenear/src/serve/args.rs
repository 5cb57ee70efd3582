//! The server's settings. Each is a flag, a variable and a key of the configuration file.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::uri::Authority;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Arg, ArgAction};
use tracing::level_filters::LevelFilter;
use truenear_cluster::Address;
use truenear_engine::table::Host;

use super::log::LogFormat;
use crate::options::{DeviceOptions, parse_bytes};

/// It has no `Debug`, since it holds keys.
#[derive(clap::Args)]
#[command(mut_args = switch)]
pub struct Args {
    /// A TOML file of these settings. Flags beat variables, which beat the file
    #[arg(long, env = "TRUENEAR_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where collections are kept; made if it is missing
    #[arg(long, env = "TRUENEAR_DATA_DIR", value_name = "DIR", default_value = "./data")]
    pub data_dir: PathBuf,
    /// The address for REST; port 0 takes a free one, which is logged
    #[arg(long, env = "TRUENEAR_HTTP", value_name = "ADDR", default_value = "127.0.0.1:6333")]
    #[arg(value_parser = parse_address)]
    pub http: SocketAddr,
    /// The address for gRPC
    #[arg(long, env = "TRUENEAR_GRPC", value_name = "ADDR", default_value = "127.0.0.1:6334")]
    #[arg(value_parser = parse_address)]
    pub grpc: SocketAddr,
    /// A Unix socket that also serves gRPC, and alone serves device input [default: none]
    #[arg(long, env = "TRUENEAR_UNIX_SOCKET", value_name = "FILE")]
    pub unix_socket: Option<PathBuf>,
    #[command(flatten)]
    pub device: DeviceOptions,
    /// The most disk space to use, such as 100GiB [default: all that is free]
    #[arg(long, env = "TRUENEAR_DISK_BUDGET", value_name = "SIZE", value_parser = parse_bytes)]
    pub disk_budget: Option<u64>,
    /// What is deleted or replaced leaves the data directory within this time, such as 30m
    #[arg(long, env = "TRUENEAR_ERASE_AFTER", value_name = "TIME", default_value = "24h")]
    #[arg(value_parser = parse_time)]
    pub erase_after: Duration,
    /// A folder outside the data directory, where snapshots made through Qdrant's protocol stay until they are deleted
    #[arg(long, env = "TRUENEAR_SNAPSHOT_DIR", value_name = "DIR")]
    pub snapshot_dir: Option<PathBuf>,
    /// The most host memory for the columns and text indexes of payload keys [default: an eighth of the host's]
    #[arg(long, env = "TRUENEAR_FILTER_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    filter_memory: Option<usize>,
    /// The most host memory for sparse vectors and their indexes [default: 8GiB, or half of the host's if that is less]
    #[arg(long, env = "TRUENEAR_SPARSE_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    sparse_memory: Option<usize>,
    /// How long requests in progress may go on after SIGTERM or SIGINT
    #[arg(long, env = "TRUENEAR_DRAIN_SECONDS", value_name = "N", default_value_t = 20)]
    pub drain_seconds: u32,
    /// Stop, as at SIGTERM, when standard input is closed
    #[arg(long, env = "TRUENEAR_STOP_WITH_STDIN")]
    pub stop_with_stdin: bool,
    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Access")]
    pub access: AccessArgs,
    #[command(flatten, next_help_heading = "Overload")]
    pub limits: LimitArgs,
    #[command(flatten, next_help_heading = "Logs")]
    pub log: LogArgs,
}

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// Join the cluster at s3://BUCKET/PREFIX, or start it. gs:// and az:// work too [default: a lone server]
    #[arg(long, env = "TRUENEAR_BUCKET", value_name = "URL")]
    pub bucket: Option<Address>,
    /// Where the other nodes reach this one's gRPC port [default: that port's address]
    #[arg(long, env = "TRUENEAR_ADVERTISE", value_name = "HOST:PORT", value_parser = parse_advertised)]
    pub advertise: Option<String>,
    /// With TLS: PEM certificates that vouch for the other nodes, besides the system's [default: --tls-cert]
    #[arg(long, env = "TRUENEAR_PEER_CA_CERT", value_name = "FILE")]
    pub peer_ca_cert: Option<PathBuf>,
    /// How far back `truenear restore` can go
    #[arg(long, env = "TRUENEAR_HISTORY", value_name = "TIME", default_value = "7d", value_parser = parse_time)]
    pub history: Duration,
    /// How often the leader saves a checkpoint, from which a new node starts
    #[arg(long, env = "TRUENEAR_CHECKPOINT_AFTER", value_name = "TIME", default_value = "1h")]
    #[arg(value_parser = parse_time)]
    pub checkpoint_after: Duration,
}

/// The parser quotes any value that it refuses, so keys are checked later.
#[derive(clap::Args)]
pub struct AccessArgs {
    /// A key that reads and writes. Repeatable
    #[arg(
        long,
        env = "TRUENEAR_API_KEY",
        value_name = "KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub api_key: Vec<String>,
    /// A file of such keys, one on each line
    #[arg(long, env = "TRUENEAR_API_KEY_FILE", value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,
    /// A key that only reads. Repeatable
    #[arg(long, env = "TRUENEAR_READ_ONLY_API_KEY", value_name = "KEY")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub read_only_api_key: Vec<String>,
    /// A file of such keys, one on each line
    #[arg(long, env = "TRUENEAR_READ_ONLY_API_KEY_FILE", value_name = "FILE")]
    pub read_only_api_key_file: Option<PathBuf>,
    /// Start without a key on an address other than loopback
    #[arg(long, env = "TRUENEAR_ALLOW_ANONYMOUS")]
    pub allow_anonymous: bool,
    /// A host name under which a server without keys may be reached, or * for any. Repeatable
    #[arg(long, env = "TRUENEAR_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = parse_host)]
    pub allow_host: Vec<String>,
    /// An origin, such as https://app.example, whose web pages may use REST, or * for any. Repeatable
    #[arg(long, env = "TRUENEAR_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    #[arg(value_parser = parse_origin)]
    pub allow_origin: Vec<String>,
    /// Serve /metrics, which names collections, without a key
    #[arg(long, env = "TRUENEAR_OPEN_METRICS")]
    pub open_metrics: bool,
    /// A PEM certificate chain. With --tls-key, both ports speak only TLS
    #[arg(long, env = "TRUENEAR_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, env = "TRUENEAR_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct LimitArgs {
    /// Open connections, over both ports
    #[arg(long, env = "TRUENEAR_CONNECTIONS_MAX", value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = positive::<usize>())]
    pub connections_max: usize,
    /// Requests in progress
    #[arg(long, env = "TRUENEAR_REQUESTS_MAX", value_name = "N", default_value_t = 8192)]
    #[arg(value_parser = positive::<usize>())]
    pub requests_max: usize,
    /// Requests a second for each key or token that has no limit of its own [default: no limit]
    #[arg(long, env = "TRUENEAR_REQUESTS_PER_SECOND", value_name = "N")]
    pub requests_per_second: Option<NonZeroU32>,
    /// Points in each collection [default: no limit]
    #[arg(long, env = "TRUENEAR_COLLECTION_POINTS_MAX", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub collection_points_max: Option<u64>,
    /// Vectors and payloads in each collection, such as 10GiB [default: no limit]
    #[arg(long, env = "TRUENEAR_COLLECTION_BYTES_MAX", value_name = "SIZE", value_parser = parse_bytes)]
    pub collection_bytes_max: Option<u64>,
    /// Memory for request bodies, and as much again for unread replies and for queued writes [default: 1GiB, or a 16th of the host's if that is less]
    #[arg(long, env = "TRUENEAR_BODY_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    body_memory: Option<usize>,
    /// Memory for what requests build while they run [default: an eighth of the host's]
    #[arg(long, env = "TRUENEAR_WORK_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    work_memory: Option<usize>,
    /// Refuse a search that would wait longer than this for its device
    #[arg(long, env = "TRUENEAR_QUEUE_WAIT_MS", value_name = "N", default_value_t = 250)]
    #[arg(value_parser = positive::<u64>())]
    pub queue_wait_ms: u64,
    /// How long a client may pause while it sends a request or takes a reply
    #[arg(long, env = "TRUENEAR_CLIENT_TIMEOUT_SECONDS", value_name = "N", default_value_t = 60)]
    #[arg(value_parser = positive::<u64>())]
    pub client_timeout_seconds: u64,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// One of off, error, warn, info, debug and trace
    #[arg(long, env = "TRUENEAR_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    /// Lines for people, or one JSON object on each line
    #[arg(long, env = "TRUENEAR_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Log a line for every request
    #[arg(long, env = "TRUENEAR_ACCESS_LOG")]
    pub access_log: bool,
}

/// Lets a switch take `=false`, so that a flag can undo a variable or the file, and read `1` or `yes`.
fn switch(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    let arg = arg.default_value("false").default_missing_value("true").hide_default_value(true);
    arg.value_parser(BoolishValueParser::new()).hide_possible_values(true)
}

fn positive<T: TryFrom<u64>>() -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(1..=100_000_000)
}

impl Args {
    pub fn filter_bytes(&self) -> usize {
        self.filter_memory.unwrap_or_else(|| (Host::read().limit_bytes / 8) as usize)
    }

    pub fn sparse_bytes(&self) -> usize {
        self.sparse_memory.unwrap_or_else(|| (Host::read().limit_bytes / 2).min(8 << 30) as usize)
    }
}

impl AccessArgs {
    /// Where a program on this machine reaches an HTTP port that listens on `address`.
    pub fn local_url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("{}://{address}", if self.tls_cert.is_some() { "https" } else { "http" })
    }
}

impl LimitArgs {
    /// For bodies, and as much again for replies and for queued writes.
    pub fn body_bytes(&self) -> usize {
        self.body_memory.unwrap_or_else(|| (Host::read().limit_bytes / 16).min(1 << 30) as usize)
    }

    pub fn work_bytes(&self) -> usize {
        self.work_memory.unwrap_or_else(|| (Host::read().limit_bytes / 8) as usize)
    }
}

fn parse_memory(text: &str) -> Result<usize, String> {
    parse_bytes(text).map(|bytes| bytes.try_into().unwrap_or(usize::MAX / 2))
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let expected = "expected a time of 1s or more, such as 30m, 24h or 7d";
    let time = humantime::parse_duration(text).map_err(|error| format!("{error}; {expected}"))?;
    (time >= Duration::from_secs(1)).then_some(time).ok_or(expected.into())
}

fn parse_advertised(text: &str) -> Result<String, &'static str> {
    let is_whole = text.parse::<Authority>().is_ok_and(|it| !it.host().is_empty() && it.port_u16() > Some(0));
    (is_whole && !text.contains('@'))
        .then(|| text.to_owned())
        .ok_or("expected host:port, such as node-1:6334")
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (is_name || text == "*").then(|| text.to_owned()).ok_or("expected a host name without a port, or *")
}

fn parse_origin(text: &str) -> Result<String, &'static str> {
    let origin = text.strip_suffix('/').unwrap_or(text);
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
    };
    let is_origin =
        origin.split_once("://").is_some_and(|(scheme, host)| !scheme.is_empty() && is_host(host));
    (is_origin || text == "*")
        .then(|| origin.to_owned())
        .ok_or("expected an origin such as https://app.example:8443, or *")
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let expected = "expected host:port, such as 127.0.0.1:6333";
    text.to_socket_addrs().map_err(|error| format!("{error}; {expected}"))?.next().ok_or(expected.into())
}
