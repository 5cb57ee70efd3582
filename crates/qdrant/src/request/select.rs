//! Which parts of each point a reply shows.

use serde::Deserialize;
use truenear_core::limits::FIELDS_MAX;

use super::shapes::by_kind;
use super::{Key, List};
use crate::projection::KEYS_MAX;

#[derive(Debug, Clone)]
pub enum WithPayload {
    All(bool),
    Include(Vec<Key>),
    Exclude(Vec<Key>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum KeyList {
    Include(List<Key, KEYS_MAX>),
    Exclude(List<Key, KEYS_MAX>),
}

by_kind! {
    WithPayload, "true, false, an array of keys, or an object with `include` or `exclude`",
    visit_bool(all: bool) => Ok(WithPayload::All(all)),
    array(keys: List<Key, KEYS_MAX>) => Ok(WithPayload::Include(keys.0)),
    object(list: KeyList) => Ok(match list {
        KeyList::Include(keys) => WithPayload::Include(keys.0),
        KeyList::Exclude(keys) => WithPayload::Exclude(keys.0),
    }),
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
