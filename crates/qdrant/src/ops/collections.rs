//! Collections, their declared indexes and their aliases.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use truenear_core::filter::{Condition, Key, Test};
use truenear_core::{FieldChange, Filter, Quoted, Sequence};
use truenear_engine::{AliasAction, Collection, Engine, EngineError, Layout, Sharding};

use super::Call;
use crate::config::{
    Object, Settings, check_changes, clean_changes, clean_definition, read_definition, read_index,
    read_new_vector,
};
use crate::error::{Error, Result};

#[derive(Debug, Deserialize)]
pub enum AliasChange {
    #[serde(rename = "create_alias")]
    Create { alias_name: String, collection_name: String },
    #[serde(rename = "rename_alias")]
    Rename { old_alias_name: String, new_alias_name: String },
    #[serde(rename = "delete_alias")]
    Delete { alias_name: String },
}

impl Call {
    pub fn collection_names(&self) -> Result<Vec<String>> {
        Ok(self.engine.collections()?.into_iter().map(|info| info.name).collect())
    }

    pub fn exists(&self) -> Result<bool> {
        match self.collection() {
            Err(Error::NoCollection(_)) => Ok(false),
            Err(error) if error.code() == truenear_core::Code::Damaged => Ok(true),
            found => found.map(|_| true),
        }
    }

    pub async fn create(&self, mut definition: Object) -> Result<()> {
        clean_definition(&mut definition)?;
        let (schema, settings) = read_definition(definition)?;
        self.engine.check_manage(&self.name)?;
        if self.engine.alias(&self.name).is_ok() {
            return Err(Error::malformed(
                Quoted(&self.name).to_string(),
                "an alias with this name already exists",
            ));
        }
        let sharding = if self.engine.has_peers()? { settings.sharding() } else { Sharding::default() };
        let created =
            self.engine.create_new_collection(&self.name, schema, settings.text(), sharding).await?;
        log_warnings_of(&self.name, &settings, created.layout.as_ref());
        Ok(())
    }

    pub async fn change(&self, mut changes: Object) -> Result<()> {
        self.engine.check_manage(&self.name)?;
        let collection = self.collection()?;
        clean_changes(&mut changes)?;
        for (name, change) in check_changes(&collection, &changes)? {
            collection.change_field(&name, change).await?;
        }
        let has_params = changes.contains_key("params");
        edit_settings(&collection, |settings| settings.change(changes)).await?;
        if has_params {
            log_warnings_of(collection.name(), &Settings::of(&collection)?, collection.layout()?.as_deref());
        }
        Ok(())
    }

    /// Whether there was such a collection.
    pub async fn delete(&self) -> Result<bool> {
        match self.engine.drop_collection(&self.name).await {
            Err(EngineError::CollectionNotFound(_)) => Ok(false),
            dropped => Ok(dropped.map(|_| true)?),
        }
    }

    /// The description in its REST form. There is never an index to wait for, so it is always green.
    pub async fn describe(&self) -> Result<Value> {
        let collection = self.collection()?;
        let settings = Settings::of(&collection)?;
        let layout = collection.layout()?;
        let config = settings.config(collection.schema(), layout.as_deref());
        let warnings = settings.warnings(layout.as_deref());
        let (created_at, mut indexes) = (settings.created_at(), settings.indexes);
        for (key, entry) in &mut indexes {
            let empty = Condition::field(Key::parse(key)?, Test::IsEmpty);
            let filled = Filter { must_not: vec![empty], ..Filter::default() };
            entry["points"] = collection.count(Some(Arc::new(filled)), self.deadline).await?.into();
        }
        let points = collection.count(None, self.deadline).await?;
        let mut vectors = 0;
        for name in collection.schema().dense.keys().chain(collection.schema().sparse.keys()) {
            let having = Filter { must: vec![Condition::HasVector(name.clone())], ..Filter::default() };
            vectors += collection.count(Some(Arc::new(having)), self.deadline).await?;
        }
        let mut info = json!({
            "status": "green", "optimizer_status": "ok", "segments_count": 1, "points_count": points,
            "indexed_vectors_count": vectors, "config": config, "payload_schema": indexes,
            // A write is applied before it is answered, so none is ever acknowledged and waiting.
            "update_queue": {"length": 0},
        });
        if let Some(time) = created_at {
            info["created_at"] = time;
        }
        if !warnings.is_empty() {
            info["warnings"] = warnings.iter().map(|message| json!({"message": message})).collect();
        }
        Ok(info)
    }

