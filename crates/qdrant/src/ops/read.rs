//! Reads by id and by filter.

use std::collections::HashSet;

use truenear_core::filter::Term;
use truenear_core::limits::PAGE_POINTS_MAX;
use truenear_core::{Cursor, Detail, PointId, RequestError};
use truenear_engine::Collection;
use truenear_engine::query::{self as ranking, Ranking, Stage};
use truenear_guard::offload;

use super::query::order_by;
use super::{Call, limit};
use crate::error::{Error, Result};
use crate::reply::{Found, Parts};
use crate::request::{Count, Facet, Id, Retrieve, Scroll, Where, WithPayload, WithVector};

impl Call {
    /// Each point that exists, once, in the order asked.
    pub async fn retrieve(&self, request: Retrieve) -> Result<Found> {
        let collection = self.collection()?;
        let payload = request.with_payload.unwrap_or(WithPayload::All(true));
        let parts = Parts::new(&collection, payload, request.with_vector)?;
        let mut seen = HashSet::new();
        let distinct = request.ids.0.into_iter().filter(|id| seen.insert(id.0.clone()));
        let ids = offload(self.bytes, || distinct.collect());
        let points = collection.get(ids, parts.detail(), self.deadline).await?;
        Ok(parts.of_points(points))
    }

    /// One point with all its parts, which must exist.
    pub async fn point(&self, id: Id) -> Result<Found> {
        let with_vector = Some(WithVector::All(true));
        let request =
            Retrieve { ids: [id.clone()].into_iter().collect(), with_vector, ..Retrieve::default() };
        let missing = || RequestError::PointNotFound { collection: self.name.clone(), id: id.0 }.into();
        Some(self.retrieve(request).await?).filter(|found| found.len() > 0).ok_or_else(missing)
    }

    /// A page, and the id at which the next one starts.
    pub async fn scroll(&self, request: Scroll) -> Result<(Found, Option<PointId>)> {
        let collection = self.collection()?;
        let payload = request.with_payload.unwrap_or(WithPayload::All(true));
        let parts = Parts::new(&collection, payload, request.with_vector)?;
        let (filter, limit, detail) = (Where::given(request.filter), limit(request.limit)?, parts.detail());
        if let Some(order) = request.order_by {
            if request.offset.is_some() {
                return Err(Error::malformed("`offset`", "with `order_by`, page by its `start_from`"));
            }
            let stage = Stage { rank: order_by(order), filter, limit, ..Stage::default() };
            let ordered =
                collection.query(ranking::Query { stage, offset: 0, detail }, self.deadline).await?;
            return Ok((parts.of_ranking(Ranking { scores: Vec::new(), ..ordered }), None));
        }
        let cursor = match request.offset {
            Some(offset) => Some(self.cursor(&collection, offset).await?),
            None => None,
        };
        let held = limit.min(PAGE_POINTS_MAX as u64);
        let scroll = truenear_core::Scroll { filter, limit: held, cursor, detail };
        let page = collection.scroll(scroll, self.deadline).await?;
        // Callers that ask for everything at once never look for a next page, so a cut one would mislead.
        if page.cursor.is_some() && (page.points.len() as u64) < limit {
            let (what, limit_held) = ("`limit`, with this many matches,", page.points.len() as u64);
            return Err(RequestError::Limit { what, actual: limit, limit: limit_held }.into());
        }
        Ok((parts.of_points(page.points), page.cursor.map(|cursor| cursor.0)))
    }

    /// The id of a stored point stands as it is, whatever it looks like. Any other must be one of Qdrant's.
    async fn cursor(&self, collection: &Collection, offset: PointId) -> Result<Cursor> {
        let respelt = Id::new(offset.clone()).map(PointId::from);
        if respelt.as_ref().is_ok_and(|respelt| *respelt == offset) {
            return Ok(Cursor(offset));
        }
        let stored = collection.get(vec![offset.clone()].into(), Detail::default(), self.deadline).await?;
        Ok(Cursor(if stored.is_empty() { respelt? } else { offset }))
    }

    pub async fn count(&self, request: Count) -> Result<u64> {
        Ok(self.collection()?.count(Where::given(request.filter), self.deadline).await?)
    }

    pub async fn facet(&self, request: Facet) -> Result<Vec<(Term, u64)>> {
        let (filter, limit) = (Where::given(request.filter), limit(request.limit)?);
        Ok(self
            .collection()?
            .facet(ranking::Facet { key: request.key.0, filter, limit }, self.deadline)
            .await?)
    }
}
