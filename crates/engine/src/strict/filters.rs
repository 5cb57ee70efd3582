//! What strict mode asks of filters and of declared indexes.

use truenear_core::Filter;
use truenear_core::filter::{Condition, FieldCondition, Key, Term, Test};
use truenear_payload::IndexKind::{self, Bool, Datetime, Float, Geo, Integer, Keyword, Text, Uuid};
use truenear_payload::PayloadIndex;

use super::{Strict, at_most, refusal};
use crate::Result;
use crate::view::rules::SHARD_KEY_MEMBER;

const ANY: &[IndexKind] = &[Bool, Datetime, Float, Geo, Integer, Keyword, Text, Uuid];

/// The kinds of index with which Qdrant can answer a test.
fn kinds_for(test: &Test) -> &'static [IndexKind] {
    match test {
        Test::AnyOf(terms) | Test::Except(terms) => match terms.as_slice().first() {
            Some(Term::Keyword(_)) => &[Keyword, Uuid],
            Some(Term::Int(_)) => &[Integer],
            Some(Term::Bool(_)) => &[Bool],
            None => &[Integer, Keyword, Uuid],
        },
        Test::Prefix(_) => &[Keyword],
        Test::Text(_) => &[Text],
        Test::Range(_) => &[Float, Integer],
        Test::DatetimeRange(_) => &[Datetime],
        Test::Geo(_) => &[Geo],
        _ => ANY,
    }
}

/// Visits each condition that holds no other, with its whole key if it has one. A valid filter's depth is bounded.
fn each_leaf(
    filter: &Filter,
    outer: Option<&Key>,
    visit: &mut impl FnMut(&Condition, Option<(Key, &Test)>) -> Result<()>,
) -> Result<()> {
    filter.leaves().try_for_each(|leaf| {
        let Condition::Field(FieldCondition { key, test }) = leaf else { return visit(leaf, None) };
        let key = outer.map_or_else(|| key.clone(), |outer| outer.nesting(key));
        match test {
            Test::Nested(inner) => each_leaf(inner, Some(&key), visit),
            _ => visit(leaf, Some((key, test))),
        }
    })
}

impl Strict {
    fn indexes(&self) -> Vec<(Key, &PayloadIndex)> {
        let declared = self.view.declared.indexes.iter().filter(|(key, _)| *key != SHARD_KEY_MEMBER);
        declared.filter_map(|(key, index)| Some((Key::parse(key).ok()?, index))).collect()
    }

    pub(super) fn check_filter(&self, filter: &Filter, allows_unindexed: Option<bool>) -> Result<()> {
        let indexes = (allows_unindexed == Some(false)).then(|| self.indexes());
        let (mut count, mut largest) = (0, 0);
        each_leaf(filter, None, &mut |leaf, keyed| {
            let size = match (leaf, &keyed) {
                (Condition::HasId(ids), _) => ids.len(),
                (_, Some((_, Test::AnyOf(terms) | Test::Except(terms)))) => terms.as_slice().len(),
                _ => 0,
            };
            (count, largest) = (count + 1, largest.max(size as u64));
            match (&indexes, keyed) {
                (_, Some((key, Test::Substring(_)))) => Err(refusal(
                    format!("Substring matching is not allowed, used for \"{key}\""),
                    "Use a prefix or a text match.",
                )),
                (Some(indexes), Some((key, test))) => check_indexed(indexes, &key, kinds_for(test)),
                _ => Ok(()),
            }
        })?;
        let mode = self.mode();
        let sizes = [
            ("Filter condition", count, mode.filter_max_conditions, "Use fewer conditions."),
            ("Condition size", largest, mode.condition_max_size, "List fewer values in each condition."),
        ];
        sizes.into_iter().try_for_each(|(name, size, limit, help)| match limit {
            Some(limit) if size > limit => {
                Err(refusal(format!("{name} limit reached ({size} > {limit})"), help))
            }
            _ => Ok(()),
        })
    }

    /// A read of a collection that has tenants must name some.
    pub(super) fn check_tenant(&self, filter: Option<&Filter>) -> Result<()> {
        if self.mode().require_tenant_filter != Some(true) {
            return Ok(());
        }
        let keys: Vec<_> =
            self.indexes().into_iter().filter(|(_, it)| it.is_tenant).map(|(key, _)| key).collect();
        let names_one = |condition: &Condition| matches!(condition, Condition::Field(FieldCondition { key, test: Test::AnyOf(_) }) if keys.contains(key));
        match keys.first() {
            Some(key) if !filter.is_some_and(|filter| filter.must.iter().any(names_one)) => Err(refusal(
                "Tenant filter required",
                format!("Put a `match` on \"{key}\" in the filter's `must`."),
            )),
            _ => Ok(()),
        }
    }

    pub fn check_group_key(&self, key: &Key) -> Result<()> {
        match self.mode().unindexed_filtering_retrieve {
            Some(false) => check_indexed(&self.indexes(), key, &[Bool, Integer, Keyword, Uuid]),
            _ => Ok(()),
        }
    }

    /// Checks that `key` may have an index, in place of any that it has.
    pub fn check_new_index(&self, key: &Key) -> Result<()> {
        let others = self.indexes().iter().filter(|(other, _)| other != key).count() as u64;
        at_most("payload indexes", others + 1, self.mode().max_payload_index_count)
    }
}

fn check_indexed(indexes: &[(Key, &PayloadIndex)], key: &Key, kinds: &[IndexKind]) -> Result<()> {
    if indexes.iter().any(|(indexed, index)| indexed == key && kinds.contains(&index.kind)) {
        return Ok(());
    }
    let kinds = Vec::from_iter(kinds.iter().map(|kind| format!("{kind:?}").to_lowercase())).join(", ");
    Err(refusal(
        format!("Index required but not found for \"{key}\" of one of the following types: [{kinds}]"),
        "Create an index for this key or use a different filter.",
    ))
}
