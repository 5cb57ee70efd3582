//! Chooses the devices for new rows, and reserves their room.

use std::collections::VecDeque;

use truenear_device::{DeviceError, Result};

use super::stack::Stack;
use crate::table::Table;

pub(super) type Reserve = fn(&mut Table, usize) -> Result<()>;

/// A view numbers the rows of all its tables in 32 bits.
const SPAN_ROWS_MAX: u64 = u32::MAX as u64;

/// Consecutive rows for one device's table, or for its overflow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stint {
    pub table: usize,
    pub overflows: bool,
    pub rows: usize,
}

/// Places `rows` on the devices, and those that none has room for in their overflows. After a failure the tables
/// may hold room that nothing will use.
pub(super) fn plan(
    stacks: &mut [Stack],
    current: Option<usize>,
    rows: usize,
    reserve: Reserve,
) -> Result<VecDeque<Stint>> {
    let total = stacks.iter().map(|stack| stack.live_rows() as usize).sum::<usize>() + rows;
    let mut planner =
        Planner { stints: VecDeque::new(), left: rows, last: current.filter(|_| total > rows), total };
    for overflows in [false, true] {
        if planner.left > 0 {
            let tables = stacks.iter_mut().map(|stack| stack.open(overflows)).collect::<Result<_>>()?;
            planner.fill(tables, overflows, reserve)?;
        }
    }
    if let rows @ 1.. = planner.left {
        let host = stacks.iter().find_map(|stack| stack.table.device().host_memory());
        return Err(match host {
            Some(host) => DeviceError::TiersFull { rows, host_bytes_max: host.budget_bytes },
            None => DeviceError::DevicesFull { devices: stacks.len(), rows },
        });
    }
    if stacks.iter().flat_map(Stack::tables).map(Table::span_rows).sum::<u64>() > SPAN_ROWS_MAX {
        return Err(DeviceError::TableFull { rows_max: SPAN_ROWS_MAX });
    }
    Ok(planner.stints)
}

struct Planner {
    stints: VecDeque<Stint>,
    left: usize,
    last: Option<usize>,
    /// The field's live rows, with those being placed.
    total: usize,
}

impl Planner {
    /// Places what fits in the tables given, going on with the last one used while its last segment has room.
    fn fill(&mut self, mut tables: Vec<Option<&mut Table>>, overflows: bool, reserve: Reserve) -> Result<()> {
        let mut reserved = vec![0; tables.len()];
        while self.left > 0 {
            // A field that one segment could hold stays where it is, however often it is overwritten.
            let goes_on = |&at: &usize| {
                tables[at].as_ref().is_some_and(|table| {
                    let full = table.segment_rows() as usize;
                    self.total <= full || !(table.last_rows() + reserved[at]).is_multiple_of(full)
                })
            };
            let Some(at) = self.last.filter(goes_on).or_else(|| emptiest(&tables)) else { break };
            let Some(table) = &mut tables[at] else { break };
            let full = table.segment_rows() as usize;
            let wanted = self.left.min(full - (table.last_rows() + reserved[at]) % full);
            match reserve_some(table, reserved[at], wanted, reserve)? {
                0 => tables[at] = None,
                rows => {
                    self.stints.push_back(Stint { table: at, overflows, rows });
                    reserved[at] += rows;
                    self.left -= rows;
                    self.last = Some(at);
                }
            }
        }
        Ok(())
    }
}

/// The first table whose device holds the least for its budget, counting what it has spilled.
fn emptiest(tables: &[Option<&mut Table>]) -> Option<usize> {
    let used_share = |table: &Table| {
        let (memory, spilled) = (table.card().memory(), table.card().tiers().host_bytes);
        (memory.row_bytes + spilled.iter().sum::<u64>()) as f64 / memory.budget_bytes as f64
    };
    let open = tables.iter().enumerate().filter_map(|(at, table)| Some((at, table.as_deref()?)));
    open.min_by(|a, b| used_share(a.1).total_cmp(&used_share(b.1))).map(|(at, _)| at)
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
