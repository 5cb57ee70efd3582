//! Pages of points in id order.

use std::sync::Arc;

use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{Cursor, Detail, Label, Page, PointId, Predicate, Scroll, cost_of_ids, work};

use super::fetch::{Wanted, fetch, point_bytes};
use crate::error::check_deadline;
use crate::ids::ScopedIds;
use crate::view::View;
use crate::{Collection, Deadline, Result};

/// A filtered page looks at this many ids for each that it needs, and then scans the whole collection.
const LOOK_AHEAD: usize = 32;
/// The most ids read while the id table is held.
const LOOK_AHEAD_MAX: usize = 1 << 18;
/// Ids that one thread compares at a time.
const COMPARED_LEN: usize = 1 << 15;

impl Collection {
    /// Each page is consistent in itself. A point that exists throughout a scroll comes exactly once.
    pub async fn scroll(&self, scroll: Scroll, deadline: Deadline) -> Result<Page> {
        check_deadline(deadline)?;
        scroll.check()?;
        let Scroll { filter, limit, cursor, detail } = scroll;
        // A scope is applied along with a filter, so a tenant always has one.
        let filter = filter.or_else(|| self.scope().map(|_| Arc::default()));
        let first = cursor.map_or(PointId::Int(0), |cursor| cursor.0);
        // One more than the page holds gives the next cursor.
        let needed = limit as usize + 1;
        let ahead = if filter.is_some() { look_ahead(needed) } else { needed };
        let from = first.clone();
        let next_labels = move |ids: ScopedIds| ids.candidates_from(&from).take(ahead).collect::<Vec<_>>();

        let (view, labels) = match filter {
            None => {
                self.with_ids(cost_of_ids(ahead), move |_, view, ids| Ok((view, next_labels(ids)))).await?
            }
            Some(filter) => {
                let (view, predicate, next) =
                    self.pin_filtered(filter, deadline, cost_of_ids(ahead), next_labels).await?;
                let is_all = next.len() < ahead;
                work::run(move || {
                    first_passing(&view, &predicate, (&next, is_all), &first, needed).map(|it| (view, it))
                })
                .await?
            }
        };
        page(&view, labels, limit as usize, detail, deadline).await
    }
}

/// The number of ids to look at, for `count` that pass a filter.
pub fn look_ahead(count: usize) -> usize {
    count.saturating_mul(LOOK_AHEAD).min(LOOK_AHEAD_MAX)
}

/// The `count` points with the lowest ids from `first` on, among all that pass. `next` has the labels of the ids from
/// there on, or unless `is_all`, of the first few. Only if too few of those pass is every point looked at.
pub fn first_passing(
    view: &View,
    predicate: &Predicate,
    (next, is_all): (&[Label], bool),
    first: &PointId,
    count: usize,
) -> Result<Vec<Label>> {
    let labels: Vec<_> = next.iter().copied().filter(|&label| predicate.passes(label)).take(count).collect();
    if is_all || labels.len() == count {
        return Ok(labels);
    }
    let first = match first {
        PointId::Int(id) => (None, *id),
        PointId::Text(id) => (Some(&**id), 0),
    };
    let lowest = |mut labels: Vec<Label>| {
        if labels.len() > count {
            labels.select_nth_unstable_by_key(count, |&label| view.id_order(label));
            labels.truncate(count);
        }
        labels
    };
    let reached = |labels: &[Label]| -> Result<_> {
        Ok(lowest(labels.iter().copied().filter(|&label| view.id_order(label) >= first).collect()))
    };
    let mut labels =
        lowest(work::map(view.labels_passing(predicate)?.0.chunks(COMPARED_LEN), reached)?.concat());
    labels.sort_unstable_by_key(|&label| view.id_order(label));
    Ok(labels)
}

async fn page(
    view: &Arc<View>,
    mut labels: Vec<Label>,
    limit: usize,
    detail: Detail,
    deadline: Deadline,
) -> Result<Page> {
    let mut bytes = 0;
    let fits = |&&label: &&Label| {
        bytes += point_bytes(view, label, detail);
        bytes <= REPLY_BYTES_MAX
    };
    let held = labels.iter().take(limit).take_while(fits).count();
    let cursor = labels.get(held).map(|&label| Cursor(view.id(label)));
    labels.truncate(held);
    Ok(Page { points: fetch(view, Wanted::all(labels, detail), deadline).await?, cursor })
}
