//! Filters and payload keys. The language is the native one, but for how ids are spelt.

use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use truenear_core::Filter;
use truenear_core::filter::{self, Condition};

use super::Id;
use super::shapes::by_kind;
use crate::error::Result;

/// A valid filter whose ids are spelt as they are stored.
#[derive(Debug, Clone)]
pub struct Where(pub Arc<Filter>);

impl Where {
    /// `filter` has been validated, which bounds its depth.
    pub fn new(mut filter: Filter) -> Result<Self> {
        respell_ids(&mut filter).map(|()| Self(Arc::new(filter)))
    }

    /// The filter, unless there is none or it has no clause.
    pub fn given(filter: Option<Self>) -> Option<Arc<Filter>> {
        filter.map(|filter| filter.0).filter(|filter| **filter != Filter::default())
    }
}

fn respell_ids(Filter { must, should, must_not, min_should }: &mut Filter) -> Result<()> {
    let counted = min_should.iter_mut().flat_map(|clause| &mut clause.conditions);
    for condition in must.iter_mut().chain(should).chain(must_not).chain(counted) {
        match condition {
            Condition::HasId(ids) => {
                for id in ids {
                    *id = Id::new(id.clone())?.0;
                }
            }
            Condition::Filter(inner) => respell_ids(inner)?,
            Condition::Field(_) | Condition::HasVector(_) => {}
        }
    }
    Ok(())
}

impl<'de> Deserialize<'de> for Where {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        Self::new(Filter::parse(json.get()).map_err(D::Error::custom)?).map_err(D::Error::custom)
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
