//! `/telemetry` and `/issues`. They have only the members that are true of this server.

use std::sync::Arc;
use std::time::SystemTime;

use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use truenear_engine::Engine;
use truenear_guard::Access::{Read, Write};
use truenear_guard::metrics::Responses;
use truenear_guard::{Guard, Placement, Protocol, Routes};

use super::exchange::{Exchange, parameters};
use crate::VERSION;
use crate::error::Result;

struct Process {
    engine: Engine,
    guard: Guard,
    started: SystemTime,
}

pub fn service_routes(engine: &Engine, guard: &Guard) -> Routes {
    let engine = engine.for_requests();
    let process =
        Arc::new(Process { engine: engine.clone(), guard: guard.clone(), started: SystemTime::now() });
    let [reader, clearer] = [engine.clone(), engine.clone()];
    super::new()
        .get("/telemetry", Read, move |it| telemetry(it, process))
        // Qdrant's issues are all of keys that lack an index, which none needs here.
        .get("/issues", Read, async move |it: Exchange| {
            reader.ready()?;
            it.reply(json!({"issues": []}))
        })
        .delete("/issues", Write, async move |it: Exchange| {
            clearer.check_manage("")?;
            it.reply(true)
        })
        .placed(Placement::Node, &["/telemetry", "/issues"])
        .with_state(engine)
}

#[derive(Deserialize)]
struct Asked {
    details_level: Option<u64>,
    anonymize: Option<bool>,
}

async fn telemetry(it: Exchange, process: Arc<Process>) -> Result<Response> {
    let Process { engine, guard, started } = &*process;
    engine.check_server_read()?;
    let Asked { details_level, anonymize } = parameters(&it.uri)?;
    let infos = engine.collections()?;
    let mut collections = json!({"number_of_collections": infos.len()});
    // Every detail has a name that a user chose.
    if let Some(level @ 1..) = details_level.filter(|_| anonymize != Some(true)) {
        let mut details = Vec::new();
        for info in infos.iter().filter(|info| info.error.is_none()) {
            // One that has been dropped meanwhile is left out.
            let Ok(mut described) = it.call.on(info.name.clone()).describe().await else { continue };
            let mut config = described["config"].take();
            details.push(match level {
                1 => json!({
                    "vectors": described["indexed_vectors_count"], "optimizers_status": "ok", "params": config["params"],
                }),
                _ => {
                    config["rescoring_strategy"] = config.get("rescoring_strategy").cloned().unwrap_or("auto".into());
                    json!({"id": info.name, "config": config})
                }
            });
        }
        collections["collections"] = details.into();
    }
    let startup = humantime::format_rfc3339_micros(*started).to_string();
    let responses = truenear_guard::metrics::responses(guard);
    let requests =
        |protocol| json!({"responses": by_route(responses.iter().filter(|it| it.protocol == protocol))});
    let nanos = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    it.reply(json!({
        "id": format!("{nanos:x}-{:x}", std::process::id()),
        "app": {"name": "truenear", "version": VERSION, "startup": startup},
        "collections": collections,
        "cluster": {"enabled": guard.config().cluster.is_some()},
        "requests": {"rest": requests(Protocol::Rest), "grpc": requests(Protocol::Grpc)},
    }))
}

fn by_route<'a>(all: impl Iterator<Item = &'a Responses>) -> Value {
    let mut routes = Value::Object(Map::new());
    for Responses { protocol, method, endpoint, status, count, seconds, .. } in all {
        let route =
            if *protocol == Protocol::Rest { format!("{method} {endpoint}") } else { endpoint.clone() };
        let figures = &mut routes[route][status.to_string()];
        figures["count"] = (*count).into();
        if let Some(seconds) = seconds {
            figures["total_duration_micros"] = ((seconds * 1e6) as u64).into();
            figures["avg_duration_micros"] = (seconds * 1e6 / *count as f64).into();
        }
    }
    routes
}
