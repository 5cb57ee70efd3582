//! A client's search or pool, from the queue to its reply.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_device::{Bags, DeviceError, Hit, Outcome, Result};

use super::{Class, Reply, RowRanges, RowSet, SearchRanges, SessionRequest, Ticket};
use crate::search::{Found, Pooled, Query, Search};
use crate::stats::Work;

pub(crate) struct Request {
    pub view: Arc<RowSet>,
    pub job: Job,
    /// For a search whose queries and results lie in a session's buffer. It shares no batch.
    pub session: Option<Box<SessionRequest>>,
    /// For a search that can run in a ranged batch.
    pub ranges: Option<SearchRanges>,
    /// Queries or bags handed to the device so far.
    pub started: Cell<usize>,
    pub arrived: Instant,
    /// How long it waited for its first batch, until that has been reported.
    pub queue_time: Cell<Duration>,
    pub class: Class,
    /// Whether no other request of its class was on the device when it arrived.
    pub is_alone_in_class: bool,
    /// Whether it is light, and found requests of another class there.
    pub met_others: bool,
    deadline: Option<Instant>,
    ticket: Cell<Ticket>,
}

pub(crate) enum Job {
    Search(Search, Answer<Found>),
    Pool(Bags, Answer<Pooled>),
}

/// A result being collected, until it is sent.
pub(crate) struct Answer<T>(RefCell<Option<(T, Reply<T>)>>);

impl<T: Default> Answer<T> {
    pub fn new(reply: Reply<T>) -> Self {
        Self(RefCell::new(Some((T::default(), reply))))
    }

    fn is_wanted(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|(_, reply)| !reply.is_canceled())
    }

    fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.borrow_mut().as_mut().map(|(value, _)| change(value))
    }

    fn send(&self, ending: Result<()>) {
        if let Some((value, reply)) = self.0.take() {
            let _ = reply.send(ending.map(|()| value));
        }
    }
}

impl Request {
    pub fn new(view: Arc<RowSet>, job: Job, ticket: Ticket, deadline: Option<Instant>) -> Self {
        Self {
            view,
            job,
            session: None,
            ranges: None,
            started: Cell::new(0),
            arrived: Instant::now(),
            queue_time: Cell::default(),
            class: ticket.class,
            is_alone_in_class: ticket.is_alone_in_class,
            met_others: ticket.met_others,
            deadline,
            ticket: Cell::new(ticket),
        }
    }

    pub fn len(&self) -> usize {
        match &self.job {
            Job::Search(search, _) => search.queries.len(),
            Job::Pool(bags, _) => bags.ends.len(),
        }
    }

    /// The cells that each query must read, if it may leave others unread.
    pub fn probes(&self) -> Option<&[u32]> {
        let Job::Search(Search { probing: Some(probing), .. }, _) = &self.job else { return None };
        Arc::ptr_eq(&self.view.searched_cells()?.centroids, &probing.centroids).then_some(&probing.probes)
    }

    /// The rows that query number `at` reads in a ranged batch.
    pub fn ranges_of(&self, at: usize) -> &RowRanges {
        &self.ranges.as_ref().expect("only a request with ranges joins a ranged batch").by_query[at]
    }

    /// Whether it reads so small a part of its table that it never shares a scan of the whole.
    pub fn is_of_tenants(&self) -> bool {
        self.ranges.as_ref().is_some_and(|ranges| !ranges.is_whole)
    }

    /// No query can find more than the view has.
    pub fn k(&self, query: &Query) -> u32 {
        query.k.min(self.view.live_rows())
    }

    /// Whether it is still worth running. One that has expired, or has nothing to run, is answered here.
    pub fn is_due(&self, now: Instant) -> bool {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.end(Err(DeviceError::DeadlineExceeded));
        } else if self.len() == 0 {
            self.end(Ok(()));
        }
        match &self.job {
            Job::Search(_, answer) => answer.is_wanted(),
            Job::Pool(_, answer) => answer.is_wanted(),
        }
    }

    /// Only the first ending is sent.
    pub fn end(&self, ending: Result<()>) {
        // A client that has its answer must find its place in the queue free.
        drop(self.ticket.take());
        match &self.job {
            Job::Search(_, answer) => answer.send(ending),
            Job::Pool(_, answer) => answer.send(ending),
        }
    }

    /// Takes the results of its next queries. `hits` has room for the `k` of each.
    pub fn add_found(&self, outcomes: &[Outcome], mut hits: &[Hit], work: Work) {
        let Job::Search(search, answer) = &self.job else { return };
        let ending = answer.update(|found| {
            let count = outcomes.iter().map(|outcome| outcome.count as usize).sum::<usize>();
            if found.hits.len() + count > search.hits_max {
                return Some(Err(DeviceError::TooManyHits { hits_max: search.hits_max }));
            }
            let mut start = found.hits.len();
            found.hits.reserve(count);
            // The device has just written these, so they are in no cache, and one long copy is far quicker than many.
            if count == hits.len() {
                found.hits.extend_from_slice(hits);
            } else {
                for (outcome, query) in outcomes.iter().zip(&search.queries[found.spans.len()..]) {
                    found.hits.extend_from_slice(&hits[..outcome.count as usize]);
                    hits = &hits[self.k(query) as usize..];
                }
            }
            found.spans.reserve(outcomes.len());
            for outcome in outcomes {
                let span = start..start + outcome.count as usize;
                start = span.end;
                found.unsure.extend((outcome.route == Outcome::UNSURE).then_some(found.spans.len()));
                found.spans.push(outcome.fault().map_or(Ok(span), Err));
            }
            found.work += Work { queue_time: self.queue_time.take(), ..work };
            (found.spans.len() == search.queries.len()).then_some(Ok(()))
        });
        if let Some(Some(ending)) = ending {
            self.end(ending);
        }
    }

    /// Takes the vectors of its next bags.
    pub fn add_pooled(&self, values: &[f32], device_time: Duration) {
        let Job::Pool(bags, answer) = &self.job else { return };
        let total = bags.ends.len() * self.view.field().dimension as usize;
        let held = answer.update(|pooled| {
            pooled.values.reserve_exact(total - pooled.values.len());
            pooled.values.extend_from_slice(values);
            pooled.device_time += device_time;
            pooled.values.len()
        });
        if held == Some(total) {
            self.end(Ok(()));
        }
    }
}
