//! An immutable version of a table, which any thread may search.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use truenear_core::limits::RANK_MAX;
use truenear_core::{Storage, cost_of_ids, offload};
use truenear_device::{Bags, Result, Row, require};

use super::Table;
use crate::device::Device;
use crate::queue::{Answer, Class, Command, Job, Lengths, Pending, Request, RowSet, Segment, Ticket};
use crate::search::{Found, Pooled, Query, Search, Source};

/// It keeps its rows in device memory for as long as it lives.
#[derive(Debug, Clone)]
pub struct TableView {
    pub(crate) rows: Arc<RowSet>,
    /// The device that was chosen for these rows, even if the CPU holds them for it.
    pub(crate) device: Device,
}

impl Deref for TableView {
    type Target = RowSet;

    #[inline]
    fn deref(&self) -> &RowSet {
        &self.rows
    }
}

impl TableView {
    /// The device that scans these rows: for an overflow, the CPU.
    pub(crate) fn scanner(&self) -> Device {
        let placement = self.device.placement.clone().filter(|_| !self.table.is_overflow);
        Device { queue: self.table.queue.clone(), placement }
    }

    /// Queues a search, or refuses it at once if the queue is full.
    pub fn search(&self, search: Search) -> Result<Pending<Found>> {
        let Search { vectors, queries, deadline, .. } = &search;
        let shaped = (self.field().dimension, Storage::F32);
        require(vectors.as_ref().is_none_or(|v| (v.dimension(), v.storage()) == shaped), "wrong queries")?;
        let vector_count = vectors.as_ref().map_or(0, |vectors| vectors.rows());
        require(queries.iter().all(|query| self.can_run(query, vector_count)), "a query is malformed")?;
        let mut bytes =
            vectors.as_ref().map_or(0, |vectors| vectors.bytes().len()) + size_of_val(&queries[..]);
        let mut counted = None;
        for query in queries {
            let list = query.exclude.as_ref().map(|rows| rows.as_ptr());
            bytes += query.bag_bytes() + if list == counted { 0 } else { query.exclude_bytes() };
            counted = list;
        }
        let admission = &self.table.queue.admission;
        let ticket = admission.admit(Class::of_search(queries, &admission.costs), queries.len(), bytes)?;
        self.table.usage.touch();
        self.consider_axes();
        // Finding a tenant's rows takes about as long as looking up some ids.
        let cost = self.tenants.as_ref().map_or(0, |_| cost_of_ids(16 * queries.len()));
        let (ranges, deadline) = (offload(cost, || self.ranges_for(&search)), *deadline);
        let run = |reply| {
            let mut request =
                Request::new(self.rows.clone(), Job::Search(search, Answer::new(reply)), ticket, deadline);
            request.ranges = ranges;
            Command::Run(request)
        };
        Ok(self.table.queue.ask(run).spinning())
    }

    /// Queues a pooled lookup, or refuses it at once if the queue is full.
    pub fn pool(&self, bags: Bags, deadline: Option<Instant>) -> Result<Pending<Pooled>> {
        require(bags.is_well_formed() && self.holds(&bags.rows), "bags are malformed")?;
        let bytes = 8 * bags.rows.len() + 4 * bags.ends.len() * self.field().dimension as usize;
        let ticket =
            self.table.queue.admission.admit(Class::of_pool(bags.rows.len()), bags.ends.len(), bytes)?;
        self.table.usage.touch();
        Ok(self.submit(ticket, deadline, |answer| Job::Pool(bags, answer)).spinning())
    }

    /// Reads rows back bit for bit, with f16 widened.
    pub fn gather(&self, rows: Vec<Row>, deadline: Option<Instant>) -> Result<Pending<Pooled>> {
        self.pool(Bags::singles(rows), deadline)
    }

    /// A pooled lookup for the crate's own use, which a full queue does not refuse. Blocks.
    pub(crate) fn pool_now(&self, bags: Bags) -> Result<Vec<f32>> {
        Ok(self.submit(Ticket::default(), None, |answer| Job::Pool(bags, answer)).wait()?.values)
    }

    /// Queues a search for the crate's own use, which a full queue does not refuse.
    pub(crate) fn search_now(&self, search: Search) -> Pending<Found> {
        self.submit(Ticket::default(), None, |answer| Job::Search(search, answer))
    }

    pub(crate) fn submit<T: Default>(
        &self,
        ticket: Ticket,
        deadline: Option<Instant>,
        job: impl FnOnce(Answer<T>) -> Job,
    ) -> Pending<T> {
        self.table.queue.ask(|reply| {
            Command::Run(Request::new(self.rows.clone(), job(Answer::new(reply)), ticket, deadline))
        })
    }

    /// A view of new plain copies of some of its rows, in one segment, from row 0 on. Blocks.
    pub(crate) fn plain_copy(&self, rows: &[Row]) -> Result<Self> {
        let mut segment = Segment::new(self.allocate_rows(rows.len(), false)?);
        self.gather_rows(&segment.memory, rows.iter().copied(), &mut None)?;
        segment.extend(1, &Lengths::Ones(rows.len()));
        Ok(self.of_segment(segment))
    }

    /// A view of a new segment of its table, with no row live.
    pub(super) fn of_segment(&self, segment: Segment) -> Self {
        Table { segments: vec![segment], ..Table::of(&self.device, self.table.clone()) }.view()
    }

    fn can_run(&self, query: &Query, vector_count: usize) -> bool {
        let has_source = match &query.source {
            Source::Vector(index) => *index < vector_count,
            Source::Multi(vectors) => {
                self.field().multi
                    && vectors.end <= vector_count
                    && (1..=self.field().vectors_max()).contains(&vectors.len())
            }
            Source::Bag(bag) => {
                !self.field().multi
                    && self.holds(&bag.rows)
                    && bag.weights.as_ref().is_none_or(|weights| weights.len() == bag.rows.len())
            }
        };
        has_source && query.k <= RANK_MAX + 1 && !query.threshold.is_some_and(f32::is_nan)
    }
}
