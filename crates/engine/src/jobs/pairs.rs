//! The pairs of points that a job has found, which a client reads while the job goes on.
//!
//! A job may find more than memory holds. It then drops those that have been read, or waits for its reader.

use std::collections::VecDeque;
use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use truenear_core::{Ids, PointId, RequestError, cost_of_ids, offload, work};

use super::Job;
use crate::{EngineError, Result};

/// They take 192 MiB.
const HELD_MAX: usize = 1 << 24;
/// With the longest ids, a page is still within the limit of a reply.
pub const PAGE_PAIRS_MAX: usize = 1 << 18;
const PAGE_PAIRS: u64 = 1 << 16;
/// How long a job with no room for more pairs waits for its reader.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Two places in [`Pairs::ids`].
#[derive(Clone, Copy)]
struct Pair {
    point: u32,
    other: u32,
    score: f32,
}

pub struct Pairs {
    ids: Ids,
    has_scores: bool,
    held_max: usize,
    patience: Duration,
    window: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    held: VecDeque<Pair>,
    /// The number of pairs before those that are held.
    dropped: u64,
    /// Where the latest page began. Its reader has all the pairs before that.
    read: u64,
}

/// Some of a job's pairs, in columns.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PairPage {
    pub ids: Ids,
    pub others: Ids,
    /// One for each pair, or none for groups.
    pub scores: Vec<f32>,
    /// Where the next page begins, unless the job is done and this is its last.
    pub next: Option<u64>,
}

impl Pairs {
    pub(crate) fn new(ids: Ids, has_scores: bool) -> Self {
        Self { ids, has_scores, held_max: HELD_MAX, patience: PATIENCE, window: Mutex::default() }
    }

    /// The number found so far.
    pub fn count(&self) -> u64 {
        let window = self.window.lock();
        window.dropped + window.held.len() as u64
    }

    /// The number of points that were compared.
    pub fn points(&self) -> u64 {
        self.ids.len() as u64
    }

    pub(super) fn bytes(&self) -> usize {
        self.ids.bytes() + self.window.lock().held.capacity() * size_of::<Pair>()
    }

    /// Makes room at once, since the device would wait while a large window was copied to grow.
    pub(crate) fn reserve(&self, count: usize) {
        self.window.lock().held.reserve_exact(count.min(self.held_max));
    }

    /// Adds a point's pairs, with the place and score of each other point. Blocks while there is no room.
    pub(crate) fn extend(
        &self,
        job: &Job,
        point: u32,
        others: impl Iterator<Item = (u32, f32)>,
    ) -> Result<()> {
        let mut window = self.window.lock();
        for (other, score) in others {
            if window.held.len() == self.held_max {
                self.make_room(job, &mut window)?;
            }
            window.held.push_back(Pair { point, other, score });
        }
        Ok(())
    }

    fn make_room(&self, job: &Job, window: &mut MutexGuard<Window>) -> Result<()> {
        let started = Instant::now();
        while window.read == window.dropped {
            if started.elapsed() >= self.patience {
                return Err(EngineError::PairsUnread(self.held_max));
            }
            MutexGuard::unlocked(window, || job.check().map(|()| sleep(POLL_INTERVAL)))?;
        }
        let Window { held, dropped, read } = &mut **window;
        held.drain(..(*read - *dropped) as usize);
        *dropped = *read;
        Ok(())
    }

    /// Up to `limit` pairs from number `offset` on. `is_whole` says that the job has found them all.
    fn page(&self, offset: u64, limit: usize, is_whole: bool) -> Result<PairPage> {
        let mut window = self.window.lock();
        let (start, end) = (window.dropped, window.dropped + window.held.len() as u64);
        if offset < start {
            return Err(RequestError::rule(
                "offset",
                "names pairs that were read, and have made room for others",
            )
            .into());
        } else if offset > end {
            return Err(RequestError::rule("offset", "is past the pairs that the job has found").into());
        }
        window.read = offset;
        let pairs: Vec<_> = window.held.range((offset - start) as usize..).take(limit).copied().collect();
        drop(window);
        let id_bytes = |place: u32| size_of::<PointId>() + self.ids.at(place as usize).text_bytes();
        work::reserve_reply(
            2 * pairs.iter().map(|pair| id_bytes(pair.point) + id_bytes(pair.other)).sum::<usize>(),
        )?;
        let next = offset + pairs.len() as u64;
        Ok(PairPage {
            ids: pairs.iter().map(|pair| self.ids.at(pair.point as usize)).collect(),
            others: pairs.iter().map(|pair| self.ids.at(pair.other as usize)).collect(),
            scores: pairs.iter().map(|pair| pair.score).filter(|_| self.has_scores).collect(),
            next: (!is_whole || next < end).then_some(next),
        })
    }
}

/// A page of a job's pairs. `pairs` is absent until the job has chosen its points.
pub(super) fn page(
    pairs: Option<&Pairs>,
    offset: u64,
    limit: Option<u64>,
    is_whole: bool,
) -> Result<PairPage> {
    let limit = limit.unwrap_or(PAGE_PAIRS);
    RequestError::check_range("limit", "`limit`", limit, PAGE_PAIRS_MAX)?;
    let Some(pairs) = pairs else { return Ok(PairPage { next: Some(offset), ..PairPage::default() }) };
    offload(cost_of_ids(limit as usize), || pairs.page(offset, limit as usize, is_whole))
}

impl fmt::Debug for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pairs of {} points", self.count(), self.points())
    }
}

/// Each job's pairs equal only themselves.
impl PartialEq for Pairs {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::JobKind;

    fn small(patience: Duration) -> Pairs {
        Pairs { held_max: 8, patience, ..Pairs::new((0..100).collect(), true) }
    }

    fn fill(pairs: &Pairs) -> Result<()> {
        pairs.extend(&Job::unlisted(JobKind::Duplicates), 0, (0..100).map(|other| (other, 0.5)))
    }

    #[test]
    fn a_reader_gets_every_pair_of_a_job_that_holds_few() {
        let (pairs, mut others) = (small(PATIENCE), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| fill(&pairs).unwrap());
            while others.len() < 100 {
                others.extend(pairs.page(others.len() as u64, 5, false).unwrap().others.iter());
                assert!(pairs.window.lock().held.len() <= 8);
            }
        });
        assert_eq!(others, (0..100).map(PointId::Int).collect::<Vec<_>>());
        assert_eq!(pairs.page(98, 5, true).unwrap().next, None);
        assert!(pairs.page(0, 5, true).unwrap_err().to_string().contains("were read"));
        assert!(pairs.page(101, 5, true).unwrap_err().to_string().contains("past the pairs"));
    }

    #[test]
    fn a_job_with_no_reader_fails_rather_than_drop_a_pair() {
        let pairs = small(Duration::from_millis(10));
        assert!(matches!(fill(&pairs), Err(EngineError::PairsUnread(8))));
        assert_eq!(pairs.page(0, 100, false).unwrap().ids.len(), 8);
    }
}
