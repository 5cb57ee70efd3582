//! Embedding lookup: bags of ids, each reduced to one vector.

use std::ops::Range;

use serde::Deserialize;

use crate::limits::{BAG_IDS_MAX, BAGS_MAX, IDS_MAX};
use crate::{Ids, Item, Matrix, RequestError};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolMode {
    /// The weighted sum, over the sum of the weights.
    #[default]
    Mean,
    Sum,
    /// Each vector times its weight, one after another.
    Concat,
}

/// What to do about an id that has no point, or no vector in the field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Missing {
    #[default]
    Error,
    Skip,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bag {
    pub ids: Ids,
    /// One for each id. Each is 1 if there are none.
    pub weights: Option<Vec<f32>>,
    #[serde(default)]
    pub mode: PoolMode,
    #[serde(default)]
    pub missing: Missing,
}

impl Bag {
    /// Checks the bag of a `like`.
    pub fn check_as_query(&self, query: usize) -> Result<(), RequestError> {
        if self.mode == PoolMode::Concat {
            return Err(RequestError::rule("like", "takes the mode `mean` or `sum`, not `concat`"));
        }
        self.ids.check("the number of ids in `like`", BAG_IDS_MAX)?;
        let Some(weights) = &self.weights else { return Ok(()) };
        RequestError::check_count((weights.len(), "weights"), (self.ids.len(), "ids"))?;
        check_weights(weights, || Item::Query(query))
    }
}

fn check_weights(weights: &[f32], item: impl FnOnce() -> Item) -> Result<(), RequestError> {
    if weights.iter().all(|weight| weight.is_finite()) {
        return Ok(());
    }
    Err(RequestError::Rule { item: item(), rule: "has a weight that is not a finite float32" })
}

/// How one bag of a [`Pool`] is reduced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BagShape {
    /// Its number of ids, which follow those of the bag before.
    pub len: u32,
    pub mode: PoolMode,
    pub missing: Missing,
}

/// Bags in columns.
#[derive(Debug, Clone, Default)]
pub struct Pool {
    pub field: String,
    pub bags: Vec<BagShape>,
    /// The ids of every bag, end to end.
    pub ids: Ids,
    /// One for each id. Each is 1 if there are none.
    pub weights: Option<Vec<f32>>,
}

impl Pool {
    pub fn from_bags(field: String, bags: impl IntoIterator<Item = Bag>) -> Result<Self, RequestError> {
        let mut pool = Self { field, ..Self::default() };
        for Bag { ids, weights, mode, missing } in bags {
            RequestError::check_limit("the number of ids in all bags", pool.ids.len() + ids.len(), IDS_MAX)?;
            if let Some(weights) = weights {
                if weights.len() != ids.len() {
                    let item = Item::Bag(pool.bags.len());
                    return Err(RequestError::Rule { item, rule: "needs one weight for each id, or none" });
                }
                let all = pool.weights.get_or_insert_default();
                all.resize(pool.ids.len(), 1.0);
                all.extend(weights);
            }
            pool.bags.push(BagShape { len: ids.len() as u32, mode, missing });
            pool.ids.extend(ids.iter());
        }
        if let Some(weights) = &mut pool.weights {
            weights.resize(pool.ids.len(), 1.0);
        }
        Ok(pool)
    }

    /// Each bag with its range in `ids` and `weights`.
    pub fn ranges(&self) -> impl Iterator<Item = (BagShape, Range<usize>)> {
        self.bags.iter().scan(0, |end, &bag| {
            let start = std::mem::replace(end, *end + bag.len as usize);
            Some((bag, start..*end))
        })
    }

    pub fn check(&self) -> Result<(), RequestError> {
        RequestError::check_limit("the number of bags", self.bags.len(), BAGS_MAX)?;
        self.ids.check("the number of ids in all bags", IDS_MAX)?;
        let summed = self.bags.iter().filter(|bag| bag.mode != PoolMode::Concat);
        let longest = summed.map(|bag| bag.len as usize).max().unwrap_or(0);
        RequestError::check_limit("the number of ids in a `sum` or `mean` bag", longest, BAG_IDS_MAX)?;
        let places = self.bags.iter().map(|bag| bag.len as usize).sum();
        RequestError::check_count((self.ids.len(), "ids"), (places, "places in bags"))?;
        let Some(weights) = &self.weights else { return Ok(()) };
        RequestError::check_count((weights.len(), "weights"), (self.ids.len(), "ids"))?;
        self.ranges()
            .enumerate()
            .try_for_each(|(at, (_, range))| check_weights(&weights[range], || Item::Bag(at)))
    }
}

/// The vectors of a [`Pool`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pooled {
    /// In f32 and the field's dimension.
    pub matrix: Matrix,
    /// For each bag, its number of rows in `matrix`: 1, or one for each id found under `concat`.
    pub rows: Vec<u32>,
}

impl Pooled {
    /// Each bag's rows.
    pub fn bags(&self) -> impl Iterator<Item = Matrix> {
        self.rows.iter().scan(0, |end, &rows| {
            let start = std::mem::replace(end, *end + rows as usize);
            Some(self.matrix.slice(start..*end))
        })
    }
}
