//! The rows that a scan could not rule out, on their way to being rescored.
//!
//! A row whose estimate reaches its query's threshold is likely, and the best k of those are rescored soon, which raises
//! the threshold for all threads. Any other is deferred, since a later threshold will mostly rule it out.

use std::sync::atomic::Ordering::Relaxed;

use truenear_device::Rows;

use super::query::ScanQuery;
use super::top_k::{Key, Scored};
use crate::Cpu;
use crate::codes::kernel::Kernel;

/// Likely rows, beyond a few times k, that one thread collects for one query before it rescores the best.
const LIKELY_MAX: usize = 88;
/// A query's first few likely rows are nearly always rescored, so their vectors are asked for while the scan goes on.
const PREFETCHED_MAX: usize = 3;
/// Rows that one thread defers for one query before it rescores them.
const DEFERRED_MAX: usize = 512;

/// What one thread holds for one query. Rows are keyed by a bound on their signed scores.
#[derive(Clone, Default)]
struct Held {
    likely: Vec<Key>,
    deferred: Vec<Key>,
    /// Rescored rows that are not yet merged into the top k.
    found: Vec<Scored>,
    rescored: u32,
}

/// One thread's candidates.
pub(super) struct Candidates<'a> {
    queries: &'a [ScanQuery],
    held: Vec<Held>,
    scorer: Scorer<'a>,
    /// The queries that have likely rows.
    hopeful: Vec<u32>,
    /// Whether so many rows have come that thresholds should be raised now.
    pub is_due: bool,
}

impl<'a> Candidates<'a> {
    pub fn new(rows: &'a Rows<'a, Cpu>, kernel: Kernel, queries: &'a [ScanQuery]) -> Self {
        let (held, scorer) =
            (vec![Held::default(); queries.len()], Scorer { rows, kernel, spare: Vec::new() });
        Self { queries, held, scorer, hopeful: Vec::new(), is_due: false }
    }

    #[inline]
    pub fn add(&mut self, query: u32, key: Key, is_likely: bool) {
        let (own, held) = (&self.queries[query as usize], &mut self.held[query as usize]);
        if own.has_searched(key.row()) {
            return;
        }
        if is_likely {
            self.hopeful.extend(held.likely.is_empty().then_some(query));
            held.likely.push(key);
            if held.likely.len() <= PREFETCHED_MAX {
                self.scorer.prefetch(key);
            }
            self.is_due |= held.likely.len() >= LIKELY_MAX + 4 * own.top.k;
        } else {
            held.deferred.push(key);
            if held.deferred.len() >= DEFERRED_MAX {
                self.scorer.score_best_first(own, held, |held| &mut held.deferred);
            }
        }
    }

    /// Rescores a row at once.
    pub fn score(&mut self, query: u32, row: u32) {
        let (own, held) = (&self.queries[query as usize], &mut self.held[query as usize]);
        if !own.has_searched(row) {
            self.scorer.score(own, held, row);
        }
    }

    /// Rescores each query's best k likely rows, and defers the others.
    pub fn raise_thresholds(&mut self) {
        self.is_due = false;
        for query in self.hopeful.drain(..) {
            let (query, held) = (&self.queries[query as usize], &mut self.held[query as usize]);
            if held.likely.len() > query.top.k {
                held.likely.select_nth_unstable_by(query.top.k, |a, b| b.cmp(a));
                held.deferred.extend(held.likely.drain(query.top.k..));
            }
            self.scorer.score_best_first(query, held, |held| &mut held.likely);
            if held.deferred.len() >= DEFERRED_MAX {
                self.scorer.score_best_first(query, held, |held| &mut held.deferred);
            }
        }
    }

    /// Rescores all that can still matter, and returns how many rows this thread has rescored.
    pub fn finish(mut self) -> u32 {
        self.raise_thresholds();
        let mut rescored = 0u32;
        for (query, held) in self.queries.iter().zip(&mut self.held) {
            self.scorer.score_best_first(query, held, |held| &mut held.deferred);
            if held.rescored > 0 {
                query.top.rescored.fetch_add(held.rescored, Relaxed);
                rescored = rescored.saturating_add(held.rescored);
            }
        }
        rescored
    }
}

struct Scorer<'a> {
    rows: &'a Rows<'a, Cpu>,
    kernel: Kernel,
    spare: Vec<f32>,
}

impl Scorer<'_> {
    fn prefetch(&self, key: Key) {
        let (segment, place) = self.rows.locate(key.row());
        segment.prefetch(place);
    }

    /// Empties one of the lists, and rescores those of its rows that can still matter.
    fn score_best_first(&mut self, query: &ScanQuery, held: &mut Held, list: fn(&mut Held) -> &mut Vec<Key>) {
        let is_wanted = |key: &Key| key.value() >= query.top.floor();
        let mut keys = std::mem::take(list(held));
        keys.retain(is_wanted);
        keys.sort_unstable();
        while let Some(key) = keys.pop().filter(is_wanted) {
            keys.last().inspect(|&&next| self.prefetch(next));
            self.score(query, held, key.row());
        }
        query.top.merge(&mut held.found);
        keys.clear();
        *list(held) = keys;
    }

    fn score(&mut self, query: &ScanQuery, held: &mut Held, row: u32) {
        held.rescored += 1;
        if query.top.score((self.rows, self.kernel), &query.values, row, &mut held.found, &mut self.spare) {
            query.top.merge(&mut held.found);
        }
    }
}
