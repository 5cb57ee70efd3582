//! `truenear serve`: listen, load, serve until told to stop, then drain.

mod args;
mod linger;
mod listen;
mod loss;

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::task::spawn_blocking;
use tracing::{info, warn};
use truenear_api::{Api, grpc, rest};
use truenear_device::Selection;
use truenear_engine::{Engine, EngineConfig};

pub use args::Args;

use self::listen::{Connections, Port};
use crate::options::format_bytes;
use crate::signals::StopSignals;

/// How long the engine may take to finish its queued writes once the connections are gone.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

pub fn run(args: Args) -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt().with_max_level(args.log_level).with_target(false);
    log.with_writer(std::io::stderr).log_internal_errors(false).init();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(args));
    // Whatever outlived the drain is not waited for: no acknowledged write depends on it.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let api = Api::new(Engine::starting());
    let ports = [
        Port::bind("http", args.http, rest::finish(rest::routes(api.clone())))?,
        Port::bind("grpc", args.grpc, grpc::finish(grpc::routes(api.clone()), &[]))?,
    ];
    info!(http = %ports[0].address, grpc = %ports[1].address, "listening");
    for port in ports.iter().filter(|port| !port.address.ip().is_loopback()) {
        warn!(address = %port.address, "anyone who can reach this address can read and write");
    }

    let drain_limit = Duration::from_secs(args.drain_seconds.into());
    let loading = spawn_blocking({
        let api = api.clone();
        move || load(&api, &args)
    });
    let failure = async {
        loading.await.context("loading panicked")??;
        std::future::pending().await
    };
    let connections = Connections::new();
    let signal = tokio::select! {
        never = connections.accept(ports) => match never {},
        failure = failure => return failure,
        signal = signals.next() => signal,
        () = loss::announced(api.engine()) => "none: a device was lost",
    };

    info!(signal, limit_seconds = drain_limit.as_secs(), "draining");
    api.begin_drain();
    tokio::select! {
        () = connections.drain() => {}
        () = tokio::time::sleep(drain_limit) => warn!("the drain ran out of time; dropping the remaining connections"),
        signal = signals.next() => warn!(signal, "told again to stop; dropping the remaining connections"),
    }
    let outcome = loss::check(api.engine());
    if tokio::time::timeout(CLOSE_LIMIT, spawn_blocking(move || api.engine().shutdown())).await.is_err() {
        warn!("the engine is still busy; the next start will recover from its files");
    }
    info!("stopped");
    Ok(outcome?)
}

/// Opens the device and reads the data directory, while the ports already answer.
fn load(api: &Api, args: &Args) -> anyhow::Result<()> {
    let started = Instant::now();
    let Selection { devices, rejected } = args.device.open()?;
    for passed_over in &rejected {
        info!(device = %passed_over.id, reason = passed_over.reason, "passed over");
    }
    for device in devices.iter() {
        let budget = format_bytes(device.memory().budget_bytes);
        info!(device = %device.info().id, name = device.info().name, budget, "using");
    }
    api.set_rejected(rejected);

    let mut config = EngineConfig::new(&args.data_dir, devices);
    config.store.disk_bytes_max = args.disk_budget;
    if let Some(bytes) = args.index_memory {
        config.index_bytes_max = bytes.try_into()?;
    }
    api.engine().load(config)?;
    info!(data_dir = ?args.data_dir, took = ?started.elapsed(), "ready");
    Ok(())
}
