//! How much work one batch may hold. It is little while light requests are waiting behind other work.

use std::time::{Duration, Instant};

use truenear_device::POOLED_BYTES_MAX;

use crate::queue::{Costs, Job, LIGHT_TESTS_MAX, READ_COST, Request};
use crate::search::Query;

/// Batches stay short for this long after a light request found other work on the device.
const SHARED_FOR: Duration = Duration::from_secs(5);

pub(super) struct Allowance {
    costs: Costs,
    shared_until: Option<Instant>,
    /// The cost of a batch that takes one slice, as the last ones suggest.
    slice_cost: u64,
}

/// What a batch that is being formed holds so far.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    costs: Costs,
    cost_max: u64,
    pub cost: u64,
    /// A multivector counts as its vectors.
    queries: usize,
    tests: usize,
}

impl Allowance {
    pub fn new(costs: Costs) -> Self {
        Self { costs, shared_until: None, slice_cost: 0 }
    }

    pub fn note_sharing(&mut self, now: Instant) {
        self.shared_until = Some(now + SHARED_FOR);
    }

    pub fn is_shared(&self, now: Instant) -> bool {
        self.shared_until.is_some_and(|until| now < until)
    }

    pub fn tally(&self, now: Instant) -> Tally {
        let cost_max = if self.is_shared(now) { self.slice_cost } else { u64::MAX };
        Tally { costs: self.costs, cost_max, cost: 0, queries: 0, tests: 0 }
    }

    /// It grows step by step and shrinks at once. A batch that was small and quick says nothing about large ones.
    pub fn learn(&mut self, cost: u64, took: Duration) {
        if took > self.costs.slice || cost >= self.slice_cost / 2 {
            self.slice_cost = (cost as f64 * self.costs.slice.div_duration_f64(took).min(2.0)) as u64;
        }
    }

    /// About what the request's next batch will cost.
    pub fn estimate(&self, request: &Request) -> u64 {
        const QUERIES_MAX: usize = 256;
        match &request.job {
            Job::Search(search, _) if request.is_of_tenants() => {
                ranged_cost(&self.costs, request, &search.queries[0], 0)
                    * request.len().min(QUERIES_MAX) as u64
            }
            Job::Search(search, _) => search.queries.first().map_or(0, |first| {
                query_cost(&self.costs, request, first, first.tests()) * request.len().min(QUERIES_MAX) as u64
            }),
            Job::Pool(bags, _) => row_cost(request) * bags.rows.len() as u64,
        }
    }
}

impl Tally {
    /// Counts a query in, if it fits or `must`. It makes `tests` comparisons for each row that no other query shares.
    pub fn add(&mut self, request: &Request, query: &Query, tests: usize, must: bool) -> bool {
        self.add_cost(request, query, (query_cost(&self.costs, request, query, tests), tests), must)
    }

    /// The same for query number `at` of a request, in a ranged batch.
    pub fn add_ranged(&mut self, request: &Request, at: usize, must: bool) -> bool {
        let Job::Search(search, _) = &request.job else { return false };
        let query = &search.queries[at];
        self.add_cost(request, query, (ranged_cost(&self.costs, request, query, at), query.tests()), must)
    }

    fn add_cost(
        &mut self,
        request: &Request,
        query: &Query,
        (cost, tests): (u64, usize),
        must: bool,
    ) -> bool {
        let cost = self.cost + cost;
        let next =
            Self { cost, queries: self.queries + query.vector_count(), tests: self.tests + tests, ..*self };
        // Fewer queries than these would take almost as long.
        let is_least = next.queries <= self.costs.light_queries_max
            && next.tests <= LIGHT_TESTS_MAX
            && query.rows_read() * request.view.field().dimension as usize <= 1 << 17;
        let fits = next.tests <= self.costs.batch_tests_max && (cost <= self.cost_max || is_least);
        let is_added = fits || must || self.queries == 0;
        if is_added {
            *self = next;
        }
        is_added
    }

    /// The rows that a pool may read.
    pub fn rows_max(&self, request: &Request) -> usize {
        const ROWS_MIN: u64 = 1024;
        (self.cost_max / row_cost(request)).max(ROWS_MIN) as usize
    }

    /// The size of the sums that a pool may give. The worker copies them, which the device's time does not show.
    pub fn pooled_bytes_max(&self) -> usize {
        if self.cost_max == u64::MAX { POOLED_BYTES_MAX } else { POOLED_BYTES_MAX / 16 }
    }

    pub fn add_rows(&mut self, request: &Request, rows: usize) {
        self.cost += row_cost(request) * rows as u64;
    }
}

fn row_cost(request: &Request) -> u64 {
    READ_COST * u64::from(request.view.field().dimension)
}

fn query_cost(costs: &Costs, request: &Request, query: &Query, tests: usize) -> u64 {
    let for_each_row =
        u64::from(request.view.field().dimension) * query.vector_count() as u64 + costs.test * tests as u64;
    for_each_row * u64::from(request.view.scanned_rows()) + row_cost(request) * query.rows_read() as u64
}

fn ranged_cost(costs: &Costs, request: &Request, query: &Query, at: usize) -> u64 {
    let for_each_row =
        costs.ranged * u64::from(request.view.field().dimension) + costs.test * query.tests() as u64;
    for_each_row * request.ranges_of(at).rows as u64 + row_cost(request) * query.rows_read() as u64
}

#[cfg(test)]
mod tests {
    use truenear_device::DeviceChoice;

    use super::*;

    #[test]
    fn the_allowance_settles_on_one_slice_and_ignores_small_quick_batches() {
        let mut allowance = Allowance::new(Costs::of(DeviceChoice::Cpu));
        let time = |cost| Duration::from_micros(500 + cost);
        for _ in 0..40 {
            let cost = allowance.slice_cost.max(4);
            allowance.learn(cost, time(cost));
            allowance.learn(1, time(1));
        }
        assert!((2900..=3000).contains(&time(allowance.slice_cost).as_micros()));
        allowance.learn(2500, Duration::from_millis(30));
        assert!((249..=250).contains(&allowance.slice_cost));
    }
}
