//! Shard keys: managing them, and keeping a call to some.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use truenear_engine::{Collection, SHARD_KEY_MEMBER, ShardKey};

use super::Call;
use crate::error::{Error, Result};
use crate::request::{SetPayload, ShardKeys, Update};

impl Call {
    pub fn shard_keys(&self) -> Result<Option<Vec<ShardKey>>> {
        Ok(self.collection()?.shard_keys()?)
    }

    pub async fn create_shard_key(&self, key: ShardKey, placement: &[u64]) -> Result<()> {
        if !placement.is_empty() {
            return Err(Error::unsupported("a shard key's `placement`"));
        }
        Ok(self.collection()?.create_shard_key(key).await?)
    }

    pub async fn delete_shard_key(&self, key: ShardKey) -> Result<()> {
        Ok(self.collection()?.delete_shard_key(key).await?)
    }

    /// The same call, on the points of these keys.
    pub(super) fn within(&self, shard_keys: Option<ShardKeys>) -> Self {
        Self { shard_keys, ..self.clone() }
    }

    /// The keys that the call is kept to, unless it reaches all.
    pub(super) fn chosen_keys(&self, collection: &Collection) -> Result<Option<&[ShardKey]>> {
        Ok(match &self.shard_keys {
            None => None,
            Some(ShardKeys::Listed(keys)) => Some(keys),
            Some(ShardKeys::Either { target, fallback }) => {
                Some(std::slice::from_ref(if collection.has_shard_key(target)? { target } else { fallback }))
            }
        })
    }
}

/// Refuses an update of the member that holds a point's shard key, which could leave the point under none, or several.
pub(super) fn check_keeps_keys(update: &Update) -> Result<()> {
    // A payload that is not an object is refused later.
    let has_member = |payload: &RawValue| {
        serde_json::from_str::<BTreeMap<String, IgnoredAny>>(payload.get())
            .is_ok_and(|members| members.contains_key(SHARD_KEY_MEMBER))
    };
    let names_member = match update {
        Update::Upsert(upsert) => upsert.points.iter().filter_map(|it| it.payload.as_deref()).any(has_member),
        Update::SetPayload(SetPayload { key: Some(key), .. }) => key.0.root() == SHARD_KEY_MEMBER,
        Update::SetPayload(set) | Update::OverwritePayload(set) => has_member(&set.payload),
        Update::DeletePayload(delete) => delete.keys.0.iter().any(|key| key.0.root() == SHARD_KEY_MEMBER),
        Update::Delete(_) | Update::ClearPayload(_) | Update::UpdateVectors(_) | Update::DeleteVectors(_) => {
            false
        }
    };
    if names_member {
        let problem = format!("`{SHARD_KEY_MEMBER}` holds a point's shard key; give that as `shard_key`");
        return Err(Error::malformed("the payload", problem));
    }
    Ok(())
}

/// Splits a batch where its entries' shard keys change.
pub(super) fn runs<T>(
    entries: Vec<T>,
    keys_of: impl Fn(&mut T) -> &mut Option<ShardKeys>,
) -> Vec<(Option<ShardKeys>, Vec<T>)> {
    let mut runs: Vec<(_, Vec<_>)> = Vec::new();
    for mut entry in entries {
        let keys = keys_of(&mut entry).take();
        match runs.last_mut() {
            Some((last, run)) if *last == keys => run.push(entry),
            _ => runs.push((keys, vec![entry])),
        }
    }
    runs
}
