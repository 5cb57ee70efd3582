//! Decides which batches queue a second scan, for their queries that overflow.
//!
//! It costs a batch a little even when no query needs it. So a small batch has one only if its table has lately
//! had a fallback.

use hashbrown::HashMap;
use truenear_core::Lineage;
use truenear_device::Outcome;

/// Beyond this the cost is slight, and a fallback of the whole batch would be long.
const SMALL_BATCH_MAX: usize = 64;
const BATCHES_AFTER_FALLBACK: u32 = 1 << 16;

/// Batches left to each table, by the lineage of its live rows.
#[derive(Default)]
pub(crate) struct Rescans(HashMap<usize, (Lineage, u32)>);

impl Rescans {
    pub fn is_due(&mut self, table: &Lineage, queries: usize) -> bool {
        let record = self.0.get_mut(&table.key()).filter(|(_, left)| *left > 0);
        record.map(|(_, left)| *left -= 1).is_some() || queries > SMALL_BATCH_MAX
    }

    pub fn learn_from(&mut self, table: &Lineage, outcomes: &[Outcome]) {
        if outcomes.iter().any(|outcome| outcome.route == Outcome::FALLBACK) {
            self.0.insert(table.key(), (table.clone(), BATCHES_AFTER_FALLBACK));
        }
    }

    pub fn trim(&mut self) {
        self.0.retain(|_, (table, left)| table.is_alive() && *left > 0);
    }
}
