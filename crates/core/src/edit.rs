//! Writes that choose among existing points: deletes and payload edits.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use crate::limits::{IDS_MAX, PAYLOAD_BYTES_MAX, UNSET_KEYS_MAX};
use crate::{Filter, Ids, Item, Payload, PayloadFault, RequestError, Sequence};

/// What a write did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Written {
    /// Distinct points written, updated or deleted.
    pub count: u64,
    /// The write's place in the collection's history; the latest place, if it changed nothing.
    pub sequence: Sequence,
}

/// The points that a write applies to. Ids that do not exist are passed over.
#[derive(Debug, Clone)]
pub enum Selector {
    Ids(Ids),
    Filter(Arc<Filter>),
    All,
}

impl Selector {
    /// From a request's members, of which exactly one must be given.
    pub fn one_of(ids: Option<Ids>, filter: Option<Arc<Filter>>, all: bool) -> Result<Self, RequestError> {
        match (ids, filter, all) {
            (Some(ids), None, false) => Ok(Self::Ids(ids)),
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
            Self::Ids(ids) => ids.check("the number of ids", IDS_MAX),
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

/// Sets some top-level keys of a payload and removes others. Keys are taken literally, dots and all.
#[derive(Debug, Clone)]
pub struct PayloadEdit {
    set: Payload,
    /// The keys of `set` and of `unset`: both lose their old values.
    replaced: HashSet<String>,
}

impl PayloadEdit {
    /// `set` is the text of a JSON object. At least one of the two must be given.
    pub fn new(set: Option<&[u8]>, unset: Option<Vec<String>>) -> Result<Self, RequestError> {
        if set.is_none() && unset.is_none() {
            return Err(RequestError::rule("set", "or `unset` is needed"));
        }
        let unset = unset.unwrap_or_default();
        RequestError::check_limit("the number of keys in `unset`", unset.len(), UNSET_KEYS_MAX)?;
        let in_set = |fault: PayloadFault| fault.of(Item::Member("set"));
        let set = Payload::parse(set.unwrap_or_default()).map_err(in_set)?;
        let mut replaced: HashSet<_> =
            entries(&set).map_err(in_set)?.into_iter().map(|(key, _)| key).collect();
        if let Some(key) = unset.iter().find(|&key| replaced.contains(key)) {
            return Err(RequestError::SetAndUnset { key: key.clone() });
        }
        replaced.extend(unset);
        Ok(Self { set, replaced })
    }

    /// Roughly the memory that the edit holds.
    pub fn bytes(&self) -> usize {
        self.set.stored().len()
            + self.replaced.iter().map(|key| size_of::<String>() + key.len()).sum::<usize>()
    }

    /// The edited payload. Values that stay keep their text.
    pub fn apply(&self, payload: &Payload) -> Result<Payload, PayloadFault> {
        if payload.is_empty() {
            return Ok(self.set.clone());
        }
        let mut text = Vec::with_capacity(payload.stored().len() + self.set.stored().len());
        for (key, value) in entries(payload)?.into_iter().filter(|(key, _)| !self.replaced.contains(key)) {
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

fn entries(payload: &Payload) -> Result<Vec<(String, &RawValue)>, PayloadFault> {
    let parsed = serde_json::from_slice::<Entries>(payload.json());
    parsed.map(|entries| entries.0).map_err(|error| PayloadFault::Syntax(error.to_string()))
}

/// An object's members in order, with their values unparsed.
#[derive(Default)]
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(entry) = members.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
