//! Which stored point an id names.
//!
//! A string names the point that is stored under exactly that string, so that every id which a reply shows leads back
//! to its point. If there is none, any spelling of a UUID stands for the hyphenated one in lower case, as in Qdrant.

use std::collections::{BTreeMap, HashSet};

use truenear_core::limits::IDS_MAX;
use truenear_core::{Detail, PointId, offload, usual_uuid};

use super::Call;
use crate::error::{Error, Result};
use crate::request::{Example, Params, Query, Rank, Where};

/// What a string may stand for instead of itself: a UUID's usual spelling, or the integer of the same digits.
fn other_reading(id: &PointId) -> Option<PointId> {
    let PointId::Text(text) = id else { return None };
    let integer = || text.parse().ok().filter(|number: &u64| number.to_string() == **text).map(PointId::Int);
    usual_uuid(text).map(PointId::Text).or_else(integer)
}

impl Call {
    /// Replaces each id with the one under which its point is, or would be, stored.
    ///
    /// Digits in a string are refused if only the integer is stored, since the caller surely meant that point.
    pub(super) async fn resolve_ids<'a>(&self, ids: impl IntoIterator<Item = &'a mut PointId>) -> Result<()> {
        let ambiguous = ids.into_iter().filter_map(|id| Some((other_reading(id)?, id)));
        let ambiguous: Vec<_> = offload(self.bytes, || ambiguous.collect());
        let readings = ambiguous.iter().flat_map(|(other, id)| [other.clone(), (*id).clone()]).collect();
        let stored = self.stored(readings).await?;
        offload(self.bytes, || {
            for (other, id) in ambiguous.into_iter().filter(|(_, id)| !stored.contains(*id)) {
                match other {
                    PointId::Text(_) => *id = other,
                    PointId::Int(number) if stored.contains(&other) => {
                        return Err(Error::QuotedInteger(number));
                    }
                    PointId::Int(_) => {}
                }
            }
            Ok(())
        })
    }

    pub(super) async fn resolve_filter(&self, filter: &mut Option<Where>) -> Result<()> {
        self.resolve_ids(Where::ids_mut(filter)).await
    }

    /// Resolves the ids of filters here, and those of examples in the collection that each stage looks them up in.
    pub(super) async fn resolve_queries(&self, queries: &mut [Query]) -> Result<()> {
        let mut by_collection = BTreeMap::<&str, Vec<_>>::new();
        let mut stages: Vec<_> = queries.iter_mut().collect();
        while let Some(Query { prefetch, query, filter, params, lookup_from, .. }) = stages.pop() {
            stages.extend(prefetch.iter_mut().flat_map(|prefetches| &mut prefetches.0));
            let (examples, mut filters) = match query {
                Some(Rank::Formula(expression, _)) => (Vec::new(), expression.conditions_mut()),
                other => (other.as_mut().map(Rank::examples_mut).unwrap_or_default(), Vec::new()),
            };
            let source = lookup_from.as_ref().map_or(&self.name, |from| &from.collection);
            for example in examples {
                if let Example::Id(id) = example {
                    by_collection.entry(source).or_default().push(id);
                }
            }
            filters.extend(
                filter.iter_mut().chain(params.as_mut().and_then(Params::corpus_mut)).map(|it| &mut it.0),
            );
            for id in Where::ids_within(filters) {
                by_collection.entry(&self.name).or_default().push(id);
            }
        }
        for (name, ids) in by_collection {
            self.on(name.to_owned()).resolve_ids(ids).await?;
        }
        Ok(())
    }

    /// For each id, the stored one that it names, if any.
    pub(super) async fn find_ids(&self, ids: &[PointId]) -> Result<Vec<Option<PointId>>> {
        let readings = |id: &PointId| {
            let uuid = other_reading(id).filter(|other| matches!(other, PointId::Text(_)));
            [id.clone()].into_iter().chain(uuid).filter(|id| id.check(0).is_ok())
        };
        let stored = self.stored(ids.iter().flat_map(readings).collect()).await?;
        Ok(ids.iter().map(|id| readings(id).find(|id| stored.contains(id))).collect())
    }

    async fn stored(&self, ids: Vec<PointId>) -> Result<HashSet<PointId>> {
        let mut stored = HashSet::new();
        for ids in ids.chunks(IDS_MAX) {
            let points =
                self.collection()?.get(ids.to_vec().into(), Detail::default(), self.deadline).await?;
            offload(self.bytes, || stored.extend(points.ids.iter()));
        }
        Ok(stored)
    }
}
