//! `truenear serve`: listen, load, serve until told to stop, then drain.

mod access;
mod args;
mod busy_poll;
mod cluster;
pub mod config;
mod connection;
mod descriptors;
mod device_loss;
mod executor;
mod lingering_close;
mod listen;
mod log;
mod reload;
pub mod routes;
mod stdin;
mod tls;
mod unix_socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
pub use args::Args;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tracing::{info, warn};
use truenear_api::Api;
use truenear_cluster::{Cluster, ClusterConfig};
use truenear_engine::{Engine, EngineConfig, Quota};
use truenear_guard::Guard;
use truenear_guard::metrics::Facts;
use truenear_table::{DeviceConfig, Selection, select};

use self::connection::Protocols;
use self::descriptors::Descriptors;
use self::listen::{Connections, Port};
use crate::options::format_bytes;
use crate::signals::StopSignals;

/// How long the engine may take to finish its queued writes once the connections are gone.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);
/// For writers, snapshots and probes.
const SPARE_THREADS: usize = 512;
/// A search on the CPU gets nine tenths of a core that a long request has borrowed.
const BORROWED_NICENESS: i32 = 10;

/// `args` must already have [the configuration file](config::apply) applied.
pub fn run(args: Args) -> anyhow::Result<()> {
    log::start(&args.log);
    // Long requests borrow spare cores through this pool. Only Linux has a priority for each thread.
    let give_way = |_| _ = cfg!(target_os = "linux").then(|| rustix::process::nice(BORROWED_NICENESS));
    rayon::ThreadPoolBuilder::new().start_handler(give_way).build_global()?;
    // Any request may hold a thread, and probes must still get one.
    let threads_max = args.limits.requests_max + SPARE_THREADS;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(threads_max).enable_all().build()?;
    let outcome = runtime.block_on(serve(Arc::new(args)));
    // Whatever outlived the drain is not waited for: no acknowledged write depends on it.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Arc<Args>) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let hangups = signal(SignalKind::hangup())?;
    let api = Api::new(Engine::starting(), args.cluster.bucket.as_ref().map(|_| Cluster::default()));
    let files = reload::Files::read(&args.access);
    let descriptors = Descriptors::claim(args.limits.connections_max);
    let (ports, connections, [http, grpc]) = open_ports(&api, &args, descriptors)?;
    let cluster = cluster::config(&args, grpc)?;
    tokio::spawn(reload::watch(
        files,
        hangups,
        args.clone(),
        connections.guard.clone(),
        connections.protocols.clone(),
    ));
    let drain_limit = Duration::from_secs(args.drain_seconds.into());
    let orphaned = stdin::closed(args.stop_with_stdin);
    let loading = spawn_blocking({
        let api = api.clone();
        move || load(&api, &args, descriptors, cluster, http)
    });
    let failure = async {
        loading.await.context("loading panicked")??;
        std::future::pending().await
    };
    let signal = tokio::select! {
        never = connections.accept(ports) => match never {},
        failure = failure => return failure,
        signal = signals.next() => signal,
        () = orphaned => "none: standard input was closed",
        () = device_loss::wait(api.unrestricted_engine()) => "none: a device was lost",
    };

    info!(signal, limit_seconds = drain_limit.as_secs(), "draining");
    api.begin_drain();
    let draining = async {
        if let Some(cluster) = api.cluster() {
            cluster.hand_over().await;
        }
        connections.drain().await;
        if let Some(cluster) = api.cluster() {
            cluster.save_position().await;
        }
    };
    tokio::select! {
        () = draining => {}
        () = tokio::time::sleep(drain_limit) => warn!("the drain ran out of time; dropping the remaining connections"),
        signal = signals.next() => warn!(signal, "told again to stop; dropping the remaining connections"),
    }
    let outcome = device_loss::check(api.unrestricted_engine());
    if tokio::time::timeout(CLOSE_LIMIT, spawn_blocking(move || api.unrestricted_engine().shutdown()))
        .await
        .is_err()
    {
        warn!("the engine is still busy; the next start will recover from its files");
    }
    info!("stopped");
    Ok(outcome?)
}

