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
pub(crate) mod parse;
pub(crate) mod predicate;
mod size;
mod slice;
#[cfg(test)]
mod tests;
pub mod text;

use std::sync::Arc;

pub use datetime::Datetime;
pub use error::FilterError;
pub use geo::{GeoBounds, GeoPoint, GeoShape};
pub use json::Json;
pub use key::{Key, Step};
pub use number::{Number, Range};
pub use slice::Slice;
pub use text::{TextMode, TextQuery};

use crate::{PointId, usual_uuid};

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
    Slice(Slice),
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
    /// Some string begins with this one, byte for byte.
    Prefix(Arc<str>),
    Substring(Arc<str>),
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
    Keyword(Arc<str>),
}

impl Term {
    /// The length of a keyword, or 0.
    pub fn text_bytes(&self) -> usize {
        if let Self::Keyword(text) = self { text.len() } else { 0 }
    }

    /// Itself, unless it is a UUID in another spelling than the usual one.
    pub fn with_usual_uuid(self) -> Self {
        let usual = if let Self::Keyword(text) = &self { usual_uuid(text) } else { None };
        usual.map_or(self, Self::Keyword)
    }
}

/// A set of terms. Collect it from an iterator.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Terms {
    terms: Vec<Term>,
    reads_uuids: bool,
}

impl FromIterator<Term> for Terms {
    fn from_iter<I: IntoIterator<Item = Term>>(terms: I) -> Self {
        let mut terms = Vec::from_iter(terms);
        terms.sort_unstable();
        terms.dedup();
        Self { terms, reads_uuids: false }
    }
}

impl Terms {
    /// Ascending and distinct.
    pub fn as_slice(&self) -> &[Term] {
        &self.terms
    }

    pub fn contains(&self, term: Term) -> bool {
        self.terms.binary_search(&if self.reads_uuids { term.with_usual_uuid() } else { term }).is_ok()
    }

    /// The same set, in which each UUID stands for all its spellings.
    pub fn reading_uuids(&self) -> Self {
        Self { reads_uuids: true, ..self.terms.iter().cloned().map(Term::with_usual_uuid).collect() }
    }

    pub fn reads_uuids(&self) -> bool {
        self.reads_uuids
    }
}

impl Test {
    /// Whether this is a prefix or a substring that `text` has.
    pub fn is_part_of(&self, text: &str) -> bool {
        match self {
            Self::Prefix(prefix) => text.starts_with(&**prefix),
            Self::Substring(part) => text.contains(&**part),
            _ => false,
        }
    }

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

    /// What Qdrant makes of the tests in one condition. The first of `shapes`, which are `values_count`, `is_empty` and
    /// `is_null`, decides alone. Without one, it is enough that one of the tests on `values` holds.
    pub fn of_several(key: &Key, shapes: Vec<Test>, values: Vec<Test>) -> Option<Self> {
        let tests = shapes.into_iter().next().map_or(values, |test| vec![test]);
        let mut should: Vec<_> = tests.into_iter().map(|test| Self::field(key.clone(), test)).collect();
        if should.len() > 1 {
            Some(Self::Filter(Filter { should, ..Filter::default() }))
        } else {
            should.pop()
        }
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
