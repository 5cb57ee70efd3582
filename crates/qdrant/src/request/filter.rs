//! Filters and payload keys. The language is the native one, but that a condition may have several tests.

use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use truenear_core::filter::{self, Condition};
use truenear_core::{Filter, PointId};

use super::json::by_kind;
use crate::error::Result;

/// A valid filter.
#[derive(Debug, Clone)]
pub struct Where(pub Arc<Filter>);

impl Where {
    /// The filter, unless there is none or it has no clause.
    pub fn given(filter: Option<Self>) -> Option<Arc<Filter>> {
        filter.map(|filter| filter.0).filter(|filter| **filter != Filter::default())
    }

    /// The ids of every `has_id` in the filter.
    pub fn ids_mut(filter: &mut Option<Self>) -> Vec<&mut PointId> {
        Self::ids_within(filter.as_mut().map(|filter| &mut filter.0))
    }

    pub fn ids_within<'a>(filters: impl IntoIterator<Item = &'a mut Arc<Filter>>) -> Vec<&'a mut PointId> {
        let mut pending: Vec<_> = filters.into_iter().map(Arc::make_mut).collect();
        let mut ids = Vec::new();
        while let Some(Filter { must, should, must_not, min_should }) = pending.pop() {
            let counted = min_should.iter_mut().flat_map(|clause| &mut clause.conditions);
            for condition in must.iter_mut().chain(should).chain(must_not).chain(counted) {
                match condition {
                    Condition::HasId(listed) => ids.extend(listed),
                    Condition::Filter(inner) => pending.push(inner),
                    Condition::Field(_) | Condition::HasVector(_) | Condition::Slice(_) => {}
                }
            }
        }
        ids
    }
}

impl<'de> Deserialize<'de> for Where {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        Ok(Self(Filter::parse_qdrant(json.get()).map_err(D::Error::custom)?.into()))
    }
}

/// The way to a value in a payload.
#[derive(Debug, Clone)]
pub struct Key(pub filter::Key);

impl Key {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(filter::Key::parse(text)?))
    }
}

by_kind!(Key, "a payload key", visit_str(text: &str) => Key::parse(text));
