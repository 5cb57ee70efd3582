//! Random costly requests, all inside the limits, from clients that vanish.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::Fixture;
use crate::support::{PATIENCE, Reply, Server, serve_command};

const MIB: u64 = 1 << 20;
const POINTS: usize = 6000;
const EDITED_POINTS: usize = 400;
const DIMENSION: usize = 64;
const CLIENTS: u64 = 24;
const KEYS: u64 = 3;

const WORK_MIB: u64 = 64;
const BODY_MIB: u64 = 16;
const FILTER_MIB: u64 = 16;
const DEVICE_MIB: u64 = 64;
/// The sum in docs/overload.md, for what can grow here.
const BUDGETS_MIB: u64 = 2 * WORK_MIB + 5 * BODY_MIB + FILTER_MIB + DEVICE_MIB + 2 * CLIENTS;

/// A server that `ulimit` restricts.
fn limited(limit: &str, args: &[&str]) -> Fixture {
    let folder = TempDir::new().unwrap();
    let serve = serve_command(&folder.path().join("data"), args);
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"]);
    command.arg(serve.get_program()).args(serve.get_args());
    command.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut server = Server::spawn_with(command);
    server.wait_until_ready();
    Fixture { server, folder }
}

fn begin(app: &Fixture, key: u64, route: &str, body: &str, sent: usize) -> TcpStream {
    let (method, path) = route.split_once(' ').unwrap();
    let headers = [format!("Content-Length: {}", body.len()), format!("api-key: key{key}")];
    let mut stream = app.server.http().begin(method, path, &[&headers[0], &headers[1]]).unwrap();
    // A refused request may be closed before its body has gone.
    let _ = stream.write_all(&body.as_bytes()[..sent]);
    stream
}

fn ask(app: &Fixture, route: &str, body: Value) -> Reply {
    let body = body.to_string();
    Reply::read(&begin(app, 0, route, &body, body.len())).unwrap()
}

fn vector(rng: &mut StdRng) -> Vec<i8> {
    (0..DIMENSION).map(|_| rng.random()).collect()
}

fn words(rng: &mut StdRng, count: usize) -> String {
    (0..count).map(|_| format!("w{} ", rng.random_range(0..20_000))).collect()
}

fn points(rng: &mut StdRng, count: usize) -> Value {
    let point = |id| json!({"id": id, "vector": vector(rng), "payload": {"n": id, "text": words(rng, 6)}});
    json!({"points": (0..count).map(point).collect::<Vec<_>>()})
}

fn ranges(rng: &mut StdRng, count: usize) -> Value {
    let range = |from: usize| json!({"key": "n", "range": {"gte": from, "lte": from + 3}});
    json!({"should": (0..count).map(|_| range(rng.random_range(0..POINTS))).collect::<Vec<_>>()})
}

/// Left alone, it takes many seconds.
fn long_mmr() -> (String, Value) {
    let query = json!({"nearest": 0, "mmr": {"diversity": 0.5, "candidates_limit": POINTS}});
    ("POST /collections/docs/points/query".into(), json!({"query": query, "limit": POINTS}))
}

fn request(rng: &mut StdRng) -> (String, Value) {
    let size: f64 = rng.random();
    let up_to = |most: usize| (size * most as f64) as usize + 1;
    let native = |route| format!("POST /v1/collections/docs/{route}");
    let qdrant = |route| format!("POST /collections/docs/{route}");
    let edited = format!("/v1/collections/edited{}/points", rng.random_range(0..6));
    match rng.random_range(0..12) {
        0 => {
            let query = |_| {
                let prefetch = |id| json!({"query": id, "filter": ranges(rng, 1), "limit": up_to(POINTS)});
                let prefetch: Vec<_> = (0..63).map(prefetch).collect();
                json!({"prefetch": prefetch, "query": {"fusion": "rrf"}, "filter": ranges(rng, 200)})
            };
            (qdrant("points/query/batch"), json!({"searches": (0..up_to(12)).map(query).collect::<Vec<_>>()}))
        }
        1 | 2 => (
            format!("POST {edited}/payload"),
            json!({"all": true, "set": {"x": "x".repeat(up_to(1_000_000))}}),
        ),
        3 => (qdrant("facet"), json!({"key": "text", "limit": up_to(POINTS)})),
        4 => (native("search"), json!({"vector": vector(rng), "filter": ranges(rng, up_to(1000))})),
        5 => {
            let condition = |_| json!({"key": "text", "match": {"text_any": words(rng, 500)}});
            (
                native("points/count"),
                json!({"filter": {"must": (0..up_to(40)).map(condition).collect::<Vec<_>>()}}),
            )
        }
        6 => long_mmr(),
        7 => {
            let vectors: Vec<_> = (0..up_to(600)).map(|_| vector(rng)).collect();
            (native("search/batch"), json!({"vectors": vectors, "k": up_to(400), "with_payload": false}))
        }
        8 => (native("points/scroll"), json!({"limit": up_to(POINTS), "with_vector": true})),
        9 => {
            let recommend =
                json!({"positive": (0..up_to(1000)).collect::<Vec<_>>(), "strategy": "sum_scores"});
            (qdrant("points/query"), json!({"query": {"recommend": recommend}}))
        }
        10 => (format!("PUT {edited}"), points(rng, EDITED_POINTS)),
        _ => ("GET /v1/collections/docs/snapshot".into(), json!({})),
    }
}