/// Also gives the addresses of the HTTP and the gRPC port.
fn open_ports(
    api: &Api,
    args: &Args,
    descriptors: Descriptors,
) -> anyhow::Result<(Vec<Port>, Connections, [SocketAddr; 2])> {
    let guard = Guard::new(access::guard_config(args, api)?);
    let tls = tls::acceptor(args.access.tls_cert.as_deref(), args.access.tls_key.as_deref())?;
    let connections_max = descriptors.connections;
    let facts = Facts {
        data_dir: args.data_dir.clone(),
        connections_max,
        filter_bytes_max: args.filter_bytes(),
        snapshot_saved: api.snapshot_saved(),
    };
    let (http, grpc) = routes::routers(api, &guard, facts);
    let (http_port, http) = Port::bind("http", args.http, http)?;
    let unix_port = args.unix_socket.as_deref().map(|path| Port::unix(path, grpc.clone())).transpose()?;
    let (grpc_port, grpc) = Port::bind("grpc", args.grpc, grpc)?;

    let keys = !guard.config().keys.read().is_empty();
    let unix_socket = args.unix_socket.as_ref().map(tracing::field::debug);
    info!(%http, %grpc, unix_socket, tls = tls.is_some(), keys, "listening");
    for address in [http, grpc].iter().filter(|address| !address.ip().is_loopback()) {
        if !keys {
            warn!(%address, "anyone who can reach this address can read and write");
        } else if tls.is_none() {
            warn!(%address, "without TLS, keys reach this address unencrypted");
        }
    }
    if connections_max < args.limits.connections_max {
        warn!(connections_max, "the limit on open files allows fewer connections than --connections-max");
    }
    let protocols = Protocols::new(tls, guard.config().client_timeout);
    let ports = [http_port, grpc_port].into_iter().chain(unix_port).collect();
    Ok((ports, Connections::new(protocols, guard, descriptors), [http, grpc]))
}

/// Opens the device and reads the data directory, while the ports already answer.
fn load(
    api: &Api,
    args: &Args,
    descriptors: Descriptors,
    cluster: Option<ClusterConfig>,
    http: SocketAddr,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let queue_wait_max = Some(Duration::from_millis(args.limits.queue_wait_ms));
    let Selection { devices, rejected } =
        select(&args.device.device, &DeviceConfig { queue_wait_max, ..args.device.config() })?;
    for device in &rejected {
        info!(device = %device.id, reason = device.reason, "passed over");
    }
    for device in devices.iter() {
        let budget = format_bytes(device.memory().budget_bytes);
        info!(device = %device.info().id, name = device.info().name, budget, "using");
    }
    api.set_rejected(rejected);

    let mut config = EngineConfig::new(&args.data_dir, devices);
    config.store.disk_bytes_max = args.disk_budget;
    config.write_queue_bytes_max = args.limits.body_bytes();
    config.quota =
        Quota { points_max: args.limits.collection_points_max, bytes_max: args.limits.collection_bytes_max };
    config.store.open_files_max = descriptors.data_files;
    config.erase_after = args.erase_after;
    config.snapshot_dir = args.snapshot_dir.as_ref().map(std::path::absolute).transpose()?;
    if let Some(folder) = &config.snapshot_dir {
        let is_inside = folder.starts_with(std::path::absolute(&args.data_dir)?);
        anyhow::ensure!(
            !is_inside,
            "--snapshot-dir must be outside the data directory, where erasure is promised"
        );
    }
    config.filter_bytes_max = args.filter_bytes();
    config.sparse_bytes_max = args.sparse_bytes();
    match api.cluster().zip(cluster) {
        Some((node, cluster)) => {
            info!(bucket = %cluster.bucket, node = cluster.address, "joining");
            node.start(cluster, api.unrestricted_engine(), config)?;
        }
        None => api.unrestricted_engine().load(config)?,
    }
    truenear_qdrant::log_warnings(api.unrestricted_engine());
    let state = if api.cluster().is_some() { "catching up with the cluster" } else { "ready" };
    let console = format!("{}/ui", args.access.local_url(http));
    info!(data_dir = ?args.data_dir, took = ?started.elapsed(), %console, "{state}");
    Ok(())
}
