//! Strict mode and shard keys, as they are kept in a collection's settings, in the forms that Qdrant gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The payload key under which a point has its shard key.
pub const SHARD_KEY_MEMBER: &str = "_shard_key";

/// A name for some of a collection's points, such as one tenant's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, expecting = "a shard key, which is a string or an unsigned integer")]
pub enum ShardKey {
    Number(u64),
    Keyword(String),
}

impl fmt::Display for ShardKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}

/// What a collection's requests may ask for. A limit that is not given does not apply.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct StrictMode {
    pub enabled: Option<bool>,
    pub max_query_limit: Option<u64>,
    pub max_timeout: Option<u64>,
    pub unindexed_filtering_retrieve: Option<bool>,
    pub unindexed_filtering_update: Option<bool>,
    pub require_tenant_filter: Option<bool>,
    pub search_max_hnsw_ef: Option<u64>,
    pub search_allow_exact: Option<bool>,
    pub search_max_oversampling: Option<f64>,
    pub search_max_batchsize: Option<u64>,
    pub upsert_max_batchsize: Option<u64>,
    /// Both rates are for a minute.
    pub read_rate_limit: Option<u64>,
    pub write_rate_limit: Option<u64>,
    pub max_collection_vector_size_bytes: Option<u64>,
    pub max_collection_payload_size_bytes: Option<u64>,
    pub max_points_count: Option<u64>,
    pub max_payload_index_count: Option<u64>,
    pub filter_max_conditions: Option<u64>,
    pub condition_max_size: Option<u64>,
    pub multivector_config: Option<BTreeMap<String, FieldLimit>>,
    pub sparse_config: Option<BTreeMap<String, FieldLimit>>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct FieldLimit {
    pub max_vectors: Option<u64>,
    pub max_length: Option<u64>,
}

/// Strict mode while it is on, with the times until which reads and writes so far have used up their rates.
pub struct Enforced {
    pub mode: StrictMode,
    pub read_until: Mutex<Instant>,
    pub written_until: Mutex<Instant>,
}

#[derive(Clone, Default)]
pub struct Rules {
    pub strict: Option<Arc<Enforced>>,
    /// `None` unless the collection was created to have shard keys.
    pub shard_keys: Option<Arc<BTreeSet<ShardKey>>>,
}

impl Rules {
    /// The rules that `settings` give. The rates go on counting unless strict mode has changed.
    pub fn changed_to(&self, settings: &str) -> Self {
        #[derive(Default, Deserialize)]
        struct Config {
            strict_mode_config: Option<StrictMode>,
        }
        #[derive(Default, Deserialize)]
        struct Settings {
            #[serde(default)]
            config: Config,
            shard_keys: Option<BTreeSet<ShardKey>>,
        }
        let Settings { config, shard_keys } = serde_json::from_str(settings).unwrap_or_default();
        let enforced = |mode| {
            self.strict.clone().filter(|old| old.mode == mode).unwrap_or_else(|| {
                let now = Instant::now();
                Arc::new(Enforced { mode, read_until: now.into(), written_until: now.into() })
            })
        };
        let strict = config.strict_mode_config.filter(|mode| mode.enabled == Some(true)).map(enforced);
        Self { strict, shard_keys: shard_keys.map(Arc::new) }
    }
}
