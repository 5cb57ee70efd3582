//! Writes that choose among existing points: deletes and payload edits.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::nested_edit;
use crate::filter::Key;
use crate::limits::{IDS_MAX, PAYLOAD_BYTES_MAX, REMOVED_KEYS_MAX, UNSET_KEYS_MAX};
use crate::{Filter, Ids, Item, Members, Payload, PayloadFault, RequestError, Sequence};

/// What a write did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Written {
    /// Distinct points written, updated or deleted.
    pub count: u64,
    /// The write's place in the collection's history; the latest place, if it changed nothing.
    pub sequence: Sequence,
}

/// The points that a write applies to.
#[derive(Debug, Clone)]
pub enum Selector {
    /// Ids that do not exist are passed over.
    Ids(Ids),
    /// An id that does not exist refuses the write.
    Existing(Ids),
    Filter(Arc<Filter>),
    All,
}

impl Selector {
    /// From a native request's members, of which exactly one must be given.
    ///
    /// Refuses the filters that an unset variable or an empty list makes, which would choose far too much.
    pub fn one_of(ids: Option<Ids>, filter: Option<Arc<Filter>>, all: bool) -> Result<Self, RequestError> {
        match (ids, filter, all) {
            (Some(ids), None, false) => Ok(Self::Ids(ids)),
            (None, Some(filter), false) if filter.constant() == Some(true) => Err(RequestError::rule(
                "filter",
                "has no condition that a point could fail; `\"all\":true` chooses every point",
            )),
            (None, Some(filter), false) if filter.has_unbounded_test() => Err(RequestError::rule(
                "filter",
                "has a test with no bound, such as an empty `range`, `except` or `nested` filter; `\"all\":true` chooses every point",
            )),
            (None, Some(filter), false) => Ok(Self::Filter(filter)),
            (None, None, true) => Ok(Self::All),
            _ => Err(RequestError::rule(
                "ids",
                "or `filter` or `\"all\":true` is needed, and only one of them",
            )),
        }
    }

    pub fn check(&self) -> Result<(), RequestError> {
        match self {
            Self::Ids(ids) | Self::Existing(ids) => ids.check("the number of ids", IDS_MAX),
            Self::Filter(_) | Self::All => Ok(()),
        }
    }

    /// Also refuses a filter that says nothing, so that no collection is emptied by accident.
    pub fn check_for_delete(&self) -> Result<(), RequestError> {
        match self {
            Self::Filter(filter) if !filter.has_condition() => {
                Err(RequestError::rule("filter", "has no condition; `\"all\":true` deletes every point"))
            }
            _ => self.check(),
        }
    }
}

/// A change to each selected point's payload.
#[derive(Debug, Clone)]
pub struct PayloadEdit(Edit);

#[derive(Debug, Clone)]
enum Edit {
    TopLevel(TopLevel),
    Replace(Payload),
    Merge(Payload, Option<Key>),
    Remove(Vec<Key>),
}

impl PayloadEdit {
    /// Sets some top-level keys and removes others. Keys are taken literally, dots and all.
    ///
    /// `set` is the text of a JSON object. At least one of the two must be given.
    pub fn new(set: Option<&[u8]>, unset: Option<Vec<String>>) -> Result<Self, RequestError> {
        TopLevel::new(set, unset).map(|edit| Self(Edit::TopLevel(edit)))
    }

    /// Replaces the whole payload. No bytes at all clear it.
    pub fn replace(json: &[u8]) -> Result<Self, RequestError> {
        Ok(Self(Edit::Replace(given_payload(json)?)))
    }

    /// Sets the members of `json` at the top, or in each object that `at` leads to, which is made if need
    /// be. A null member removes its key.
    pub fn merge(json: &[u8], at: Option<Key>) -> Result<Self, RequestError> {
        Ok(Self(Edit::Merge(given_payload(json)?, at)))
    }

