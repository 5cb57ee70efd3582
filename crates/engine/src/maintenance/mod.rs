//! Gives back the disk, host and device memory of deleted and overwritten points.
//!
//! One thread compacts every collection. It sleeps until a write leaves enough garbage behind, and once a
//! second it moves rows between tiers and loads what fits. A compaction that failed is tried again after a rest. `erasure` has a
//! thread of its own, since its work can be long and must not delay a write that waits for room.

mod compact;
mod erasure;
mod tiers;
mod unloaded;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use truenear_core::{Code, Quoted};

use crate::collection::{Shared, State};
use crate::{EngineError, Result};

/// Segments that move between tiers before compaction has its turn.
const MOVES_A_TURN: usize = 4;
/// The most steps that a refused write takes in one collection. Other writes may keep making work for it.
const URGENT_STEPS_MAX: usize = 4096;
/// How long a collection is left alone after its compaction failed, unless a write lacks room.
const BACK_OFF: Duration = Duration::from_secs(30);

/// How often the tiers are balanced, since a collection goes idle or comes into use with no write.
const BALANCE_EVERY: Duration = Duration::from_secs(1);
/// How often the lists of the payload columns in use are saved, if they have changed.
const SAVE_COLUMNS_EVERY: Duration = Duration::from_secs(2);

impl Shared {
    pub fn start_maintenance(self: &Arc<Self>) -> Result<()> {
        let shared = self.clone();
        self.maintenance.start(move || {
            let (mut balance_at, mut saved_at) = (Instant::now(), Instant::now());
            while let Some((asked, urgent)) =
                shared.maintenance.next(balance_at.saturating_duration_since(Instant::now()))
            {
                if catch_unwind(AssertUnwindSafe(|| shared.background_pass(urgent))).is_err() {
                    tracing::error!("compaction panicked");
                }
                shared.maintenance.served(asked);
                if balance_at <= Instant::now() {
                    let rest = shared.background_balance();
                    balance_at = Instant::now() + rest;
                }
                if saved_at.elapsed() >= SAVE_COLUMNS_EVERY {
                    // A list that is not saved now is tried again next time.
                    shared.open_collections().iter().for_each(|collection| drop(collection.save_columns()));
                    saved_at = Instant::now();
                }
            }
        })
    }

    fn background_pass(&self, urgent: bool) {
        let _pass = self.maintenance.pass.lock();
        for collection in self.open_collections() {
            let resting = collection.maintenance.failed_at.lock().is_some_and(|at| at.elapsed() < BACK_OFF);
            let due = !resting && collection.maintenance.is_due.swap(false, Ordering::AcqRel);
            if !due && !urgent {
                continue;
            }
            let Err(error) = collection.maintain() else { continue };
            if !resting && !matches!(error.code(), Code::ShuttingDown | Code::CollectionNotFound) {
                tracing::warn!(collection = %Quoted(&collection.name), %error, "compaction failed");
                *collection.maintenance.failed_at.lock() = Some(Instant::now());
                collection.maintenance.is_due.store(true, Ordering::Release);
            }
        }
    }

    /// Takes one turn, and returns how long to rest before the next.
    fn background_balance(self: &Arc<Self>) -> Duration {
        let _pass = self.maintenance.pass.lock();
        let balanced = catch_unwind(AssertUnwindSafe(|| {
            self.load_what_fits(true).and_then(|()| self.balance(MOVES_A_TURN))
        }));
        match balanced.unwrap_or(Err(EngineError::Internal("a move panicked"))) {
            Ok(true) => Duration::ZERO,
            Ok(false) => BALANCE_EVERY,
            Err(error) => {
                if error.code() != Code::ShuttingDown {
                    tracing::warn!(%error, "moving rows between tiers failed");
                }
                BACK_OFF
            }
        }
    }

    /// Compacts every collection and balances the tiers until nothing is due. One that fails does not hold up the others.
    pub fn maintain(self: &Arc<Self>) -> Result<()> {
        let _pass = self.maintenance.pass.lock();
        let finish = |collection: Arc<State>| loop {
            match collection.maintain() {
                Ok(true) => {}
                Err(error) if error.code() != Code::CollectionNotFound => return Err(error),
                _ => return Ok(()),
            }
        };
        let compacted = self.open_collections().into_iter().map(finish).fold(Ok(()), Result::and);
        compacted.and(self.load_what_fits(false)).and(self.balance(usize::MAX).map(drop))
    }

    /// Reclaims what it can after a refusal with this code. Returns whether to try again. The caller
    /// must hold no writer.
    pub fn make_room(&self, lack: Code) -> bool {
        match lack {
            Code::DiskFull => self.maintenance.run_urgent_pass(),
            Code::MemoryFull => {
                let _no_sealing = self.sealing.interrupt();
                for collection in self.open_collections() {
                    // A collection that cannot be compacted now only leaves less room.
                    let _ = collection.compact_memory(true, URGENT_STEPS_MAX);
                }
                // Rows that return to a card leave room on the host.
                self.balance(URGENT_STEPS_MAX).is_ok() && self.devices.wait_until_freed().is_ok()
            }
            _ => false,
        }
    }
}