/// The status of each reply that came in time. Its last request is a long one, whose connection it returns.
fn client(app: &Fixture, seed: u64) -> (Vec<u16>, TcpStream) {
    let (rng, mut statuses) = (&mut StdRng::seed_from_u64(seed), Vec::new());
    for _ in 0..4 {
        let (route, body) = request(rng);
        let body = body.to_string();
        let sent = if rng.random_ratio(1, 8) { rng.random_range(0..body.len()) } else { body.len() };
        let stream = begin(app, seed % KEYS, &route, &body, sent);
        stream.set_read_timeout(Some(Duration::from_millis(rng.random_range(1..4000)))).unwrap();
        if let Ok(reply) = Reply::read(&stream) {
            let is_too_large = reply.status == 400 && reply.text().contains("--work-memory");
            assert!(
                is_too_large || [200, 429].contains(&reply.status),
                "seed {seed}, {route}: {}",
                reply.text()
            );
            statuses.push(reply.status);
        }
    }
    let (route, body) = long_mmr();
    (statuses, begin(app, seed % KEYS, &route, &body.to_string(), body.to_string().len()))
}

fn status_mib(app: &Fixture, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", app.server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024 / MIB
}

#[test]
fn clients_that_vanish_keep_the_server_within_its_budgets_and_leave_it_idle() {
    let seed = std::env::var("TRUENEAR_ABUSE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let budgets = [("work", WORK_MIB), ("body", BODY_MIB), ("filter", FILTER_MIB), ("device", DEVICE_MIB)];
    let mut args = Vec::from(budgets.map(|(name, size)| format!("--{name}-memory={size}MiB")));
    args.extend((0..KEYS).map(|key| format!("--api-key=key{key}")).chain(["--open-metrics".into()]));
    let app = &limited("-d 3000000", &args.iter().map(String::as_str).collect::<Vec<_>>());
    let rng = &mut StdRng::seed_from_u64(seed);
    for (name, count) in
        (0..6).map(|at| (format!("edited{at}"), EDITED_POINTS)).chain([("docs".into(), POINTS)])
    {
        ask(app, &format!("PUT /v1/collections/{name}"), json!({"dimension": DIMENSION, "metric": "l2"}))
            .ok();
        ask(app, &format!("PUT /v1/collections/{name}/points"), points(rng, count)).ok();
    }
    let before_mib = status_mib(app, "VmRSS:");

    let (statuses, connections): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let clients: Vec<_> =
            (0..CLIENTS).map(|at| scope.spawn(move || client(app, seed * CLIENTS + at))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).unzip()
    });
    let until = |what: &str, holds: &dyn Fn() -> bool| {
        let started = Instant::now();
        while !holds() {
            assert!(
                started.elapsed() < PATIENCE,
                "gave up waiting for {what}: {}",
                app.send("GET /metrics", "").text()
            );
            thread::sleep(Duration::from_millis(200));
        }
    };
    until("long work", &|| app.metric("truenear_work_running") > 0.0);
    ask(app, "POST /v1/collections/docs/search", json!({"vector": vector(rng)})).ok();

    // The processor's time stands for the clock's, which means little on a busy machine.
    let left_at = app.metric("process_cpu_seconds_total");
    drop(connections);
    let gauges =
        ["requests_in_flight", "work_running", "work_waiting", "work_memory_bytes", "write_queue_bytes"];
    let gauges = gauges.into_iter().chain([r#"device_queued_queries{device="cpu"}"#]);
    until("an idle server", &|| gauges.clone().all(|name| app.metric(&format!("truenear_{name}")) == 0.0));
    thread::sleep(Duration::from_millis(500));
    let (worked, peak_mib) = (app.metric("process_cpu_seconds_total") - left_at, status_mib(app, "VmHWM:"));

    let mut counts = BTreeMap::<u16, usize>::new();
    statuses.concat().into_iter().for_each(|status| *counts.entry(status).or_default() += 1);
    println!(
        "seed {seed}: {counts:?}; from {before_mib} MiB to {peak_mib} MiB; {worked:.2} s after the last client"
    );
    assert!(counts.contains_key(&200));
    assert!(peak_mib <= before_mib + BUDGETS_MIB && worked <= 1.0);
}

#[test]
fn more_collections_than_descriptors_leave_room_for_connections() {
    let app = limited("-n 128", &[]);
    for at in 0..80 {
        app.ok(&format!("PUT c{at}"), json!({"dimension": 1, "metric": "l2"}));
        app.ok(
            &format!("PUT c{at}/points"),
            json!({"points": [{"id": 1, "vector": [1], "payload": {"at": at}}]}),
        );
    }
    let _idle: Vec<_> = (0..40).map(|_| TcpStream::connect(app.server.http().0).unwrap()).collect();
    for at in 0..80 {
        assert_eq!(
            app.ok(&format!("POST c{at}/points/get"), json!({"ids": [1]}))["points"][0]["payload"]["at"],
            at
        );
    }
}
