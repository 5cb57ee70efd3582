//! Decides what runs next. The request whose turn it is leads a batch, and whatever has queued for its table joins it.
//! If it reads only ranges of its own, any table's requests that do so join it instead.
//!
//! Turns are by fair queueing. A request's tag is the virtual time at which it would end if every class had an equal
//! share of the device, and the lowest tag goes first. So a light request passes bulk ones, and no caller gains by
//! sending more.

mod ranged;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hashbrown::{HashMap, HashSet};
use truenear_device::{BATCH_QUERIES_MAX, Bags, BatchSize, RangedSize};

use super::allowance::{Allowance, Tally};
use super::batch::{MaskKey, empty_size};
use crate::queue::{Class, Costs, Job, Request};
use crate::search::{Query, Search};

/// Rows that one pool reads, unless a single bag has more.
const POOL_ROWS_MAX: usize = 1 << 19;

/// A virtual time, and a number that keeps equal ones in order.
type Tag = (u128, u64);
type TableQueue = BTreeMap<Tag, Rc<Request>>;

/// Some of a request's queries or bags.
pub(super) struct Part {
    pub request: Rc<Request>,
    pub items: Range<usize>,
    pub cost: u64,
    pub is_ranged: bool,
}

impl Part {
    /// The vectors of its queries.
    pub fn vector_count(&self) -> u64 {
        let Job::Search(search, _) = &self.request.job else { return 0 };
        search.queries[self.items.clone()].iter().map(|query| query.vector_count() as u64).sum()
    }
}

pub(super) struct Schedule {
    /// By table. A queued request keeps its table, and so its address, alive. Tenants' searches wait under the next address.
    queues: HashMap<usize, TableQueue>,
    /// Each tag with its table. One whose request has joined another's batch is passed over when it comes up.
    turns: BinaryHeap<Reverse<(Tag, usize)>>,
    /// The tag of the request that led the last batch, and the latest tag of each class.
    clock: u128,
    class_ends: HashMap<Class, u128>,
    tags_given: u64,
    pub allowance: Allowance,
}

