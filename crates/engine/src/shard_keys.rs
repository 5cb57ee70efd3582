//! Shard keys, each of which names some of a collection's points.
//!
//! A point has its key in its payload, so a request for some keys is one with a narrower [`Scope`], and each key's rows
//! lie together as a tenant's do. An id names one point in the whole collection.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use truenear_core::Selector;
use truenear_core::filter::{Key, Term};

use crate::access::Scope;
use crate::error::ShardKeyError;
use crate::view::rules::{SHARD_KEY_MEMBER, ShardKey};
use crate::{Collection, EngineError, Result};

impl Collection {
    /// Whether it was created to have shard keys.
    pub fn has_shard_keys(&self) -> Result<bool> {
        Ok(self.0.view()?.rules.shard_keys.is_some())
    }

    fn known_shard_keys(&self) -> Result<Arc<BTreeSet<ShardKey>>> {
        Ok(self.0.view()?.rules.shard_keys.clone().ok_or(ShardKeyError::NotCustom)?)
    }

    pub fn has_shard_key(&self, key: &ShardKey) -> Result<bool> {
        Ok(self.known_shard_keys()?.contains(key))
    }

    /// A tenant may not list them, since they may be the names of other tenants.
    pub fn shard_keys(&self) -> Result<Option<Vec<ShardKey>>> {
        self.rights().check_read_whole()?;
        Ok(self.0.view()?.rules.shard_keys.as_ref().map(|keys| keys.iter().cloned().collect()))
    }

    /// A handle that reads and changes only the points of these keys. With one key, it gives that to what it upserts.
    pub fn in_shard_keys(self, keys: &[ShardKey]) -> Result<Self> {
        let known = self.known_shard_keys()?;
        match keys.iter().find(|key| !known.contains(key)) {
            Some(key) => Err(ShardKeyError::Unknown(key.to_string()).into()),
            None => Ok(self.narrowed(keys)),
        }
    }

    fn narrowed(self, keys: &[ShardKey]) -> Self {
        let terms = keys.iter().map(|key| match key {
            ShardKey::Number(number) => Term::Int((*number).into()),
            ShardKey::Keyword(text) => Term::Keyword(text.as_str().into()),
        });
        let member = Key::parse(SHARD_KEY_MEMBER).expect("it is a plain name");
        let scope = Scope::narrowing(self.scope(), member, terms.collect());
        self.kept_to(scope)
    }

    pub async fn create_shard_key(&self, key: ShardKey) -> Result<()> {
        self.caller().permissions.check_manage()?;
        self.edit_shard_keys(move |keys| {
            keys.replace(key).map_or(Ok(()), |key| Err(ShardKeyError::Exists(key.to_string())))
        })
        .await
    }

    /// Deletes the key and its points.
    pub async fn delete_shard_key(&self, key: ShardKey) -> Result<()> {
        self.caller().permissions.check_manage()?;
        // The points go first, so that a crash leaves none without a key, and again for those written meanwhile.
        let points = self.clone().in_shard_keys(std::slice::from_ref(&key))?;
        points.delete(Selector::All, None).await?;
        self.edit_shard_keys(move |keys| {
            keys.take(&key).map(drop).ok_or(ShardKeyError::Unknown(key.to_string()))
        })
        .await?;
        points.delete(Selector::All, None).await.map(drop)
    }

    async fn edit_shard_keys(
        &self,
        edit: impl FnOnce(&mut BTreeSet<ShardKey>) -> Result<(), ShardKeyError> + Send + 'static,
    ) -> Result<()> {
        self.known_shard_keys()?;
        let unreadable = |_| EngineError::Internal("the collection's settings have no list of shard keys");
        self.update_settings(move |text| {
            let mut settings: Map<String, Value> = serde_json::from_str(text).map_err(unreadable)?;
            let listed = settings.entry("shard_keys").or_insert(Value::Null);
            let mut keys = serde_json::from_value(listed.take()).map_err(unreadable)?;
            edit(&mut keys)?;
            *listed = json!(keys);
            Ok(Value::from(settings).to_string())
        })
        .await
    }
}