    pub async fn points_count(&self) -> Result<u64> {
        Ok(self.collection()?.count(None, self.deadline).await?)
    }

    pub async fn declare_index(&self, key: String, schema: Value) -> Result<Sequence> {
        let collection = self.collection()?;
        let parsed = Key::parse(&key)?;
        self.if_strict(&collection, |strict| strict.check_new_index(&parsed))?;
        let (index, entry) = read_index(schema)?;
        collection.declare_index_as(&key, &index, entry).await?;
        Ok(collection.info().sequence)
    }

    pub async fn forget_index(&self, key: String) -> Result<Sequence> {
        let collection = self.collection()?;
        collection.forget_index(&key).await?;
        Ok(collection.info().sequence)
    }

    pub async fn add_vector(&self, name: String, definition: Object) -> Result<Sequence> {
        let (collection, (field, echo)) = (self.collection()?, read_new_vector(&name, definition)?);
        let added = collection.change_field(&name, FieldChange::Add(field)).await?;
        if added.is_changed {
            let remember = move |settings: &mut Settings| {
                settings.forget_vector(&name);
                settings.change(echo);
            };
            edit_settings(&collection, remember).await?;
        }
        Ok(added.sequence)
    }

    pub async fn remove_vector(&self, name: String) -> Result<Sequence> {
        let collection = self.engine.collection_or_unloaded(&self.name)?;
        let removed = collection.change_field(&name, FieldChange::Remove).await?;
        // A description leaves the echo out in any case, so a disk that is too full for this does no harm.
        edit_settings(&collection, move |settings| settings.forget_vector(&name)).await.ok();
        Ok(removed.sequence)
    }

    /// Each alias, with its collection.
    pub fn aliases(&self) -> Result<Vec<(String, String)>> {
        Ok(self.engine.aliases()?.into_iter().collect())
    }

    pub fn aliases_of_collection(&self) -> Result<Vec<(String, String)>> {
        let collection = self.collection()?;
        Ok(self.aliases()?.into_iter().filter(|(_, target)| target == collection.name()).collect())
    }

    /// Makes all the changes in one step, or none.
    pub async fn change_aliases(&self, changes: Vec<AliasChange>) -> Result<()> {
        let actions = changes.into_iter().map(|change| match change {
            AliasChange::Create { alias_name, collection_name } => {
                AliasAction::Set { alias: alias_name, collection: collection_name }
            }
            AliasChange::Rename { old_alias_name, new_alias_name } => {
                AliasAction::Rename { from: old_alias_name, to: new_alias_name }
            }
            AliasChange::Delete { alias_name } => AliasAction::Remove { alias: alias_name },
        });
        Ok(self.engine.change_aliases(actions.collect()).await?)
    }
}

/// Logs the warnings that the loaded collections show in their descriptions.
pub fn log_warnings(engine: &Engine) {
    for info in engine.collections().unwrap_or_default() {
        if let Ok(collection) = engine.collection(&info.name)
            && let Ok(settings) = Settings::of(&collection)
        {
            log_warnings_of(&info.name, &settings, info.layout.as_ref());
        }
    }
}

fn log_warnings_of(name: &str, settings: &Settings, layout: Option<&Layout>) {
    settings.warnings(layout).iter().for_each(|warning| tracing::warn!(collection = name, "{warning}"));
}

async fn edit_settings(
    collection: &Collection,
    edit: impl FnOnce(&mut Settings) + Send + 'static,
) -> Result<()> {
    let rewrite = |text: &str| -> Result<String> {
        let mut settings = Settings::parse(text)?;
        edit(&mut settings);
        Ok(settings.text())
    };
    collection.update_settings(rewrite).await
}
