//! Chooses the devices for new rows, and reserves their room.

use std::collections::VecDeque;

use crate::Table;
use crate::error::{DeviceError, Result};

pub(super) type Reserve = fn(&mut Table, usize) -> Result<()>;

/// A view numbers the rows of all its tables in 32 bits.
const SPAN_ROWS_MAX: u64 = u32::MAX as u64;

/// Consecutive rows for one table.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stint {
    pub table: usize,
    pub rows: usize,
}

/// Places `rows`, going on with `current` while its last segment has room. After a failure the tables may
/// hold room that nothing will use.
pub(super) fn plan(
    tables: &mut [Table],
    current: Option<usize>,
    rows: usize,
    reserve: Reserve,
) -> Result<VecDeque<Stint>> {
    let total = tables.iter().map(|table| table.live_rows() as usize).sum::<usize>() + rows;
    let (mut reserved, mut is_full) = (vec![0; tables.len()], vec![false; tables.len()]);
    let (mut stints, mut left) = (VecDeque::new(), rows);
    let mut last = current.filter(|_| total > rows);
    while left > 0 {
        // A field that one segment could hold stays where it is, however often it is overwritten.
        let goes_on = |&at: &usize| {
            let (table, full) = (&tables[at], tables[at].segment_rows() as usize);
            !is_full[at] && (total <= full || !(table.last_rows() + reserved[at]).is_multiple_of(full))
        };
        let at = last.filter(goes_on).or_else(|| emptiest(tables, &is_full));
        let at = at.ok_or(DeviceError::DevicesFull { devices: tables.len(), rows: left })?;
        let full = tables[at].segment_rows() as usize;
        let wanted = left.min(full - (tables[at].last_rows() + reserved[at]) % full);
        match reserve_some(&mut tables[at], reserved[at], wanted, reserve)? {
            0 => is_full[at] = true,
            rows => {
                stints.push_back(Stint { table: at, rows });
                reserved[at] += rows;
                left -= rows;
                last = Some(at);
            }
        }
    }
    if tables.iter().map(Table::span_rows).sum::<u64>() > SPAN_ROWS_MAX {
        return Err(DeviceError::TableFull { rows_max: SPAN_ROWS_MAX });
    }
    Ok(stints)
}

/// The first table whose device has the largest share of its budget free.
fn emptiest(tables: &[Table], is_full: &[bool]) -> Option<usize> {
    let used_share = |&at: &usize| {
        let memory = tables[at].device().memory();
        memory.row_bytes as f64 / memory.budget_bytes as f64
    };
    (0..tables.len()).filter(|&at| !is_full[at]).min_by(|a, b| used_share(a).total_cmp(&used_share(b)))
}

/// Reserves up to `wanted` rows beyond `reserved`, and returns how many: none only if not one fits.
fn reserve_some(table: &mut Table, reserved: usize, mut wanted: usize, reserve: Reserve) -> Result<usize> {
    while wanted > 0 {
        match reserve(table, reserved + wanted) {
            Ok(()) => break,
            Err(DeviceError::MemoryFull { .. } | DeviceError::TableFull { .. }) => wanted /= 2,
            Err(error) => return Err(error),
        }
    }
    Ok(wanted)
}
