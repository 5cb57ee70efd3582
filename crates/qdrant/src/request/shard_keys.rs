//! The shard keys that a request is kept to.

use serde::Deserialize;
use truenear_core::limits::IDS_MAX;
use truenear_engine::ShardKey;

use super::List;
use super::json::by_kind;

#[derive(Debug, Clone, PartialEq)]
pub enum ShardKeys {
    Listed(Vec<ShardKey>),
    /// The first if the collection has it, and else the second.
    Either {
        target: ShardKey,
        fallback: ShardKey,
    },
}

#[derive(Deserialize)]
struct WithFallback {
    target: ShardKey,
    fallback: ShardKey,
}

by_kind! {
    ShardKeys, "a shard key, an array of them, or an object with `target` and `fallback`",
    visit_u64(number: u64) => Ok(ShardKeys::Listed(vec![ShardKey::Number(number)])),
    visit_str(text: &str) => Ok(ShardKeys::Listed(vec![ShardKey::Keyword(text.to_owned())])),
    array(keys: List<ShardKey, IDS_MAX>) => Ok(ShardKeys::Listed(keys.0)),
    object(it: WithFallback) => Ok(ShardKeys::Either { target: it.target, fallback: it.fallback }),
}
