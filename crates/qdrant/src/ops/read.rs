//! Reads by id and by filter.

use std::collections::HashSet;

use truenear_core::filter::Term;
use truenear_core::limits::PAGE_POINTS_MAX;
use truenear_core::{Cursor, Hits, PointId, Query, QueryRequest, Rank, RequestError, offload};

use super::{Call, limit};
use crate::error::{Error, Result};
use crate::reply::{Found, Parts};
use crate::request::{Count, Facet, List, Retrieve, Scroll, Where, WithPayload, WithVector};

impl Call {
    /// Each point that exists, once, in the order asked.
    pub async fn retrieve(&self, mut request: Retrieve) -> Result<Found> {
        let call = self.within(request.shard_key.take());
        let collection = call.collection()?;
        self.if_strict(&collection, |strict| strict.count_reads(1))?;
        call.resolve_ids(&mut request.ids.0).await?;
        let payload = request.with_payload.unwrap_or(WithPayload::All(true));
        let parts = Parts::new(&collection, payload, request.with_vector)?;
        let mut seen = HashSet::new();
        let distinct = request.ids.0.into_iter().filter(|id| seen.insert(id.clone()));
        let ids = offload(self.bytes, || distinct.collect());
        let points = collection.get(ids, parts.detail(), self.deadline).await?;
        Ok(parts.of_points(points))
    }

    /// The point that a path names, with all its parts. A path cannot tell 7 from "7", so it tries both: the integer
    /// first if it would be written that way, which 007 would not.
    pub async fn point(&self, text: &str) -> Result<Found> {
        let mut ids = vec![PointId::from(text)];
        if let Ok(number) = text.parse::<u64>() {
            ids.insert(usize::from(number.to_string() != text), number.into());
        }
        let Some(id) = self.find_ids(&ids).await?.into_iter().flatten().next() else {
            return Err(Error::NoPoint(ids.remove(0)));
        };
        let with_vector = Some(WithVector::All(true));
        let request = Retrieve { ids: List(vec![id.clone()]), with_vector, ..Retrieve::default() };
        Some(self.retrieve(request).await?).filter(|found| found.len() > 0).ok_or(Error::NoPoint(id))
    }

    /// A page, and the id at which the next one starts.
    pub async fn scroll(&self, mut request: Scroll) -> Result<(Found, Option<PointId>)> {
        let collection = self.within(request.shard_key.take()).collection()?;
        self.resolve_filter(&mut request.filter).await?;
        let payload = request.with_payload.unwrap_or(WithPayload::All(true));
        let parts = Parts::new(&collection, payload, request.with_vector)?;
        let (filter, limit, detail) = (Where::given(request.filter), limit(request.limit)?, parts.detail());
        self.if_strict(&collection, |strict| strict.admit_read(limit, filter.as_deref()))?;
        if let Some(order) = request.order_by {
            if request.offset.is_some() {
                return Err(Error::malformed("`offset`", "with `order_by`, page by its `start_from`"));
            }
            let (rank, with_payload, with_vector) = (Rank::OrderBy(order.0), detail.payload, detail.vectors);
            let query = Query { rank, filter, k: limit, with_payload, with_vector, ..Query::default() };
            let ordered = collection.query(QueryRequest::qdrant(vec![query]), self.deadline).await?;
            return Ok((parts.of_hits(Hits { scores: Vec::new(), ..ordered }), None));
        }
        let cursor = match request.offset {
            // An offset whose point has been deleted stays as it was given, and so keeps its place in the order.
            Some(offset @ PointId::Text(_)) => {
                Some(Cursor(self.find_ids(std::slice::from_ref(&offset)).await?.remove(0).unwrap_or(offset)))
            }
            offset => offset.map(Cursor),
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

    pub async fn count(&self, mut request: Count) -> Result<u64> {
        self.resolve_filter(&mut request.filter).await?;
        let (collection, filter) =
            (self.within(request.shard_key).collection()?, Where::given(request.filter));
        self.if_strict(&collection, |strict| {
            strict.check_tuning(request.exact.unwrap_or(true), None, None)?;
            strict.admit_read(0, filter.as_deref())
        })?;
        Ok(collection.count(filter, self.deadline).await?)
    }

    pub async fn facet(&self, mut request: Facet) -> Result<Vec<(Term, u64)>> {
        self.resolve_filter(&mut request.filter).await?;
        let (filter, limit) = (Where::given(request.filter), limit(request.limit)?);
        let collection = self.within(request.shard_key).collection()?;
        self.if_strict(&collection, |strict| {
            strict.check_tuning(request.exact.unwrap_or(false), None, None)?;
            strict.admit_read(limit, filter.as_deref())
        })?;
        let facet = truenear_core::Facet { key: request.key.0, filter, limit };
        Ok(collection.facet(facet, self.deadline).await?)
    }
}
