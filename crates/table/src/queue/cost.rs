//! What a search or a pool costs a device, counted in multiplications of a code's components.

use std::time::Duration;

use truenear_core::Predicate;
use truenear_core::work::{Caller, Work};
use truenear_device::DeviceChoice;

use crate::search::{Query, Source};

/// Reading a component of a stored vector, from anywhere in memory, costs this many multiplications.
pub(crate) const READ_COST: u64 = 64;
/// A request that reads more stored vectors than this, as hits or in bags, is bulk.
const LIGHT_ROWS_MAX: usize = 8192;
/// The same for the comparisons that its filters make for each row.
pub(crate) const LIGHT_TESTS_MAX: usize = 32;

/// Rough figures for one kind of device. Batches are sized by their measured time, so only the ratios matter.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Costs {
    /// This many queries take little longer than one, which has to read the same codes.
    pub light_queries_max: usize,
    /// The cost of one comparison in a filter.
    pub test: u64,
    /// The cost of a multiplication in a ranged batch, whose queries share no reading.
    pub ranged: u64,
    /// The comparisons for each row that the filters of one batch may make.
    pub batch_tests_max: usize,
    /// The comparisons that one filter may make over all rows. It takes a few milliseconds.
    pub filter_tests_max: usize,
    /// How long a batch should take while light requests share the device with others.
    pub slice: Duration,
}

/// Requests whose turns are counted together. A caller's light requests pass its own bulk ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub caller: Caller,
    pub is_bulk: bool,
}

impl Default for Class {
    /// The table's own background work.
    fn default() -> Self {
        Self { caller: Caller::ANONYMOUS, is_bulk: true }
    }
}

impl Class {
    pub fn of_pool(rows: usize) -> Self {
        Self::current(rows > LIGHT_ROWS_MAX)
    }

    pub fn of_search(queries: &[Query], costs: &Costs) -> Self {
        let tests = |run: &[Query]| run[0].tests();
        let same_filter = |a: &Query, b: &Query| a.filter_address() == b.filter_address();
        Self::current(
            queries.iter().map(Query::vector_count).sum::<usize>() > costs.light_queries_max
                || queries.iter().map(Query::rows_read).sum::<usize>() > LIGHT_ROWS_MAX
                || queries.chunk_by(same_filter).map(tests).sum::<usize>() > LIGHT_TESTS_MAX,
        )
    }

    fn current(is_bulk: bool) -> Self {
        Self { caller: Work::current().flow().caller, is_bulk }
    }
}

impl Costs {
    pub fn of(device: DeviceChoice) -> Self {
        match device {
            DeviceChoice::Cpu => Self {
                light_queries_max: 4,
                test: 64,
                ranged: 4,
                batch_tests_max: 1024,
                filter_tests_max: 1 << 22,
                slice: Duration::from_millis(3),
            },
            _ => Self {
                light_queries_max: 64,
                test: 1024,
                ranged: 64,
                batch_tests_max: 4096,
                filter_tests_max: 1 << 31,
                slice: Duration::from_micros(250),
            },
        }
    }

    /// Whether one query with this filter would hold the device for long, on this many rows.
    pub fn is_too_costly(&self, filter: &Predicate, rows: usize) -> bool {
        let tests = filter.cost();
        tests > LIGHT_TESTS_MAX && tests * rows > self.filter_tests_max
    }
}

impl Query {
    /// The comparisons that its filter makes for each row.
    pub(crate) fn tests(&self) -> usize {
        self.filter.as_deref().map_or(0, Predicate::cost)
    }

    pub(crate) fn filter_address(&self) -> usize {
        self.filter.as_ref().map_or(0, |filter| std::sync::Arc::as_ptr(filter).addr())
    }

    /// The stored vectors that it reads at the least.
    pub(crate) fn rows_read(&self) -> usize {
        self.k as usize * self.vector_count()
            + if let Source::Bag(bag) = &self.source { bag.rows.len() } else { 0 }
    }
}
