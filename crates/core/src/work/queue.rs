//! Decides which work has the cores. It is told the time, and starts no thread.
//!
//! The flow that has had the least time goes next. Within a flow, the work that has had the least goes next, and of
//! about equal ones the oldest. So short requests pass long ones, and long ones end one after another.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::{Caller, Flow};

/// A turn that lasts this long is probably blocked, so its core goes to another flow.
pub const LEASE: Duration = Duration::from_millis(4);
/// After this long its core may go to its own flow too, since it may be waiting for work of that flow.
const FLOW_LEASE: Duration = Duration::from_secs(1);
/// Work of one flow that may have a thread, beyond two for each core.
const STARTED_EXTRA: usize = 16;
/// For each core, the work that may wait for a thread while its flow has all that it may.
const WAITING_PER_CORE: usize = 128;

/// Where work waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    /// It has no thread yet, and may be refused.
    New,
    /// It has a thread, and has not begun.
    Offloaded,
    /// It has given way, and may hold a lock that running work waits for.
    Paused,
}

/// The order within a flow: a level that rises with each fourfold use of time, and then a ticket's number.
type Rank = (u32, u64);

/// One piece of work, from [`Queue::join`] to [`Queue::leave`].
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    flow: Flow,
    rank: Rank,
}

/// What the governor is doing now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Load {
    pub cores: usize,
    pub running: usize,
    pub waiting: usize,
    /// Since the process started.
    pub refused: u64,
}

struct FlowState<W> {
    /// Its virtual time.
    served: Duration,
    tickets: usize,
    lines: [BTreeMap<Rank, W>; 3],
}

struct Running {
    ticket: Ticket,
    since: Instant,
}

/// `W` wakes a waiter. One that is dropped here has been refused.
pub struct Queue<W> {
    pub load: Load,
    flows: HashMap<Flow, FlowState<W>>,
    flow_counts: HashMap<Caller, u32>,
    running: Vec<Running>,
    /// The virtual time at which a new flow starts.
    clock: Duration,
    tickets_given: u64,
}

impl<W> Queue<W> {
    pub fn new(cores: usize) -> Self {
        let (flows, flow_counts, running, clock, tickets_given) = Default::default();
        let load = Load { cores, running: 0, waiting: 0, refused: 0 };
        Self { load, flows, flow_counts, running, clock, tickets_given }
    }

    pub fn join(&mut self, flow: Flow) -> Ticket {
        let state = self.flows.entry(flow).or_insert_with(|| {
            *self.flow_counts.entry(flow.caller).or_default() += 1;
            FlowState { served: self.clock, tickets: 0, lines: Default::default() }
        });
        state.tickets += 1;
        self.tickets_given += 1;
        Ticket { flow, rank: (0, self.tickets_given) }
    }

    /// Starts a turn only if nobody else wants the core.
    pub fn start_if_spare(&mut self, ticket: Ticket, now: Instant) -> bool {
        let is_spare = self.load.waiting == 0 && self.has_room(None, LEASE, now);
        if is_spare {
            self.start(ticket, now);
        }
        is_spare
    }

    /// Asks for a turn, for work that has had `used` so far.
    pub fn wait(&mut self, ticket: &mut Ticket, line: Line, used: Duration, waker: W) {
        ticket.rank.0 = used.as_millis().checked_ilog2().map_or(0, |bits| bits.div_ceil(2));
        let (cores, state) = (self.load.cores, self.flows.get_mut(&ticket.flow).expect("it has a ticket"));
        state.lines[line as usize].insert(ticket.rank, waker);
        self.load.waiting += 1;
        while state.is_full(cores) && state.lines[Line::New as usize].len() > WAITING_PER_CORE * cores {
            state.lines[Line::New as usize].pop_last();
            self.load.waiting -= 1;
            self.load.refused += 1;
        }
    }

    /// Ends the ticket's turn, if it has one, and gives its length.
    pub fn stop(&mut self, ticket: Ticket, now: Instant) -> Duration {
        let at = self.running.iter().position(|running| running.ticket.rank.1 == ticket.rank.1);
        let Some(at) = at else { return Duration::ZERO };
        let took = now.saturating_duration_since(self.running.swap_remove(at).since);
        self.load.running -= 1;
        let state = self.flows.get_mut(&ticket.flow).expect("it has a ticket");
        state.served += took * self.flow_counts[&ticket.flow.caller];
        took
    }

    /// The ticket must have no turn.
    pub fn leave(&mut self, Ticket { flow, rank }: Ticket) {
        let state = self.flows.get_mut(&flow).expect("it has a ticket");
        self.load.waiting -= state.lines.iter_mut().filter_map(|line| line.remove(&rank)).count();
        state.tickets -= 1;
        if state.tickets == 0 {
            self.flows.remove(&flow);
            if let Some(count @ 2..) = self.flow_counts.remove(&flow.caller) {
                self.flow_counts.insert(flow.caller, count - 1);
            }
        }
    }

