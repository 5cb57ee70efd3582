//! Collections whose vectors did not fit in memory at the start.
//!
//! Each is kept open without its vectors, so that it can be saved and deleted from. It is tried again when it has
//! changed, or when other collections hold less than they did.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::{Code, Quoted};
use truenear_store as store;

use crate::collection::{Shared, Unloaded};
use crate::write::{recover, recover_without_vectors};
use crate::{EngineError, Result};

/// A load that failed rests this many times as long as it took.
const REST: u32 = 10;

impl Shared {
    /// Loads a collection while no other is loading, or else keeps it unloaded.
    pub fn load_alone(self: &Arc<Self>, name: &str, log: store::Collection) -> Result<()> {
        self.devices.wait_until_freed()?;
        let entry = match recover(self, name, log.clone()) {
            Err(cause) if cause.code() == Code::MemoryFull => {
                let reason = EngineError::Unloaded { collection: name.to_owned(), cause: cause.into() };
                recover_without_vectors(self, name, log, reason.clone()).and_then(|state| {
                    let unloaded = Unloaded { state, tried: (0, 0), rests_until: Instant::now() };
                    self.names.write().unloaded.insert(name.to_owned(), unloaded);
                    Err(reason)
                })
            }
            other => other,
        };
        self.names.write().collections.insert(name.to_owned(), entry);
        self.note_attempt(name, Duration::ZERO)
    }

    /// Tries those that may fit now. One that `is_patient` leaves alone those that failed lately.
    pub(super) fn load_what_fits(self: &Arc<Self>, is_patient: bool) -> Result<()> {
        let all: Vec<_> = self.names.read().unloaded.values().cloned().collect();
        for Unloaded { state, tried: (sequence, held_bytes), rests_until } in all {
            let started = Instant::now();
            let may_fit = state.info().sequence != sequence || self.held_bytes()? < held_bytes;
            if !may_fit || (is_patient && started < rests_until) {
                continue;
            }
            let _compacting = state.maintenance.compacting.lock();
            let loading = |writer: &crate::collection::Writer| recover(self, &state.name, writer.log.clone());
            let Ok(loaded) = state.close_after(EngineError::Starting, loading) else {
                self.note_attempt(&state.name, REST * started.elapsed())?;
                continue;
            };
            self.date_garbage(&loaded, state.maintenance.garbage.since())?;
            let mut names = self.names.write();
            // It may have been dropped meanwhile.
            if names.unloaded.remove(&state.name).is_some() {
                tracing::info!(collection = %Quoted(&state.name), "loaded a collection that fits now");
                names.collections.insert(state.name.clone(), Ok(loaded));
            }
        }
        Ok(())
    }

    fn note_attempt(&self, name: &str, rest: Duration) -> Result<()> {
        let held_bytes = self.held_bytes()?;
        if let Some(unloaded) = self.names.write().unloaded.get_mut(name) {
            unloaded.tried = (unloaded.state.info().sequence, held_bytes);
            unloaded.rests_until = Instant::now() + rest;
        }
        Ok(())
    }

    /// The memory of all vectors, wherever they are.
    fn held_bytes(&self) -> Result<u64> {
        self.devices.wait_until_freed()?;
        let on_host =
            self.devices.iter().find_map(|device| device.host_memory()).map_or(0, |host| host.used_bytes);
        let on_devices: u64 = self.devices.iter().map(|device| device.memory().row_bytes).sum();
        Ok(on_host + on_devices + self.sparse_budget.used_bytes() as u64)
    }
}
