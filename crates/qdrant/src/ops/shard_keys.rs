//! Shard keys: managing them, and keeping a call to some.

use truenear_engine::{Collection, ShardKey};

use super::Call;
use crate::error::{Error, Result};
use crate::request::ShardKeys;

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
