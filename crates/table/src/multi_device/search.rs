//! Searches several devices. Each gives its own top k, and those are merged by score and then by write ordinal.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use truenear_core::{Matrix, cost_of_copy, cost_of_ids, offload};
use truenear_device::{Bags, DeviceError, Hit, Result, Row, require};

use super::MultiDeviceView;
use super::pool;
use crate::queue::Pending;
use crate::search::{Found, Query, Search, Source};
use crate::table::TableView;

/// Queues a search on one table.
type Start = fn(&TableView, Search) -> Result<Pending<Found>>;

pub(super) async fn run(all: MultiDeviceView, search: Search, start: Start) -> Result<Found> {
    let search = pool_bags(&all, search).await?;
    let items = search.queries.iter().map(|query| 1 + query.exclude_bytes() / size_of::<Row>()).sum();
    let found = try_join_all(offload(cost_of_ids(items), || submit(&all, &search, start))?).await?;
    let hits: usize = found.iter().map(Found::hit_count).sum();
    offload(cost_of_ids(hits), || merge(&all, &found, &search))
}

/// Turns each bag into a vector, since every device needs the whole of its sum.
async fn pool_bags(all: &MultiDeviceView, mut search: Search) -> Result<Search> {
    let is_bag = |query: &Query| matches!(query.source, Source::Bag(_));
    if !search.queries.iter().any(is_bag) {
        return Ok(search);
    }
    let (dimension, listed) = (all.field().dimension, search.vectors.take());
    require(listed.as_ref().is_none_or(|matrix| matrix.dimension() == dimension), "wrong queries")?;
    let (mut bags, listed_rows) = (Bags::default(), listed.as_ref().map_or(0, Matrix::rows));
    offload(cost_of_copy(search.queries.iter().map(Query::bag_bytes).sum()), || {
        search.queries.iter_mut().try_for_each(|query| match &query.source {
            Source::Vector(index) => require(*index < listed_rows, "a query is malformed"),
            Source::Multi(vectors) => require(vectors.end <= listed_rows, "a query is malformed"),
            Source::Bag(_) if all.field().multi => require(false, "a query is malformed"),
            Source::Bag(bag) => {
                bags.push(bag);
                query.source = Source::Vector(listed_rows + bags.ends.len() - 1);
                Ok(())
            }
        })
    })?;
    let pooled = pool::run(all.clone(), bags, search.deadline).await?.values;
    let vectors = offload(cost_of_copy(4 * (pooled.len() + listed_rows * dimension as usize)), || {
        let mut values = listed.map_or_else(Vec::new, |matrix| matrix.to_f32());
        values.extend(pooled);
        Matrix::from_f32(dimension, values)
    });
    Ok(Search { vectors, ..search })
}

/// Queues the search on each device that has rows, with that device's part of each exclusion.
fn submit(all: &MultiDeviceView, search: &Search, start: Start) -> Result<Vec<Pending<Found>>> {
    let mut divided = HashMap::new();
    for rows in search.queries.iter().filter_map(|query| query.exclude.as_ref()) {
        divided.entry(rows.as_ptr()).or_insert_with(|| divide(all, rows));
    }
    let used = all.tables().enumerate().filter(|(_, part)| part.live_rows() > 0);
    used.map(|(at, part)| {
        let own = |query: &Query| {
            let exclude = query.exclude.as_ref().and_then(|rows| divided[&rows.as_ptr()][at].clone());
            Query { exclude, ..query.clone() }
        };
        let queries = search.queries.iter().map(own).collect();
        start(
            part,
            Search { vectors: search.vectors.clone(), queries, probing: search.probing.clone(), ..*search },
        )
    })
    .collect()
}

fn divide(all: &MultiDeviceView, rows: &[Row]) -> Vec<Option<Arc<[Row]>>> {
    let mut lists = vec![Vec::new(); all.tables().len()];
    for &row in rows {
        let (part, row) = all.locate(row);
        lists[part].push(row);
    }
    lists.into_iter().map(|rows| (!rows.is_empty()).then(|| rows.into())).collect()
}

fn merge(all: &MultiDeviceView, found: &[Found], search: &Search) -> Result<Found> {
    let hits_max = search.hits_max;
    let sign = if all.field().metric.is_distance() { -1.0 } else { 1.0 };
    let key = |hit: &Hit| all.ordinal(hit.label);
    let beats = |a: &Hit, b: &Hit| sign * a.score > sign * b.score || (a.score == b.score && key(a) < key(b));
    let (mut merged, mut lists) = (Found::default(), Vec::<&[Hit]>::new());
    for (query, &Query { k, .. }) in search.queries.iter().enumerate() {
        lists.clear();
        let answered = found.iter().try_for_each(|found| found.get(query).map(|hits| lists.push(hits)));
        let start = merged.hits.len();
        for _ in 0..answered.map_or(0, |()| k) {
            let open = lists.iter_mut().filter(|list| !list.is_empty());
            let best = open.reduce(|best, list| if beats(&list[0], &best[0]) { list } else { best });
            let Some(hit) = best.and_then(|list| list.split_off_first()) else { break };
            merged.hits.push(*hit);
        }
        if merged.hits.len() > hits_max {
            return Err(DeviceError::TooManyHits { hits_max });
        }
        merged.spans.push(answered.map(|()| start..merged.hits.len()));
    }
    found.iter().for_each(|found| merged.work += found.work);
    merged.unsure.extend(found.iter().flat_map(|found| &found.unsure));
    Ok(merged)
}
