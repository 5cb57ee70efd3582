//! Compacting one collection's memory and files, in steps between which writes go on.

use truenear_store::Goal;

use crate::Result;
use crate::collection::State;

/// Steps that one collection takes before the next has its turn.
const STEPS_A_TURN: usize = 16;

impl State {
    /// Takes one turn, and returns whether it did anything.
    pub(super) fn maintain(&self) -> Result<bool> {
        let (memory, disk) = (self.compact_memory(false, STEPS_A_TURN), self.compact_disk_if_due());
        Ok(memory? | disk?)
    }

    /// Returns whether any step was due. `urgent` also takes steps that free little.
    pub(super) fn compact_memory(&self, urgent: bool, steps_max: usize) -> Result<bool> {
        for step in 0..steps_max {
            self.shared.check_running()?;
            let mut writer = self.writer()?;
            if !writer.wants_memory_compaction(urgent) {
                return Ok(step > 0);
            }
            if let Some(table) = writer.draft.tables.iter_mut().find(|table| table.wants_compaction(urgent)) {
                table.compact_step(urgent)?;
                writer.publish(self);
            } else {
                let points = writer.draft.view.count;
                writer.draft.trim();
                writer.publish_with(self, |ids| ids.shrink(points));
            }
            parking_lot::MappedMutexGuard::unlock_fair(writer);
        }
        Ok(true)
    }

    fn compact_disk_if_due(&self) -> Result<bool> {
        let is_due = self.writer()?.wants_disk_compaction();
        if is_due {
            self.compact_disk(Goal::Space, |_| Ok(()))?;
        }
        Ok(is_due)
    }

    /// Removes all garbage from the chunks, and gives the bytes that they lost. `advance` hears the share that
    /// is done, and may stop the work.
    pub(super) fn compact_disk(&self, goal: Goal, advance: impl Fn(f32) -> Result<()>) -> Result<u64> {
        let _compacting = self.maintenance.compacting.lock();
        let (sequence, mut compaction) = (self.view()?.sequence, self.log()?.compaction(goal)?);
        let steps = compaction.steps_left() as f32;
        while compaction.steps_left() > 0 {
            self.shared.check_running()?;
            advance(1.0 - compaction.steps_left() as f32 / steps)?;
            compaction.step()?;
            // The files that the step replaced go once no view reads from them.
            self.writer()?.publish(self);
        }
        self.writer()?.compacted_at = Some(sequence);
        Ok(compaction.freed_bytes())
    }
}
