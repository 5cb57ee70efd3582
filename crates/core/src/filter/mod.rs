//! The filter language: its syntax tree, its JSON form, its limits and what it means.

mod check;
mod constant;
mod datetime;
mod error;
mod eval;
mod geo;
mod json;
mod key;
mod number;
mod parse;
pub(crate) mod predicate;
mod size;
#[cfg(test)]
mod tests;
pub mod text;

pub use datetime::Datetime;
pub use error::FilterError;
pub use geo::{GeoBounds, GeoPoint, GeoShape};
pub use json::Json;
pub use key::{Key, Step};
pub use number::{Number, Range};
pub use text::{TextMode, TextQuery};

use crate::PointId;

/// A test on a point. It passes when all four clauses hold, so the default passes everything.
///
/// One that did not come from [`Filter::parse`] must pass [`Filter::validate`] before use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    pub must: Vec<Condition>,
    /// At least one must hold, unless there are none.
    pub should: Vec<Condition>,
    pub must_not: Vec<Condition>,
    pub min_should: Option<MinShould>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MinShould {
    pub conditions: Vec<Condition>,
    pub min_count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Condition {
    Field(FieldCondition),
    HasId(Vec<PointId>),
    /// The point has a vector in the field of this name.
    HasVector(String),
    Filter(Filter),
}

/// A test on what a payload holds under a key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FieldCondition {
    pub key: Key,
    pub test: Test,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Test {
    /// Some value is one of these. `match.value` is a list of one.
    AnyOf(Terms),
    /// Some value is neither null nor one of these.
    Except(Terms),
    Text(TextQuery),
    Range(Range<Number>),
    DatetimeRange(Range<Datetime>),
    ValuesCount(Range<Number>),
    Geo(GeoShape),
    IsEmpty,
    IsNull,
    /// The key leads nowhere, or to some value that neither is nor holds a null.
    IsNotNull,
    /// Some one object passes the whole filter, whose keys start from that object.
    Nested(Filter),
}

/// A value that can be matched exactly.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(untagged)]
pub enum Term {
    Bool(bool),
    Int(i128),
    Keyword(std::sync::Arc<str>),
}

impl Term {
    /// The length of a keyword, or 0.
    pub fn text_bytes(&self) -> usize {
        if let Self::Keyword(text) = self { text.len() } else { 0 }
    }
}

/// A set of terms. Collect it from an iterator.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Terms(Vec<Term>);

impl FromIterator<Term> for Terms {
    fn from_iter<I: IntoIterator<Item = Term>>(terms: I) -> Self {
        let mut terms = Vec::from_iter(terms);
        terms.sort_unstable();
        terms.dedup();
        Self(terms)
    }
}

impl Terms {
    /// Ascending and distinct.
    pub fn as_slice(&self) -> &[Term] {
        &self.0
    }

    pub fn contains(&self, term: &Term) -> bool {
        self.0.binary_search(term).is_ok()
    }
}

impl Test {
    /// What `"is_empty": wanted` means beside a `key`. It tests each value that the key leads to.
    pub fn has_empty_value(wanted: bool) -> Self {
        let one = Some(Number::Int(1));
        let (lt, gte) = if wanted { (one, None) } else { (None, one) };
        Self::ValuesCount(Range { gt: None, gte, lt, lte: None })
    }
}

impl Condition {
    pub fn field(key: Key, test: Test) -> Self {
        Self::Field(FieldCondition { key, test })
    }
}

impl Filter {
    /// The conditions of all four clauses, without those inside them.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let counted = self.min_should.iter().flat_map(|clause| &clause.conditions);
        self.must.iter().chain(&self.should).chain(&self.must_not).chain(counted)
    }

    /// Whether the filter asks anything of a point, which `{}` and `{"must":[{}]}` do not.
    pub fn has_condition(&self) -> bool {
        self.leaves().next().is_some()
    }

    /// The ids that `has_id` conditions name.
    pub fn ids(&self) -> impl Iterator<Item = &PointId> {
        self.leaves().flat_map(|leaf| match leaf {
            Condition::HasId(ids) => ids.as_slice(),
            _ => &[],
        })
    }

    /// The conditions at any depth that are not filters themselves. A `nested` counts as one.
    pub fn leaves(&self) -> impl Iterator<Item = &Condition> {
        let mut pending: Vec<_> = self.conditions().collect();
        std::iter::from_fn(move || {
            loop {
                match pending.pop()? {
                    Condition::Filter(inner) => pending.extend(inner.conditions()),
                    leaf => return Some(leaf),
                }
            }
        })
    }
}
