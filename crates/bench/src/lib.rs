//! `truenear bench`: measures the engine or a server, and checks its answers against float64.

mod args;
mod attributes;
mod data;
mod generate;
mod host;
mod load;
mod loading;
mod reference;
mod report;
mod searches;
mod session;
mod target;
mod timing;
mod workload;

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use args::name;
pub use args::{Args, DeviceSettings};
use data::Dataset;
use report::{Report, Row, Table, mebibytes};
use session::Session;
use target::{Endpoints, Grpc, InProcess, Server, Target};
use truenear_table::select;

pub fn run(mut args: Args, devices: DeviceSettings) -> Result<()> {
    args.target.devices = devices;
    let args = &args;
    args.check()?;
    let data = Dataset::new(&args.data)?;
    if let Some(url) = &args.target.grpc {
        let (http, credentials) = (args.target.url.clone(), args.target.credentials.clone());
        let endpoints = Endpoints { grpc: url.clone(), http, credentials, process: None };
        measure(args, &data, &Grpc::connect(endpoints)?, "grpc")
    } else if args.needs_server() {
        measure(args, &data, &Server::start(&args.target)?.client, "grpc")
    } else {
        let DeviceSettings { choices, config } = &args.target.devices;
        let engine = InProcess::open(select(choices, config)?.devices, args.target.scratch()?)?;
        measure(args, &data, &engine, "engine")
    }
}

/// Runs every workload, even after one fails.
fn measure(args: &Args, data: &Dataset, target: &dyn Target, through: &str) -> Result<()> {
    let mut report = Report { setup: setup(args, data, target, through)?, ..Report::default() };
    if !args.json {
        write!(stdout(), "{}", report.setup)?;
    }
    let session = Session::new(args, data, target);
    for &workload in &args.workloads {
        let (name, mut table) = (name(workload), Table::default());
        if let Err(error) = workload::run(workload, &session, &mut table) {
            table.failures.push(truenear_client::one_line(&*error));
        }
        if !args.json {
            write!(stdout(), "\n{name}\n{table}")?;
        }
        report.failures.extend(table.failures.iter().map(|failure| format!("{name}: {failure}")));
        report.results.push((name, table));
    }
    if args.json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    }
    ensure!(report.failures.is_empty(), "{}", report.failures.join("\n"));
    Ok(())
}

fn setup(args: &Args, data: &Dataset, target: &dyn Target, through: &str) -> Result<Row> {
    let device = target.device()?;
    let clusters = args.data.clusters();
    let source = args.data.vectors.as_ref().map(|path| path.display().to_string());
    Ok(Row::default()
        .with("through", through)
        .with("device", device.id)
        .with("device_name", device.name)
        .with("bandwidth_gb_per_s", device.bandwidth_bytes_per_s.map(|bytes| bytes / 1e9))
        .with("build", if cfg!(debug_assertions) { "debug" } else { "release" })
        .with("data", source.unwrap_or_else(|| name(args.data.distribution())))
        .with("clusters", clusters.map(|clusters| clusters.count))
        .with("spread", clusters.map(|clusters| clusters.spread))
        .with("rows", data.rows())
        .with("dimension", data.dimension())
        .with("metric", serde_json::to_value(data.field.metric)?)
        .with("storage", serde_json::to_value(data.field.storage)?)
        .with("raw_mib", mebibytes((data.rows() * data.field.row_bytes()) as u64))
        .with("seed", args.data.seed))
}
