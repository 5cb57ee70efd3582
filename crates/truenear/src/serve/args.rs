//! The server's settings.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

use crate::options::{DeviceOptions, parse_bytes};

#[derive(clap::Args)]
pub struct Args {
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
    #[command(flatten)]
    pub device: DeviceOptions,
    /// The most disk space to use, such as 100GiB [default: all that is free]
    #[arg(long, env = "TRUENEAR_DISK_BUDGET", value_name = "SIZE", value_parser = parse_bytes)]
    pub disk_budget: Option<u64>,
    /// The most host memory for the columns that filters build [default: 1GiB]
    #[arg(long, env = "TRUENEAR_INDEX_MEMORY", value_name = "SIZE", value_parser = parse_bytes)]
    pub index_memory: Option<u64>,
    /// How long requests in progress may go on after SIGTERM or SIGINT
    #[arg(long, env = "TRUENEAR_DRAIN_SECONDS", value_name = "N", default_value_t = 20)]
    pub drain_seconds: u32,
    /// One of off, error, warn, info, debug and trace
    #[arg(long, env = "TRUENEAR_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let expected = "expected host:port, such as 127.0.0.1:6333";
    text.to_socket_addrs().map_err(|error| format!("{error}; {expected}"))?.next().ok_or(expected.into())
}