impl Schedule {
    pub fn new(costs: Costs) -> Self {
        let (queues, turns, clock, class_ends, tags_given) = Default::default();
        Self { queues, turns, clock, class_ends, tags_given, allowance: Allowance::new(costs) }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn clear(&mut self) {
        self.queues.clear();
        self.turns.clear();
        self.class_ends.clear();
    }

    pub fn push(&mut self, request: Request) {
        if request.met_others {
            self.allowance.note_sharing(request.arrived);
        }
        let cost = self.allowance.estimate(&request);
        self.enqueue(Rc::new(request), cost);
    }

    fn enqueue(&mut self, request: Rc<Request>, cost: u64) {
        let end = self.class_ends.entry(request.class).or_default();
        *end = self.clock.max(*end) + u128::from(cost);
        self.tags_given += 1;
        let (tag, table) = (
            (*end, self.tags_given),
            Arc::as_ptr(&request.view.table).addr() + usize::from(request.is_of_tenants()),
        );
        self.turns.push(Reverse((tag, table)));
        self.queues.entry(table).or_default().insert(tag, request);
    }

    /// The request whose turn it is.
    fn leader(&mut self) -> Option<(Tag, usize, &Request)> {
        loop {
            let &Reverse((tag, table)) = self.turns.peek()?;
            if self.queues.get(&table).is_some_and(|queue| queue.contains_key(&tag)) {
                return Some((tag, table, &self.queues[&table][&tag]));
            }
            self.turns.pop();
        }
    }

    /// Whether the next request has this many queries yet to start, with this many bytes of vectors.
    pub fn next_is_at_least(&mut self, queries: usize, vector_bytes: usize) -> bool {
        self.leader().is_some_and(|(_, _, next)| {
            let left = next.len() - next.started.get();
            next.session.is_none()
                && left >= queries
                && left * 4 * next.view.field().dimension as usize >= vector_bytes
        })
    }

    /// One part of a pool, or parts of searches that can share a scan. It never waits for more to come.
    ///
    /// While the device is shared, bulk work does not queue behind a job that `is_running`, so that a light request
    /// waits for one batch at most.
    pub fn next(
        &mut self,
        is_running: bool,
        fits: impl Fn(&BatchSize) -> bool,
        fits_ranged: impl Fn(&RangedSize) -> bool,
    ) -> Option<Vec<Part>> {
        let now = Instant::now();
        let holds_bulk_back = is_running && self.allowance.is_shared(now);
        loop {
            let (tag @ (time, _), table, leader) =
                self.leader().filter(|it| !(holds_bulk_back && it.2.class.is_bulk))?;
            // A small table that is searched alone has nothing to gain from a ranged batch.
            let parts = if (leader.is_of_tenants() || self.queues.len() > 1) && self.is_ranged(tag, table) {
                self.take_ranged(now, &fits_ranged)
            } else {
                let queue = self.queues.get_mut(&table)?;
                let parts = take_parts(queue, self.allowance.tally(now), now, &fits);
                if queue.is_empty() {
                    self.queues.remove(&table);
                }
                parts
            };
            self.clock = self.clock.max(time);
            // A request that is cut short waits for its class's next turn.
            for part in parts.iter().filter(|part| part.items.end < part.request.len()) {
                self.enqueue(part.request.clone(), part.cost);
            }
            if self.is_empty() {
                self.clear();
            } else if self.class_ends.len() > 2 * self.turns.len() {
                self.class_ends.retain(|_, end| *end > self.clock);
            }
            if !parts.is_empty() {
                return Some(parts);
            }
        }
    }
}

/// Takes the first request of a table's queue, and those that can share its batch. Bulk ones do not join a light one.
fn take_parts(
    queue: &mut TableQueue,
    mut tally: Tally,
    now: Instant,
    fits: &impl Fn(&BatchSize) -> bool,
) -> Vec<Part> {
    let (mut parts, mut passed_over) = (Vec::<Part>::new(), Vec::new());
    let mut forming = None;
    while let Some((tag, request)) = queue.pop_first() {
        if !request.is_due(now) {
            // The next request of this table may not be the next of all.
            if parts.is_empty() { break } else { continue }
        }
        let (start, cost_before) = (request.started.get(), tally.cost);
        let (count, closes) = match (&request.job, parts.first()) {
            (Job::Pool(bags, _), None) => (bags_that_fit(&request, bags, &mut tally), true),
            (Job::Search(..), Some(_)) if request.session.is_some() => (0, false),
            (_, Some(first)) if request.class.is_bulk && !first.request.class.is_bulk => (0, false),
            (Job::Search(search, _), first)
                if first.is_none_or(|f| {
                    f.request.view.layout == request.view.layout
                        && f.request.probes().is_some() == request.probes().is_some()
                }) =>
            {
                let forming = forming.get_or_insert_with(|| FormingBatch::new(&request));
                let count = queries_that_fit(&request, search, forming, &mut tally, fits);
                (count, start + count < request.len() || request.session.is_some())
            }
            _ => (0, false),
        };
        request.started.set(start + count);
        if count == 0 {
            passed_over.push((tag, request));
        } else {
            parts.push(Part {
                request,
                items: start..start + count,
                cost: tally.cost - cost_before,
                is_ranged: false,
            });
        }
        if closes {
            break;
        }
    }
    queue.extend(passed_over);
    parts
}

fn bags_that_fit(request: &Request, bags: &Bags, tally: &mut Tally) -> usize {
    let start = request.started.get();
    let rows_end = bags.span(start..start).start + POOL_ROWS_MAX.min(tally.rows_max(request));
    let by_rows = bags.ends[start..].partition_point(|&end| end as usize <= rows_end);
    let count = by_rows.clamp(1, tally.pooled_bytes_max() / (4 * request.view.field().dimension as usize));
    tally.add_rows(request, bags.span(start..start + count).len());
    count
}

fn queries_that_fit(
    request: &Request,
    search: &Search,
    forming: &mut FormingBatch,
    tally: &mut Tally,
    fits: &impl Fn(&BatchSize) -> bool,
) -> usize {
    let FormingBatch { size, masks } = forming;
    let (tiles, points) = (size.tiles.max(request.view.tiles()), size.points.max(request.view.point_count()));
    let (start, mut previous) = (BatchSize { tiles, points, ..*size }, None);
    let waiting = &search.queries[request.started.get()..];
    let waiting = &waiting[..waiting.len().min(BATCH_QUERIES_MAX - size.queries)];
    // The places of the queries that bring a new mask.
    let mut masking = Vec::new();
    // Many callers with one light request each are not bulk work, so they all share a scan.
    let (must, cost_before) = (request.is_alone_in_class && !request.class.is_bulk, tally.cost);
    let is_allowed = |&(at, query): &(usize, &Query)| {
        let key = MaskKey::of(&request.view, query);
        let is_new = previous.replace(key) != Some(key) && masks.insert(key);
        masking.extend(is_new.then_some(at));
        tally.add(request, query, if is_new { query.tests() } else { 0 }, must)
    };
    let waiting = &waiting[..waiting.iter().enumerate().take_while(is_allowed).count()];
    let load_with = |count: usize| {
        let mut grown = BatchSize { queries: start.queries + count, ..start };
        for query in &waiting[..count] {
            let k = request.k(query);
            (grown.k_max, grown.hits) = (grown.k_max.max(k), grown.hits + k as usize);
            grown.vectors += query.vector_count();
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
        tally.cost = cost_before + (tally.cost - cost_before) / waiting.len().max(1) as u64 * count as u64;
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
