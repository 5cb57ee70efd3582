//! Declaring payload indexes. No filter needs one: it has a key's columns kept ready, and says how its text is read.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use truenear_core::filter::Key;
use truenear_core::limits::PAYLOAD_INDEXES_MAX;
use truenear_core::{Filter, FilterError, RequestError};
use truenear_payload::PayloadIndex;

use crate::view::declared::entry_of_index;
use crate::{Collection, EngineError, Result};

impl Collection {
    /// By key.
    pub fn payload_indexes(&self) -> Result<BTreeMap<String, PayloadIndex>> {
        Ok(self.0.view()?.declared.indexes.clone())
    }

    /// Declares an index, or replaces the key's, and returns once it is built.
    pub async fn declare_index(&self, key: &str, index: PayloadIndex) -> Result<()> {
        self.declare_index_as(key, &index, entry_of_index(&index)).await
    }

    /// The same, keeping `entry` in the settings. It is the index with options that are only to be echoed.
    pub async fn declare_index_as(&self, key: &str, index: &PayloadIndex, entry: Value) -> Result<()> {
        let unusable =
            |fault: FilterError| RequestError::Unusable { what: "the key", problem: fault.to_string() };
        Key::parse(key).map_err(unusable)?;
        index.check()?;
        let key = key.to_owned();
        let declare = move |indexes: &mut Map<String, Value>| {
            remove_key(indexes, &key);
            indexes.insert(key, entry);
            RequestError::check_limit("the number of declared indexes", indexes.len(), PAYLOAD_INDEXES_MAX)
        };
        self.edit_indexes(declare).await
    }

    /// Forgetting a key that has no declared index changes nothing.
    pub async fn forget_index(&self, key: &str) -> Result<()> {
        let key = key.to_owned();
        self.edit_indexes(move |indexes| {
            remove_key(indexes, &key);
            Ok(())
        })
        .await
    }

    /// Refuses a filter with a text that its key's options leave no word of, such as one of stop words. It matches
    /// nothing, so under `must_not` it would choose every point for a write.
    pub fn check_texts(&self, filter: &Filter) -> Result<()> {
        if self.0.view()?.declared.empties_a_text(filter)? {
            let rule = "has a text whose words are all left out by the options of its key's index";
            return Err(RequestError::rule("filter", rule).into());
        }
        Ok(())
    }

    async fn edit_indexes(
        &self,
        edit: impl FnOnce(&mut Map<String, Value>) -> Result<(), RequestError> + Send + 'static,
    ) -> Result<()> {
        let rewrite = |text: &str| -> Result<String> {
            let unreadable = || EngineError::Internal("the collection's settings are not a JSON object");
            let text = if text.is_empty() { "{}" } else { text };
            let mut settings: Map<String, Value> = serde_json::from_str(text).map_err(|_| unreadable())?;
            edit(settings.entry("indexes").or_insert(json!({})).as_object_mut().ok_or_else(unreadable)?)?;
            Ok(Value::from(settings).to_string())
        };
        self.update_settings(rewrite).await
    }
}

/// Removes the key's index, however each is spelt.
fn remove_key(indexes: &mut Map<String, Value>, key: &str) {
    let parsed = Key::parse(key).ok();
    indexes.retain(|other, _| other != key && (parsed.is_none() || Key::parse(other).ok() != parsed));
}
