//! Forms a batch of the queries that bring their own ranges, from any tables and in the order of their turns.

use std::cmp::Reverse;
use std::time::Instant;

use truenear_device::{BATCH_QUERIES_MAX, RangedSize, code_bytes};

use super::{Part, Schedule, Tag};
use crate::queue::{Job, Request};

/// With more requests waiting for one small table, a scan that they all share is quicker.
const SMALL_REQUESTS_MAX: usize = 16;
/// A batch closes once it has passed over this many requests that cannot join it.
const PASSED_OVER_MAX: usize = 256;

impl Schedule {
    /// Whether a waiting request would join a ranged batch.
    pub(super) fn is_ranged(&self, tag: Tag, table: usize) -> bool {
        let queue = &self.queues[&table];
        queue[&tag].ranges.as_ref().is_some_and(|it| !it.is_whole || queue.len() <= SMALL_REQUESTS_MAX)
    }

    /// Takes the leader, and the requests that can share its batch. Bulk ones do not join a light one.
    pub(super) fn take_ranged(&mut self, now: Instant, fits: &impl Fn(&RangedSize) -> bool) -> Vec<Part> {
        let (mut parts, mut passed_over) = (Vec::<Part>::new(), Vec::new());
        let (mut size, mut tally) = (RangedSize::default(), self.allowance.tally(now));
        while let Some((tag, table, request)) = self.leader().filter(|_| passed_over.len() < PASSED_OVER_MAX)
        {
            let is_held = request.class.is_bulk && parts.first().is_some_and(|it| !it.request.class.is_bulk);
            if is_held || !self.is_ranged(tag, table) {
                passed_over.push(Reverse((tag, table)));
                self.turns.pop();
                continue;
            }
            let request = self.queues[&table][&tag].clone();
            let (start, cost_before, is_due) = (request.started.get(), tally.cost, request.is_due(now));
            // Many callers with one light request each are not bulk work, so they all share a batch.
            let must = request.is_alone_in_class && !request.class.is_bulk;
            let takes = |&at: &usize| {
                let grown = request.ranged_size(size, at);
                let is_taken = (size.queries == 0 || (grown.queries <= BATCH_QUERIES_MAX && fits(&grown)))
                    && tally.add_ranged(&request, at, must);
                size = if is_taken { grown } else { size };
                is_taken
            };
            let count = if is_due { (start..request.len()).take_while(takes).count() } else { 0 };
            if is_due && count == 0 {
                break;
            }
            self.remove(tag, table);
            if !is_due {
                // With the leader gone, the next turn may be that of a request which is not ranged.
                if parts.is_empty() { break } else { continue }
            }
            request.started.set(start + count);
            let is_cut_short = start + count < request.len();
            parts.push(Part {
                request,
                items: start..start + count,
                cost: tally.cost - cost_before,
                is_ranged: true,
            });
            if is_cut_short {
                break;
            }
        }
        self.turns.extend(passed_over);
        parts
    }

    fn remove(&mut self, tag: Tag, table: usize) {
        let queue = self.queues.get_mut(&table).expect("the request is waiting");
        queue.remove(&tag);
        if queue.is_empty() {
            self.queues.remove(&table);
        }
    }
}

impl Request {
    /// `size`, with query number `at` added.
    pub(in crate::worker) fn ranged_size(&self, size: RangedSize, at: usize) -> RangedSize {
        let Job::Search(search, _) = &self.job else { return size };
        let (query, own) = (&search.queries[at], self.ranges_of(at));
        let width = code_bytes(&self.view.field());
        RangedSize {
            queries: size.queries + 1,
            hits: size.hits + self.k(query) as usize,
            query_bytes: size.query_bytes + width,
            rows: size.rows + own.rows,
            code_bytes: size.code_bytes + own.rows * width,
            list_bytes: size.list_bytes + size_of_val(&own.ranges[..]) + query.bag_bytes(),
        }
    }
}
