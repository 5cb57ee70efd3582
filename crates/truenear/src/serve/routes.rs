//! Everything that the two ports serve, and `truenear routes`, which lists it.

use std::io::{self, Write};

use axum::Router;
use serde_json::json;
use truenear_api::{Api, grpc, rest};
use truenear_engine::Engine;
use truenear_guard::metrics::{self, Facts};
use truenear_guard::{Guard, GuardConfig, Protocol, Routes, peer_routes, serve_peers};

/// The routers of the HTTP port and of the gRPC port.
pub fn routers(api: &Api, guard: &Guard, facts: Facts) -> (Router, Router) {
    let engine = api.unrestricted_engine();
    let http = rest::routes(api.clone()).merge(metrics::routes(engine.clone(), guard.clone(), facts));
    let http = http.merge(truenear_qdrant::rest::cluster::routes(engine, api.cluster().cloned()));
    let calls = grpc::routes(api.clone());
    let (http, calls) = (
        http.merge(truenear_qdrant::rest::routes(engine))
            .merge(truenear_qdrant::rest::service_routes(engine, guard)),
        calls.merge(truenear_qdrant::grpc::routes(engine)),
    );
    let calls = api.cluster().cloned().map(peer_routes).into_iter().fold(calls, Routes::merge);
    let calls = grpc::finish(calls, guard);
    let http = truenear_qdrant::rest::with_trailing_slashes(grpc::share(rest::finish(http, guard), &calls));
    match api.cluster() {
        Some(cluster) => (http.clone(), serve_peers(cluster.clone(), http, calls)),
        None => (http, calls),
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn ports(protocol: Protocol, path: &str) -> &'static [&'static str] {
    match protocol {
        Protocol::Grpc if grpc::SHARED_PATHS.contains(&path) => &["grpc", "http"],
        Protocol::Grpc => &["grpc"],
        Protocol::Rest => &["http"],
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let guard = Guard::new(GuardConfig::default());
    drop(routers(&Api::new(Engine::starting(), None), &guard, Facts::default()));
    let (rules, mut out) = (guard.rules(), io::stdout().lock());
    if args.json {
        let rules = rules.iter().map(|(protocol, rule)| {
            json!({"protocol": protocol, "method": rule.method.as_str(), "path": rule.path, "access": rule.access,
                "ports": ports(*protocol, &rule.path)})
        });
        return Ok(writeln!(out, "{}", json!({"routes": rules.collect::<Vec<_>>()}))?);
    }
    for (protocol, rule) in rules {
        let access = format!("{:?}", rule.access).to_lowercase();
        let (ports, method) = (ports(protocol, &rule.path).join(","), rule.method.as_str());
        writeln!(out, "{}  {ports:<9}  {access:<7}  {method:<6}  {}", protocol.as_str(), rule.path)?;
    }
    Ok(())
}
