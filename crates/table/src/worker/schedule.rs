//! Decides what runs next. Tables take turns, and whatever has queued for one forms its next batch.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hashbrown::{HashMap, HashSet};
use truenear_device::{BATCH_QUERIES_MAX, Bags, BatchSize, POOLED_BYTES_MAX};

use super::batch::{MaskKey, empty_size};
use crate::queue::{Job, Request};
use crate::search::Search;

/// Rows that one pool reads, unless a single bag has more.
const POOL_ROWS_MAX: usize = 1 << 19;

/// Some of a request's queries or bags.
pub(super) struct Part {
    pub request: Rc<Request>,
    pub items: Range<usize>,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// By table. A queued request keeps its table, and so its address, alive.
    queues: HashMap<usize, VecDeque<Rc<Request>>>,
    turns: VecDeque<usize>,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn push(&mut self, request: Request) {
        let table = Arc::as_ptr(&request.view.table).addr();
        let queue = self.queues.entry(table).or_insert_with(|| {
            self.turns.push_back(table);
            VecDeque::new()
        });
        queue.push_back(Rc::new(request));
    }

    /// Whether the next request has this many queries yet to start, with this many bytes of vectors.
    pub fn next_is_at_least(&self, queries: usize, vector_bytes: usize) -> bool {
        self.turns.front().and_then(|table| self.queues[table].front()).is_some_and(|next| {
            let left = next.len() - next.started.get();
            next.session.is_none()
                && left >= queries
                && left * 4 * next.view.field().dimension as usize >= vector_bytes
        })
    }

    /// One part of a pool, or parts of searches that can share a scan. It never waits for more to come.
    pub fn next(&mut self, fits: impl Fn(&BatchSize) -> bool) -> Option<Vec<Part>> {
        let now = Instant::now();
        loop {
            let table = self.turns.pop_front()?;
            let mut queue = self.queues.remove(&table)?;
            let parts = take_parts(&mut queue, now, &fits);
            if !queue.is_empty() {
                self.queues.insert(table, queue);
                self.turns.push_back(table);
            }
            if !parts.is_empty() {
                return Some(parts);
            }
        }
    }
}

/// A request that is cut short goes to the back, so that a giant one cannot starve the rest.
fn take_parts(
    queue: &mut VecDeque<Rc<Request>>,
    now: Instant,
    fits: &impl Fn(&BatchSize) -> bool,
) -> Vec<Part> {
    let (mut parts, mut passed_over) = (Vec::<Part>::new(), Vec::new());
    let mut forming = None;
    while let Some(request) = queue.pop_front() {
        if !request.is_due(now) {
            continue;
        }
        let start = request.started.get();
        let (count, closes) = match (&request.job, parts.first()) {
            (Job::Pool(bags, _), None) => (bags_that_fit(&request, bags), true),
            (Job::Search(..), Some(_)) if request.session.is_some() => (0, false),
            (Job::Search(search, _), first)
                if first.is_none_or(|f| {
                    f.request.view.layout == request.view.layout
                        && f.request.probes().is_some() == request.probes().is_some()
                }) =>
            {
                let forming = forming.get_or_insert_with(|| FormingBatch::new(&request));
                let count = queries_that_fit(&request, search, forming, fits);
                (count, start + count < request.len() || request.session.is_some())
            }
            _ => (0, false),
        };
        request.started.set(start + count);
        if count == 0 {
            passed_over.push(request);
        } else {
            if start + count < request.len() {
                queue.push_back(request.clone());
            }
            parts.push(Part { request, items: start..start + count });
        }
        if closes {
            break;
        }
    }
    passed_over.into_iter().rev().for_each(|request| queue.push_front(request));
    parts
}

fn bags_that_fit(request: &Request, bags: &Bags) -> usize {
    let start = request.started.get();
    let rows_end = bags.span(start..start).start + POOL_ROWS_MAX;
    let by_rows = bags.ends[start..].partition_point(|&end| end as usize <= rows_end);
    by_rows.clamp(1, POOLED_BYTES_MAX / (4 * request.view.field().dimension as usize))
}

fn queries_that_fit(
    request: &Request,
    search: &Search,
    forming: &mut FormingBatch,
    fits: &impl Fn(&BatchSize) -> bool,
) -> usize {
    let FormingBatch { size, masks } = forming;
    let (start, mut previous) = (BatchSize { tiles: size.tiles.max(request.view.tiles()), ..*size }, None);
    let waiting = &search.queries[request.started.get()..];
    let waiting = &waiting[..waiting.len().min(BATCH_QUERIES_MAX - size.queries)];
    // The places of the queries that bring a new mask.
    let mut masking = Vec::new();
    for (at, query) in waiting.iter().enumerate() {
        let key = MaskKey::of(&request.view, query);
        if previous.replace(key) != Some(key) && masks.insert(key) {
            masking.push(at);
        }
    }
    let load_with = |count: usize| {
        let mut grown = BatchSize { queries: start.queries + count, ..start };
        for query in &waiting[..count] {
            let k = request.k(query);
            (grown.k_max, grown.hits) = (grown.k_max.max(k), grown.hits + k as usize);
            grown.list_bytes += query.bag_bytes();
        }
        for &at in masking.iter().take_while(|&&at| at < count) {
            grown.masks += 1;
            grown.list_bytes += waiting[at].exclude_bytes();
        }
        grown
    };
    let (mut count, mut grown) = (waiting.len(), load_with(waiting.len()));
    if !fits(&grown) {
        let counts: Vec<usize> = (1..=count).collect();
        count = counts.partition_point(|&count| start.queries + count == 1 || fits(&load_with(count)));
        grown = load_with(count);
    }
    if count > 0 {
        *size = grown;
    }
    count
}

/// A batch so far.
struct FormingBatch {
    size: BatchSize,
    masks: HashSet<MaskKey>,
}

impl FormingBatch {
    fn new(first: &Request) -> Self {
        Self { size: empty_size(first), masks: HashSet::new() }
    }
}
