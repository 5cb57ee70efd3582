//! The few places for snapshots in transfer. When all are taken, a newcomer may end a transfer and take its place.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use truenear_core::limits::SNAPSHOTS_MAX;
use truenear_core::work::{self, Caller};

use crate::{ApiError, Result};

/// A transfer whose client has kept it waiting this long gives way to another of the same caller.
const STALLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Places(Mutex<Vec<Arc<Transfer>>>);

#[derive(Default)]
struct Transfer {
    caller: Caller,
    waiting_since: Mutex<Option<Instant>>,
    ended: Notify,
}

/// One transfer's place, which is free again when this is dropped.
pub struct Place {
    places: Arc<Places>,
    transfer: Arc<Transfer>,
}

impl Places {
    /// The transfer that gives way is the longest stalled of a caller that has two more than this one, or else of
    /// this caller. So no caller can end a transfer of one that has fewer.
    pub fn take(self: &Arc<Self>, caller: Caller, now: Instant) -> Result<Place> {
        let mut transfers = self.0.lock();
        if transfers.len() == SNAPSHOTS_MAX {
            let count = |caller| transfers.iter().filter(|other| other.caller == caller).count();
            let candidates = transfers.iter().enumerate().filter_map(|(at, other)| {
                let stalled = other.waiting_since.lock().map_or(Duration::ZERO, |since| now - since);
                let is_own_and_stalled = other.caller == caller && stalled >= STALLED_AFTER;
                (is_own_and_stalled || count(other.caller) >= count(caller) + 2).then_some((
                    count(other.caller),
                    stalled,
                    at,
                ))
            });
            let (.., at) = candidates.max().ok_or(ApiError::SnapshotsBusy)?;
            transfers.swap_remove(at).ended.notify_one();
        }
        let transfer = transfers.push_mut(Arc::new(Transfer { caller, ..Transfer::default() })).clone();
        Ok(Place { places: self.clone(), transfer })
    }
}

impl Place {
    /// Blocks this thread until the client has done its `part`, unless the place is lost first.
    pub fn wait_for<T>(&self, runtime: &Handle, part: impl Future<Output = T>) -> Result<T> {
        let Transfer { waiting_since, ended, .. } = &*self.transfer;
        *waiting_since.lock() = Some(Instant::now());
        let outcome = work::idle(|| {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = ended.notified() => Err(ApiError::SnapshotsBusy),
                    done = part => Ok(done),
                }
            })
        });
        *waiting_since.lock() = None;
        outcome
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.0.lock().retain(|other| !Arc::ptr_eq(other, &self.transfer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_loses_places_to_one_that_has_fewer_and_its_stalled_ones_to_itself() {
        let (places, now, [hog, backup]) =
            (Arc::<Places>::default(), Instant::now(), ["a", "b"].map(Caller::of));
        let fill = |caller, now| std::iter::from_fn(|| places.take(caller, now).ok()).collect::<Vec<_>>();
        let (hogged, backups) = (fill(hog, now), fill(backup, now));
        assert_eq!((hogged.len(), backups.len()), (SNAPSHOTS_MAX, SNAPSHOTS_MAX / 2));
        backups.iter().for_each(|place| *place.transfer.waiting_since.lock() = Some(now));
        assert_eq!((fill(hog, now + STALLED_AFTER).len(), fill(backup, now).len()), (0, 0));
        assert_eq!(fill(backup, now + STALLED_AFTER).len(), SNAPSHOTS_MAX / 2);
    }
}
