//! `/metrics`.

mod cluster;
mod devices;
mod engine;
mod host;
mod qdrant;
mod requests;
mod scrape;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use truenear_engine::Engine;

pub use self::qdrant::{Responses, responses};
use self::scrape::Scrape;
use crate::{Access, ApiError, Guard, Operation, Result, Routes};

/// What metrics report and neither the engine nor the guard holds.
#[derive(Default)]
pub struct Facts {
    pub data_dir: PathBuf,
    pub connections_max: usize,
    pub filter_bytes_max: usize,
    /// The Unix time at which a snapshot was last sent whole, or 0.
    pub snapshot_saved: Arc<AtomicU64>,
}

struct Sources {
    engine: Engine,
    guard: Guard,
    facts: Facts,
    started: SystemTime,
    /// Scrapes are not refused under overload, so they run one at a time instead.
    turn: Arc<Semaphore>,
}

pub fn routes(engine: Engine, guard: Guard, facts: Facts) -> Routes {
    let sources =
        Sources { engine, guard, facts, started: SystemTime::now(), turn: Arc::new(Semaphore::new(1)) };
    Routes::new(ApiError::into_response)
        .get("/metrics", Access::Monitor, serve)
        .doc(Operation::new("metrics", "Metrics for Prometheus").gives_file("text/plain"))
        .with_state(Arc::new(sources))
}

async fn serve(State(sources): State<Arc<Sources>>) -> Result<Response> {
    let turn = sources.turn.clone().acquire_owned().await;
    let writing = tokio::task::spawn_blocking(move || {
        let (_turn, mut scrape) = (turn, Scrape::default());
        requests::write(&mut scrape, &sources.guard, &sources.facts);
        engine::write(&mut scrape, &sources.engine, &sources.facts);
        if let Some(cluster) = &sources.guard.config().cluster {
            cluster::write(&mut scrape, cluster);
        }
        scrape.labelled(&[]).gauge(
            "truenear_snapshot_saved_timestamp_seconds",
            "When a snapshot was last sent whole, or 0 if none has been since the start.",
            sources.facts.snapshot_saved.load(Ordering::Relaxed) as f64,
        );
        qdrant::write(&mut scrape, &sources.guard, &sources.engine);
        host::write(&mut scrape, sources.started);
        devices::write(&mut scrape, &sources.engine.devices());
        scrape.into_text()
    });
    let page = writing.await.ok().and_then(Result::ok).ok_or(ApiError::Bug)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page).into_response())
}
