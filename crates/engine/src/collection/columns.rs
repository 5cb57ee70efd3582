//! Keeps a collection's payload columns ready: the declared ones, and across restarts those that were in recent use.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use truenear_core::Quoted;
use truenear_core::filter::Key;
use truenear_payload::{ColumnKind, ColumnUse};

use super::State;
use crate::Result;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A column that no request has used for more days than this is not built at a start.
const RECENT_DAYS: u64 = 7;

/// A column in the store's list. It has a key's name, and never a value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedColumn {
    key: String,
    kind: ColumnKind,
    /// The day of its last use, counted from 1970.
    day: u64,
}

fn day_before(idle: Duration) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(idle).as_secs() / DAY.as_secs()
}

impl State {
    /// Builds the declared columns that are missing, and these others. A failure is left for the first request that
    /// needs them to meet again. Blocks.
    pub fn prepare_columns(&self, used: &[ColumnUse]) {
        let prepare = |view: std::sync::Arc<_>| {
            self.filter_index.prepare(&*view, used, &|| self.shared.check_running())
        };
        if let Err(error) = self.view().and_then(prepare) {
            tracing::warn!(collection = %Quoted(&self.name), %error, "payload indexes were not built");
        }
    }

    /// Builds the columns that were declared or in recent use before this start. Blocks.
    pub fn restore_columns(&self) {
        let saved = self.log().ok().and_then(|log| log.columns::<SavedColumn>().ok());
        let recent = |SavedColumn { key, kind, day }: &SavedColumn| {
            let days =
                Some(day_before(Duration::ZERO).saturating_sub(*day)).filter(|&days| days <= RECENT_DAYS)?;
            Some(ColumnUse { kind: *kind, key: Key::parse(key).ok()?, idle: DAY * days as u32 })
        };
        self.prepare_columns(&saved.iter().flatten().filter_map(recent).collect::<Vec<_>>());
        *self.saved_columns.lock() = saved;
    }

    /// Brings the store's list up to date. A key that no payload has any more leaves it. Blocks.
    pub fn save_columns(&self) -> Result<()> {
        let mut saved = self.saved_columns.lock();
        let to_save =
            |ColumnUse { kind, key, idle }| SavedColumn { key: key.to_string(), kind, day: day_before(idle) };
        let mut columns: Vec<_> = self.filter_index.columns_in_use().into_iter().map(to_save).collect();
        columns.sort_unstable();
        if saved.as_ref() != Some(&columns) {
            *saved = None;
            self.log()?.set_columns(&columns)?;
            *saved = Some(columns);
        }
        Ok(())
    }
}