    /// Removes what `keys` lead to. A last `[]` empties its array, and a last `[n]` does nothing.
    pub fn remove(keys: Vec<Key>) -> Result<Self, RequestError> {
        RequestError::check_limit("the number of keys to remove", keys.len(), REMOVED_KEYS_MAX)?;
        Ok(Self(Edit::Remove(keys)))
    }

    /// Whether it may make a payload larger.
    pub fn can_add(&self) -> bool {
        match &self.0 {
            Edit::TopLevel(_) | Edit::Merge(..) => true,
            Edit::Replace(payload) => !payload.is_empty(),
            Edit::Remove(_) => false,
        }
    }

    /// Roughly the memory that the edit holds.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Edit::TopLevel(edit) => edit.bytes(),
            Edit::Replace(payload) | Edit::Merge(payload, _) => payload.stored().len(),
            Edit::Remove(keys) => keys.iter().map(Key::bytes).sum(),
        }
    }

    /// The edited payload. Values that stay keep their text.
    pub fn apply(&self, payload: &Payload) -> Result<Payload, PayloadFault> {
        match &self.0 {
            Edit::TopLevel(edit) => edit.apply(payload),
            Edit::Replace(new) => Ok(new.clone()),
            Edit::Merge(source, at) => nested_edit::merge(payload, source, at.as_ref()),
            Edit::Remove(keys) => nested_edit::remove(payload, keys),
        }
    }
}

fn given_payload(json: &[u8]) -> Result<Payload, RequestError> {
    Payload::parse(json).map_err(|fault| fault.of(Item::Member("payload")))
}

#[derive(Debug, Clone)]
struct TopLevel {
    set: Payload,
    /// The keys of `set` and of `unset`: both lose their old values.
    replaced: HashSet<String>,
}

impl TopLevel {
    fn new(set: Option<&[u8]>, unset: Option<Vec<String>>) -> Result<Self, RequestError> {
        if set.is_none() && unset.is_none() {
            return Err(RequestError::rule("set", "or `unset` is needed"));
        }
        let unset = unset.unwrap_or_default();
        RequestError::check_limit("the number of keys in `unset`", unset.len(), UNSET_KEYS_MAX)?;
        let in_set = |fault: PayloadFault| fault.of(Item::Member("set"));
        let set = Payload::parse(set.unwrap_or_default()).map_err(in_set)?;
        let mut replaced: HashSet<_> =
            entries(set.json()).map_err(in_set)?.into_iter().map(|(key, _)| key).collect();
        if let Some(key) = unset.iter().find(|&key| replaced.contains(key)) {
            return Err(RequestError::SetAndUnset { key: key.clone() });
        }
        replaced.extend(unset);
        Ok(Self { set, replaced })
    }

    fn bytes(&self) -> usize {
        self.set.stored().len()
            + self.replaced.iter().map(|key| size_of::<String>() + key.len()).sum::<usize>()
    }

    fn apply(&self, payload: &Payload) -> Result<Payload, PayloadFault> {
        if payload.is_empty() {
            return Ok(self.set.clone());
        }
        let mut text = Vec::with_capacity(payload.stored().len() + self.set.stored().len());
        for (key, value) in
            entries(payload.json())?.into_iter().filter(|(key, _)| !self.replaced.contains(key))
        {
            text.push(if text.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut text, &key).expect("a vector takes any string");
            text.push(b':');
            text.extend_from_slice(value.get().as_bytes());
        }
        match self.set.stored() {
            _ if text.is_empty() => return Ok(self.set.clone()),
            [] => text.push(b'}'),
            [_open, rest @ ..] => text.extend([b','].iter().chain(rest)),
        }
        if text.len() > PAYLOAD_BYTES_MAX {
            return Err(PayloadFault::TooLarge(text.len()));
        }
        Ok(Payload::from_stored(text.into()))
    }
}

pub(crate) fn entries(object: &[u8]) -> Result<Vec<(String, &RawValue)>, PayloadFault> {
    let parsed = serde_json::from_slice::<Members<_>>(object);
    parsed.map(|entries| entries.0).map_err(|error| PayloadFault::Syntax(error.to_string()))
}
