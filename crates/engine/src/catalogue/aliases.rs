//! Several changes to aliases as one step.

use std::collections::BTreeMap;

use truenear_core::limits::ALIAS_ACTIONS_MAX;
use truenear_core::{RequestError, check_name};
use truenear_store::{AliasChange, CatalogueChange};

use super::Catalogue;
use crate::collection::Names;
use crate::{EngineError, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AliasAction {
    /// Creates or switches an alias. `collection` may itself be an alias, which stands for the collection
    /// that it names then.
    Set {
        alias: String,
        collection: String,
    },
    Remove {
        alias: String,
    },
    /// Replaces any alias that is named `to`.
    Rename {
        from: String,
        to: String,
    },
}

impl Catalogue {
    /// Takes all the actions or none. Each sees those before it. Gives the collection that the last one concerned.
    pub fn change_aliases(&self, actions: &[AliasAction]) -> Result<String> {
        RequestError::check_limit("the number of alias changes", actions.len(), ALIAS_ACTIONS_MAX)?;
        let (store, names) = (self.store()?, self.shared.names.read());
        let mut plan = Plan { names: &names, aliases: names.aliases.clone(), changes: Vec::new() };
        let collection = actions.iter().try_fold(String::new(), |_, action| match action {
            AliasAction::Set { alias, collection } => plan.set(alias, collection),
            AliasAction::Remove { alias } => plan.remove(alias),
            AliasAction::Rename { from, to } => plan.remove(from).and_then(|named| plan.set(to, &named)),
        })?;
        let changes = plan.changes;
        drop(names);
        self.change(&store, CatalogueChange::Aliases(changes))?;
        Ok(collection)
    }
}

/// The changes to store so far, and the aliases that they would leave.
struct Plan<'a> {
    names: &'a Names,
    aliases: BTreeMap<String, String>,
    changes: Vec<AliasChange>,
}

impl Plan<'_> {
    fn set(&mut self, alias: &str, name: &str) -> Result<String> {
        check_name("alias", alias)?;
        if self.names.collections.contains_key(alias) {
            return Err(EngineError::NameTaken(alias.to_owned()));
        }
        let entry = self.names.collections.get(self.aliases.get(name).map_or(name, String::as_str));
        let collection =
            entry.ok_or_else(|| EngineError::CollectionNotFound(name.to_owned()))?.clone()?.name.clone();
        self.aliases.insert(alias.to_owned(), collection.clone());
        self.changes.push(AliasChange::Set { alias: alias.to_owned(), collection: collection.clone() });
        Ok(collection)
    }

    fn remove(&mut self, alias: &str) -> Result<String> {
        self.changes.push(AliasChange::Remove { alias: alias.to_owned() });
        self.aliases.remove(alias).ok_or_else(|| EngineError::AliasNotFound(alias.to_owned()))
    }
}
