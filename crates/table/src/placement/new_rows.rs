//! Chooses the devices for new rows, and reserves their room.
//!
//! Rows go to one device until a segment is full, and then to the one with the largest share of its memory free. Those
//! that no device has room for go to the CPU in the same way.

use std::collections::VecDeque;

use truenear_device::{DeviceError, MemoryUse, Result};

use super::Placement;
use crate::queue::Lengths;

/// One device's share of a field. It has a table of its own and, if `overflows`, one on the CPU.
pub(crate) trait Destination {
    fn device(&self) -> (MemoryUse, Option<&Placement>);
    fn live_rows(&self) -> usize;
    /// The rows in the table's last segment and in a full one, or `None` if the table may not take new rows.
    fn open(&mut self, overflows: bool) -> Result<Option<(usize, usize)>>;
    /// As [`Table::reserve`](crate::Table::reserve), for a table that is open.
    fn reserve(&mut self, overflows: bool, lengths: &Lengths, is_tight: bool) -> Result<()>;
}

/// Consecutive points for one device's table, or for its overflow.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowPlacement {
    pub device: usize,
    pub overflows: bool,
    pub points: usize,
}

/// Places new points, going on with device number `last`, which took the last row. After a failure the tables may hold room
/// that nothing will use.
pub(crate) fn place_rows(
    devices: &mut [impl Destination],
    last: Option<usize>,
    lengths: &Lengths,
    is_tight: bool,
) -> Result<VecDeque<RowPlacement>> {
    let held: usize = devices.iter().map(Destination::live_rows).sum();
    let total = held + lengths.rows();
    let (mut placed, mut done, mut last) = (VecDeque::new(), 0, last.filter(|_| held > 0));
    for overflows in [false, true] {
        let mut open: Vec<_> = devices.iter_mut().map(|it| it.open(overflows)).collect::<Result<_>>()?;
        let mut reserved = vec![Lengths::Ones(0); devices.len()];
        while done < lengths.points() {
            let next = lengths.slice(done..done + 1).rows();
            // The rows before the next point, in the segment that takes it.
            let before = |(filled, full): (usize, usize)| if filled + next > full { 0 } else { filled };
            // A field that one segment could hold stays where it is, however often it is overwritten.
            let goes_on =
                |&at: &usize| open[at].is_some_and(|it @ (_, full)| total <= full || before(it) > 0);
            let emptiest = || {
                let shares =
                    (0..open.len()).filter(|&at| open[at].is_some()).map(|at| (at, used_share(&devices[at])));
                shares.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
            };
            let Some(at) = last.filter(goes_on).or_else(emptiest) else { break };
            let Some((filled, full)) = open[at].map(|it| (before(it), it.1)) else { break };
            let wanted = lengths.fitting(done, full - filled);
            let with = |points| reserved[at].joined(&wanted.slice(0..points));
            match reserve_some(wanted.points(), |points| {
                devices[at].reserve(overflows, &with(points), is_tight)
            })? {
                0 => open[at] = None,
                points => {
                    placed.push_back(RowPlacement { device: at, overflows, points });
                    open[at] = Some((filled + wanted.slice(0..points).rows(), full));
                    (reserved[at], done, last) = (with(points), done + points, Some(at));
                }
            }
        }
        if done == lengths.points() {
            return Ok(placed);
        }
    }
    let left = lengths.slice(done..lengths.points()).rows();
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

/// Reserves up to `wanted` points, and returns how many: none only if not one fits.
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
