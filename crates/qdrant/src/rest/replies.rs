//! Points and groups as JSON.

use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use truenear_core::filter::{Number, Term};

use crate::reply::{Found, Grouped, Shown, ShownVectors};
use crate::request::Vector;

impl Serialize for Found {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut point = serializer.serialize_map(None)?;
        point.serialize_entry("id", &self.id)?;
        if let Some((score, version)) = self.ranked {
            point.serialize_entry("version", &version)?;
            point.serialize_entry("score", &score)?;
        }
        if let Some(json) = &self.payload {
            point.serialize_entry(
                "payload",
                serde_json::from_slice::<&RawValue>(json).map_err(S::Error::custom)?,
            )?;
        }
        if let Some(vectors) = &self.vectors {
            point.serialize_entry("vector", vectors)?;
        }
        match self.order_value {
            Some(Number::Int(value)) => point.serialize_entry("order_value", &value)?,
            Some(Number::Float(value)) => point.serialize_entry("order_value", &value)?,
            None => {}
        }
        point.end()
    }
}

impl Serialize for ShownVectors<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bare(vector) => vector.serialize(serializer),
            Self::Named(named) => serializer.collect_map(named.iter().map(|(name, vector)| (name, vector))),
        }
    }
}

impl Serialize for Vector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Dense(values) => values.serialize(serializer),
            Self::Sparse { indices, values } => {
                let mut sparse = serializer.serialize_map(Some(2))?;
                sparse.serialize_entry("indices", indices)?;
                sparse.serialize_entry("values", values)?;
                sparse.end()
            }
        }
    }
}

/// A group's id or a facet's value.
pub struct Value<'a>(pub &'a Term);

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Term::Bool(value) => value.serialize(serializer),
            Term::Int(value) => value.serialize(serializer),
            Term::Keyword(text) => text.serialize(serializer),
        }
    }
}

#[derive(Serialize)]
pub struct Groups<'a> {
    groups: Vec<Group<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    id: Value<'a>,
    hits: GroupHits<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lookup: Option<Shown<'a>>,
}

struct GroupHits<'a>(&'a Found, std::ops::Range<usize>);

impl Serialize for GroupHits<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.clone().map(|at| self.0.show(at)))
    }
}

impl<'a> Groups<'a> {
    pub fn of(grouped: &'a Grouped) -> Self {
        let groups = grouped.groups.iter().map(|group| Group {
            id: Value(&group.id),
            hits: GroupHits(&grouped.hits, group.hits.clone()),
            lookup: grouped.lookup(group),
        });
        Self { groups: groups.collect() }
    }
}
