//! Chooses the devices for new rows, and reserves their room.
//!
//! Rows go to one device until a segment is full, and then to the one with the largest share of its memory free. Those
//! that no device has room for go to the CPU in the same way.

use std::collections::VecDeque;

use truenear_device::{DeviceError, MemoryUse, Result};

use super::Placement;

/// One device's share of a field. It has a table of its own and, if `overflows`, one on the CPU.
pub(crate) trait Destination {
    fn device(&self) -> (MemoryUse, Option<&Placement>);
    fn live_rows(&self) -> usize;
    /// The rows in the table's last segment and in a full one, or `None` if the table may not take new rows.
    fn open(&mut self, overflows: bool) -> Result<Option<(usize, usize)>>;
    /// As [`Table::reserve`](crate::Table::reserve), for a table that is open.
    fn reserve(&mut self, overflows: bool, rows: usize, is_tight: bool) -> Result<()>;
}

/// Consecutive rows for one device's table, or for its overflow.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowPlacement {
    pub device: usize,
    pub overflows: bool,
    pub rows: usize,
}

/// Places `rows`, going on with device number `last`, which took the last row. After a failure the tables may hold room
/// that nothing will use.
pub(crate) fn place_rows(
    devices: &mut [impl Destination],
    last: Option<usize>,
    rows: usize,
    is_tight: bool,
) -> Result<VecDeque<RowPlacement>> {
    let total = devices.iter().map(Destination::live_rows).sum::<usize>() + rows;
    let (mut placed, mut left, mut last) = (VecDeque::new(), rows, last.filter(|_| total > rows));
    for overflows in [false, true] {
        let mut open: Vec<_> = devices.iter_mut().map(|it| it.open(overflows)).collect::<Result<_>>()?;
        let mut reserved = vec![0; devices.len()];
        while left > 0 {
            // A field that one segment could hold stays where it is, however often it is overwritten.
            let goes_on = |&at: &usize| {
                open[at]
                    .is_some_and(|(held, full)| total <= full || !(held + reserved[at]).is_multiple_of(full))
            };
            let emptiest = || {
                let shares =
                    (0..open.len()).filter(|&at| open[at].is_some()).map(|at| (at, used_share(&devices[at])));
                shares.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
            };
            let Some(at) = last.filter(goes_on).or_else(emptiest) else { break };
            let Some((held, full)) = open[at] else { break };
            let wanted = left.min(full - (held + reserved[at]) % full);
            match reserve_some(wanted, |rows| devices[at].reserve(overflows, reserved[at] + rows, is_tight))?
            {
                0 => open[at] = None,
                rows => {
                    placed.push_back(RowPlacement { device: at, overflows, rows });
                    reserved[at] += rows;
                    (left, last) = (left - rows, Some(at));
                }
            }
        }
        if left == 0 {
            return Ok(placed);
        }
    }
    Err(match devices.iter().find_map(|it| it.device().1) {
        Some(it) => {
            DeviceError::TiersFull { rows: left, host_bytes_max: it.host.ledger.usage().budget_bytes }
        }
        None => DeviceError::DevicesFull { devices: devices.len(), rows: left },
    })
}

/// What a device holds for its budget, counting what it has spilled.
fn used_share(destination: &impl Destination) -> f64 {
    let (memory, placement) = destination.device();
    let spilled_bytes = placement.map_or(0, |it| it.stats().host_bytes.iter().sum());
    (memory.row_bytes + spilled_bytes) as f64 / memory.budget_bytes as f64
}

/// Reserves up to `wanted` rows, and returns how many: none only if not one fits.
fn reserve_some(mut wanted: usize, mut reserve: impl FnMut(usize) -> Result<()>) -> Result<usize> {
    while wanted > 0 {
        match reserve(wanted) {
            Ok(()) => break,
            Err(DeviceError::MemoryFull { .. } | DeviceError::TableFull { .. }) => wanted /= 2,
            Err(error) => return Err(error),
        }
    }
    Ok(wanted)
}
