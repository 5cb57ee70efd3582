//! The one layer around every route of both ports: keys, origins, overload, request ids and counts.

mod caller;
mod connection;
mod cors;
mod gzip;
mod load;
mod origin;
mod placement;
mod reply_body;
mod request_body;
mod route_stats;
mod service;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::{Mutex, RwLock};
use truenear_cluster::Cluster;
use truenear_engine::Engine;

pub use self::caller::StreamCredentials;
pub use self::connection::{Peer, Timeout};
use self::load::Load;
pub use self::load::MessageBudget;
pub use self::origin::Hosts;
pub use self::placement::{peer_routes, serve_peers};
pub(crate) use self::route_stats::{ReplyStatus, RouteStats};
use crate::auth::{Keys, Rates};
use crate::request_id::RequestIds;
use crate::{Protocol, Routes, Rule, STALL_LIMIT};

pub struct GuardConfig {
    /// They may be replaced while the server runs.
    pub keys: RwLock<Keys>,
    /// Where a token's `value_exists` is looked for.
    pub engine: Engine,
    /// `None` on a lone server.
    pub cluster: Option<Cluster>,
    /// For each key or token that has no limit of its own.
    pub requests_per_second: Option<NonZeroU32>,
    /// Lets [`crate::Access::Monitor`] routes be used without a key.
    pub open_metrics: bool,
    /// The names under which a server without keys may be addressed.
    pub hosts: Hosts,
    /// The origins whose pages may use REST, as a browser spells them. `*` stands for any.
    pub origins: Vec<String>,
    pub requests_max: usize,
    /// For the bodies of requests, and again for replies that their clients have yet to take.
    pub bytes_max: usize,
    /// For what requests build while they run.
    pub work_bytes_max: usize,
    /// The longest that a client may neither send nor take what it should.
    pub client_timeout: Duration,
    /// Logs each request at the level `info`, rather than `debug`.
    pub access_log: bool,
}

impl Default for GuardConfig {
    fn default() -> Self {
        Self {
            keys: RwLock::default(),
            engine: Engine::starting(),
            cluster: None,
            requests_per_second: None,
            open_metrics: false,
            hosts: Hosts::default(),
            origins: Vec::new(),
            requests_max: 8192,
            bytes_max: 1 << 30,
            work_bytes_max: 1 << 30,
            client_timeout: STALL_LIMIT,
            access_log: false,
        }
    }
}

/// A cheap handle. The ports that share one share its limits.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    config: GuardConfig,
    load: Load,
    rates: Rates,
    ids: RequestIds,
    stats: Mutex<Vec<Arc<RouteStats>>>,
}

impl Guard {
    pub fn new(config: GuardConfig) -> Self {
        Self(Arc::new(Shared {
            load: Load::new(&config),
            config,
            rates: Rates::default(),
            ids: RequestIds::new(),
            stats: Mutex::default(),
        }))
    }

    pub fn config(&self) -> &GuardConfig {
        &self.0.config
    }

    /// Every route behind this guard.
    pub fn rules(&self) -> Vec<(Protocol, Rule)> {
        self.stats().iter().filter_map(|stats| Some((stats.protocol, stats.rule.clone()?))).collect()
    }

    /// Puts the routes of one port behind this guard. gRPC calls also get deadlines and status details.
    pub fn protect(&self, protocol: Protocol, Routes { mut router, rules, .. }: Routes) -> Router {
        if protocol == Protocol::Grpc {
            router = router.layer(axum::middleware::from_fn(crate::grpc::deadline_and_details));
        }
        let table = service::RouteTable::new(self.clone(), protocol, rules);
        self.0.stats.lock().extend(table.stats());
        let router = router.layer(service::GuardLayer(Arc::new(table)));
        match &self.config().origins[..] {
            origins @ [_, ..] if protocol == Protocol::Rest => router.layer(cors::layer(origins.to_vec())),
            _ => router,
        }
    }

    pub(crate) fn load(&self) -> &Load {
        &self.0.load
    }

    pub(crate) fn stats(&self) -> Vec<Arc<RouteStats>> {
        self.0.stats.lock().clone()
    }
}
