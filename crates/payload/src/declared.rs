//! The payload indexes that a user has declared, which are kept ready and say how texts and UUIDs are read.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use truenear_core::filter::text::TextPattern;
use truenear_core::filter::{Condition, FieldCondition, Key, Term, Test};
use truenear_core::{Filter, RequestError};
use truenear_text::{Analyzer, Pattern, TextOptions};

use crate::IndexError;
use crate::column::{Kind, Spec};
use crate::work::WorkLimit;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexKind {
    Keyword,
    Integer,
    Float,
    Bool,
    Datetime,
    Uuid,
    Geo,
    Text,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PayloadIndex {
    pub kind: IndexKind,
    /// Whether the key tells tenants apart, so that most requests ask for one of its values.
    pub is_tenant: bool,
    /// They count only in an index of text.
    pub text: TextOptions,
}

impl From<IndexKind> for PayloadIndex {
    fn from(kind: IndexKind) -> Self {
        Self { kind, is_tenant: false, text: TextOptions::default() }
    }
}

impl PayloadIndex {
    pub fn check(&self) -> Result<(), RequestError> {
        if self.kind != IndexKind::Text && self.text != TextOptions::default() {
            return Err(RequestError::rule("type", "must be `text` in an index with options for text"));
        }
        Analyzer::new(&self.text).map(drop)
    }

    fn columns(&self) -> &'static [Kind] {
        match self.kind {
            IndexKind::Keyword | IndexKind::Bool => &[Kind::Terms],
            IndexKind::Uuid => &[Kind::Uuids],
            IndexKind::Integer => &[Kind::Terms, Kind::Numbers],
            IndexKind::Float => &[Kind::Numbers],
            IndexKind::Datetime => &[Kind::Datetimes],
            IndexKind::Geo => &[Kind::Places],
            IndexKind::Text => &[Kind::Texts],
        }
    }
}

/// One collection's declared indexes.
#[derive(Default)]
pub struct Declared {
    /// By their keys, as those were given.
    pub indexes: BTreeMap<String, PayloadIndex>,
    analyzers: HashMap<Key, Analyzer>,
    uuid_keys: HashSet<Key>,
    /// The column of the first key that tells tenants apart.
    pub(crate) tenant: Option<Spec>,
}

impl Declared {
    /// The indexes must have passed their checks.
    pub fn new(indexes: BTreeMap<String, PayloadIndex>) -> Self {
        let texts = indexes.iter().filter(|(_, index)| index.kind == IndexKind::Text);
        let analyzers = texts
            .filter_map(|(key, index)| Some((Key::parse(key).ok()?, Analyzer::new(&index.text).ok()?)))
            .collect();
        let uuids = indexes.iter().filter(|(_, index)| index.kind == IndexKind::Uuid);
        let uuid_keys = uuids.filter_map(|(key, _)| Key::parse(key).ok()).collect();
        let tenant = indexes.iter().find_map(|(key, index)| match index.columns()[0] {
            kind @ (Kind::Terms | Kind::Uuids) if index.is_tenant => {
                Some(Spec::Values(kind, Key::parse(key).ok()?))
            }
            _ => None,
        });
        Self { indexes, analyzers, uuid_keys, tenant }
    }

    /// The term that stands for this one under a key. Under an index of UUIDs, all the spellings of one are the same.
    pub fn usual(&self, key: &Key, term: Term) -> Term {
        if self.uuid_keys.contains(key) { term.with_usual_uuid() } else { term }
    }

    pub fn has_tenant_key(&self) -> bool {
        self.tenant.is_some()
    }

    pub fn has_text_index(&self, key: &Key) -> bool {
        self.analyzers.contains_key(key)
    }

    pub(crate) fn analyzer(&self, key: &Key) -> Analyzer {
        self.analyzers.get(key).cloned().unwrap_or_default()
    }

    pub(crate) fn spec(&self, kind: Kind, key: Key) -> Spec {
        let kind = if kind == Kind::Terms && self.uuid_keys.contains(&key) { Kind::Uuids } else { kind };
        Spec::new(kind, key, |key| self.analyzer(key))
    }

    pub(crate) fn specs(&self) -> Vec<Spec> {
        let keyed = self.indexes.iter().filter_map(|(key, index)| Some((Key::parse(key).ok()?, index)));
        keyed
            .flat_map(|(key, index)| index.columns().iter().map(move |&kind| self.spec(kind, key.clone())))
            .collect()
    }

    /// The same filters, with each text and each list of terms read as its key's index says.
    pub(crate) fn bind_all<'a>(
        &self,
        filters: &[&'a Filter],
        limit: &mut WorkLimit,
    ) -> Result<Vec<Cow<'a, Filter>>, IndexError> {
        filters.iter().map(|filter| self.bind(filter, limit)).collect()
    }

    fn bind<'a>(&self, filter: &'a Filter, limit: &mut WorkLimit) -> Result<Cow<'a, Filter>, IndexError> {
        let may_change = |leaf: &Condition| match leaf {
            Condition::Field(FieldCondition { test: Test::Text(_) | Test::Nested(_), .. }) => true,
            Condition::Field(field) => self.uuid_keys.contains(&field.key),
            _ => false,
        };
        let mut bound = Cow::Borrowed(filter);
        if filter.leaves().any(may_change) {
            self.bind_within(bound.to_mut(), None, limit).ok_or_else(|| limit.refusal())?;
        }
        Ok(bound)
    }

    /// Whether the filter has a text, at any depth, of which its key's options leave no word.
    pub fn empties_a_text(&self, filter: &Filter) -> Result<bool, IndexError> {
        fn has_emptied(filter: &Filter) -> bool {
            let is_emptied = |it: &Pattern| it.runs.is_empty() && it.analyzer != Analyzer::default();
            filter.leaves().any(|leaf| match leaf {
                Condition::Field(FieldCondition { test: Test::Text(query), .. }) => {
                    query.pattern().is_some_and(is_emptied)
                }
                Condition::Field(FieldCondition { test: Test::Nested(inner), .. }) => has_emptied(inner),
                _ => false,
            })
        }
        self.bind(filter, &mut WorkLimit::until(None)).map(|bound| has_emptied(&bound))
    }

    /// `array` is the key of the objects that the filter tests, if it is inside `nested`.
    fn bind_within(&self, filter: &mut Filter, array: Option<&Key>, limit: &mut WorkLimit) -> Option<()> {
        let Filter { must, should, must_not, min_should } = filter;
        let counted = min_should.iter_mut().flat_map(|clause| &mut clause.conditions);
        for condition in must.iter_mut().chain(should).chain(must_not).chain(counted) {
            let whole = |key: &Key| array.map_or_else(|| key.clone(), |array| array.nesting(key));
            match condition {
                Condition::Filter(inner) => self.bind_within(inner, array, limit)?,
                Condition::Field(FieldCondition { key, test: Test::Nested(inner) }) => {
                    self.bind_within(inner, Some(&whole(key)), limit)?;
                }
                Condition::Field(FieldCondition { key, test: Test::Text(query) }) => {
                    limit.spend(query.text().len())?;
                    let pattern = Pattern::new(&self.analyzer(&whole(key)), query.mode(), query.text());
                    limit.reserve(pattern.bytes())?;
                    query.set_pattern(Arc::new(pattern));
                }
                Condition::Field(FieldCondition { key, test: Test::AnyOf(terms) | Test::Except(terms) })
                    if self.uuid_keys.contains(&whole(key)) =>
                {
                    limit.spend(4 * terms.as_slice().len())?;
                    *terms = terms.reading_uuids();
                }
                _ => {}
            }
        }
        Some(())
    }
}
