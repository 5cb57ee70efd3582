//! Several changes to aliases as one step.

use std::collections::BTreeMap;

use truenear_core::limits::ALIAS_ACTIONS_MAX;
use truenear_core::{RequestError, check_name};
use truenear_store::AliasChange;

use crate::shared::Names;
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

/// The changes to store for `actions`, each of which sees those before it.
pub(crate) fn plan(names: &Names, actions: &[AliasAction]) -> Result<Vec<AliasChange>> {
    RequestError::check_limit("the number of alias changes", actions.len(), ALIAS_ACTIONS_MAX)?;
    let mut plan = Plan { names, aliases: names.aliases.clone(), changes: Vec::new() };
    for action in actions {
        match action {
            AliasAction::Set { alias, collection } => plan.set(alias, collection)?,
            AliasAction::Remove { alias } => drop(plan.remove(alias)?),
            AliasAction::Rename { from, to } => {
                let collection = plan.remove(from)?;
                plan.set(to, &collection)?;
            }
        }
    }
    Ok(plan.changes)
}

struct Plan<'a> {
    names: &'a Names,
    aliases: BTreeMap<String, String>,
    changes: Vec<AliasChange>,
}

impl Plan<'_> {
    fn set(&mut self, alias: &str, name: &str) -> Result<()> {
        check_name("alias", alias)?;
        if self.names.collections.contains_key(alias) {
            return Err(EngineError::NameTaken(alias.to_owned()));
        }
        let entry = self.names.collections.get(self.aliases.get(name).map_or(name, String::as_str));
        let collection =
            entry.ok_or_else(|| EngineError::CollectionNotFound(name.to_owned()))?.clone()?.name.clone();
        self.aliases.insert(alias.to_owned(), collection.clone());
        self.changes.push(AliasChange::Set { alias: alias.to_owned(), collection });
        Ok(())
    }

    fn remove(&mut self, alias: &str) -> Result<String> {
        self.changes.push(AliasChange::Remove { alias: alias.to_owned() });
        self.aliases.remove(alias).ok_or_else(|| EngineError::AliasNotFound(alias.to_owned()))
    }
}