    /// Starts the next turn, if a core is free, and gives the waker of its work.
    pub fn next(&mut self, now: Instant) -> Option<W> {
        if self.load.waiting == 0 || !self.has_room(None, LEASE, now) {
            return None;
        }
        let heads = self.flows.iter().filter_map(|(&flow, state)| {
            let may_start = |line: &Line| match line {
                Line::Paused => true,
                Line::New if state.is_full(self.load.cores) => false,
                Line::New | Line::Offloaded => self.has_room(Some(flow), FLOW_LEASE, now),
            };
            let head = |line| Some((*state.lines[line as usize].first_key_value()?.0, line));
            let heads = [Line::New, Line::Offloaded, Line::Paused].into_iter().filter_map(head);
            let (rank, line) = heads.filter(|(_, line)| may_start(line)).min_by_key(|&(rank, _)| rank)?;
            Some((state.served, Ticket { flow, rank }, line))
        });
        let (_, ticket, line) = heads.min_by_key(|&(served, ticket, _)| (served, ticket.rank))?;
        self.load.waiting -= 1;
        self.start(ticket, now);
        self.flows.get_mut(&ticket.flow)?.lines[line as usize].remove(&ticket.rank)
    }

    fn start(&mut self, ticket: Ticket, now: Instant) {
        let state = self.flows.get_mut(&ticket.flow).expect("it has a ticket");
        // A flow earns no credit while it is blocked.
        state.served = state.served.max(self.clock);
        self.clock = state.served;
        self.running.push(Running { ticket, since: now });
        self.load.running += 1;
    }

    /// Whether there are more cores than turns, of this flow or of all, that began within `lease`.
    fn has_room(&self, flow: Option<Flow>, lease: Duration, now: Instant) -> bool {
        let counts = |running: &&Running| {
            flow.is_none_or(|flow| running.ticket.flow == flow) && now < running.since + lease
        };
        self.running.iter().filter(counts).count() < self.load.cores
    }
}

impl<W> FlowState<W> {
    fn is_full(&self, cores: usize) -> bool {
        self.tickets - self.lines[Line::New as usize].len() >= 2 * cores + STARTED_EXTRA
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// One core, and requests that each need a number of turns of a millisecond.
    struct Simulation {
        queue: Queue<usize>,
        now: Instant,
        /// With the turns that each has had, and needs.
        requests: Vec<(Ticket, u32, u32)>,
    }

    impl Simulation {
        fn new() -> Self {
            Self { queue: Queue::new(1), now: Instant::now(), requests: Vec::new() }
        }

        fn add(&mut self, caller: u64, kind: usize, turns: u32) -> usize {
            let (mut ticket, id) =
                (self.queue.join(Flow { caller: Caller(caller), kind }), self.requests.len());
            self.queue.wait(&mut ticket, Line::New, Duration::ZERO, id);
            self.requests.push((ticket, 0, turns));
            id
        }

        fn turn(&mut self) -> usize {
            let id = self.queue.next(self.now).unwrap();
            let (ticket, had, needs) = &mut self.requests[id];
            (self.now, *had) = (self.now + MS, *had + 1);
            assert_eq!(self.queue.stop(*ticket, self.now), MS);
            if had == needs {
                self.queue.leave(*ticket)
            } else {
                self.queue.wait(ticket, Line::Paused, *had * MS, id)
            }
            id
        }

        fn turns(&mut self, count: usize) -> Vec<usize> {
            (0..count).map(|_| self.turn()).collect()
        }
    }

    #[test]
    fn callers_get_equal_time_however_many_requests_and_kinds_they_send() {
        let mut simulation = Simulation::new();
        (0..50).for_each(|at| _ = simulation.add(1, at % 5, 1000));
        simulation.turns(300);
        let lone = simulation.add(2, 0, 1000);
        let had = simulation.turns(400).into_iter().filter(|&id| id == lone).count();
        assert!((190..=210).contains(&had), "{had}");
    }

    #[test]
    fn a_short_request_passes_the_long_ones_of_its_own_flow_and_of_another() {
        let mut simulation = Simulation::new();
        (0..10).for_each(|_| _ = simulation.add(1, 0, 1000));
        simulation.turns(100);
        for (caller, kind) in [(1, 0), (1, 1), (2, 0)] {
            let short = simulation.add(caller, kind, 1);
            assert_eq!(simulation.turn(), short);
            simulation.turns(2);
        }
    }

    #[test]
    fn a_flood_of_long_requests_is_refused_in_part_and_starts_few_at_a_time() {
        let mut simulation = Simulation::new();
        (0..1500).for_each(|_| _ = simulation.add(1, 0, 1000));
        let last = simulation.turns(1000).into_iter().max();
        assert_eq!(last, Some(2 + STARTED_EXTRA - 1));
        assert_eq!(simulation.queue.load.refused as usize, 1500 - (2 + STARTED_EXTRA) - WAITING_PER_CORE);
    }

    #[test]
    fn a_flood_of_short_requests_is_served_in_order() {
        let mut simulation = Simulation::new();
        let all: Vec<_> = (0..1500).map(|_| simulation.add(1, 0, 1)).collect();
        assert_eq!(simulation.turns(1500), all);
        assert!(simulation.queue.flows.is_empty() && simulation.queue.flow_counts.is_empty());
    }

    #[test]
    fn a_turn_that_never_ends_loses_its_core_to_other_flows_and_later_to_its_own() {
        let mut simulation = Simulation::new();
        let (blocked, own, other) =
            (simulation.add(1, 0, 1), simulation.add(1, 0, 1), simulation.add(2, 0, 1));
        let mut at = |after| simulation.queue.next(simulation.now + after);
        let turns = [Duration::ZERO, MS, LEASE, 3 * LEASE, FLOW_LEASE].map(&mut at);
        assert_eq!(turns, [Some(blocked), None, Some(other), None, Some(own)]);
    }
}
