//! Which parts of each point a reply shows.

use serde::Deserialize;
use truenear_core::limits::FIELDS_MAX;

use super::json::by_kind;
use super::{Key, List};
use crate::error::Error;

/// Keys in one `include` or `exclude`. Each member of each payload is compared with them all.
pub const KEYS_MAX: usize = 1024;

#[derive(Debug, Clone)]
pub enum WithPayload {
    All(bool),
    Include(Vec<Key>),
    Exclude(Vec<Key>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyLists {
    include: Option<List<Key, KEYS_MAX>>,
    exclude: Option<List<Key, KEYS_MAX>>,
}

by_kind! {
    WithPayload, "true, false, an array of keys, or an object with `include` or `exclude`",
    visit_bool(all: bool) => Ok(WithPayload::All(all)),
    array(keys: List<Key, KEYS_MAX>) => Ok(WithPayload::Include(keys.0)),
    object(lists: KeyLists) => match (lists.include, lists.exclude) {
        (Some(keys), None) => Ok(WithPayload::Include(keys.0)),
        (None, Some(keys)) => Ok(WithPayload::Exclude(keys.0)),
        _ => Err(Error::malformed("the selection", "it needs exactly one of `include` and `exclude`")),
    },
}

#[derive(Debug, Clone)]
pub enum WithVector {
    All(bool),
    Named(Vec<String>),
}

by_kind! {
    WithVector, "true, false or an array of vector names",
    visit_bool(all: bool) => Ok(WithVector::All(all)),
    array(names: List<String, FIELDS_MAX>) => Ok(WithVector::Named(names.0)),
}
