//! Chooses the segments to seal next.

use std::ops::Range;

use truenear_device::code_bytes;

use crate::multi_device::MultiDeviceView;
use crate::queue::Segment;
use crate::table::TableView;

/// Fewer pending rows than this cost less to scan than to seal. Forced cells take far fewer.
const PENDING_ROWS_MIN: [u32; 2] = [1024, 24];
/// While writes go on, pending rows wait until they are one part in this many of the table.
const PENDING_PARTS: u32 = 32;
/// The same for a table that is sealed by tenant, where every search tests the filter on every pending row. It also
/// bounds the rows whose tenant has changed.
const TENANT_PENDING_PARTS: u32 = 1024;
/// A run is merged with the newer ones unless it has more than this many times their rows. So a table has few
/// runs, and a row is rewritten few times.
const RUN_RATIO: u32 = 2;

/// How soon pending rows are sealed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Rows are pouring in, so any cells would soon be outgrown. Only those of an index are filled.
    Loading,
    /// Writes go on, and sealing waits for a good share of new rows.
    Writing,
    /// Writes have paused, so as few rows are sealed as are worth it.
    Paused,
    /// Every row is sealed.
    Thorough,
}

impl TableView {
    /// Whether its rows are sealed at all.
    pub(super) fn seals(&self) -> bool {
        let backend = &self.table.queue.backend;
        backend.reads_cells || self.forces_cells()
    }

    fn forces_cells(&self) -> bool {
        self.table.queue.backend.forces_cells()
    }

    /// With no partition and no tenants, a segment that is still coded on the last partition is pending too.
    fn is_pending(&self, segment: &Segment) -> bool {
        let is_due = match self.partition {
            Some(_) => self.seals(),
            None => segment.sealed.is_some() || self.tenants.is_some(),
        };
        is_due && segment.live > 0 && self.current(segment).is_none()
    }

    fn pending_rows(&self) -> u32 {
        self.segments.iter().filter(|it| self.is_pending(it)).map(|it| it.live).sum()
    }

    fn pending_rows_min(&self, urgency: Urgency) -> u32 {
        let least = PENDING_ROWS_MIN[usize::from(self.forces_cells())];
        let is_stale = |it: &Segment| it.sealed.is_some() && self.is_pending(it);
        match &self.partition {
            _ if urgency == Urgency::Thorough || self.segments.iter().any(is_stale) => 1,
            // A scan of a cell reads a whole tile for a range of one row.
            Some(it) if !it.is_index && !it.is_centred && !self.forces_cells() => {
                let share = if urgency == Urgency::Paused { 0 } else { self.live_rows() / PENDING_PARTS };
                least.max(2 * it.centroids.count()).max(share)
            }
            None if urgency < Urgency::Paused => least.max(self.live_rows() / TENANT_PENDING_PARTS),
            _ => least,
        }
    }

    /// Pending segments, or those with many rows whose tenant has changed, or else runs to merge.
    pub(super) fn next_window(&self, urgency: Urgency) -> Option<Range<usize>> {
        let first = self.segments.iter().position(|it| self.is_pending(it));
        if let Some(first) = first.filter(|_| self.pending_rows() >= self.pending_rows_min(urgency)) {
            let pending = self.segments[first..].iter().take_while(|it| self.is_pending(it)).count();
            return Some(first..first + self.room_for(&self.segments[first..first + pending]).max(1));
        }
        if urgency == Urgency::Loading {
            return None;
        }
        let strays_min =
            if urgency == Urgency::Thorough { 1 } else { self.pending_rows_min(Urgency::Writing) };
        if let Some(straying) = self.straying_segments(strays_min as usize) {
            return Some(straying.start..straying.start + self.room_for(&self.segments[straying]).max(1));
        }
        // From the newest on, a window takes in older runs for as long as they are small beside it.
        let (mut window, mut rows, mut runs) = (self.segments.len()..self.segments.len(), 0, 0);
        for run in self.segments.chunk_by(|a, b| a.run() == b.run()).rev() {
            let own_rows: u32 = run.iter().filter(|it| self.current(it).is_some()).map(|it| it.live).sum();
            let wider = window.start - run.len()..window.end;
            if (1..=RUN_RATIO.saturating_mul(rows)).contains(&own_rows)
                && self.room_for(&self.segments[wider.clone()]) == wider.len()
            {
                (window, rows, runs) = (wider, rows + own_rows, runs + 1);
            } else if runs > 1 {
                break;
            } else {
                (window, rows, runs) = (wider.start..window.start, own_rows, 1);
            }
        }
        (runs > 1).then_some(window)
    }

    /// How many of these segments there is room to copy, beside one for staging, in half of the memory that rows could
    /// still take. A device always keeps room to copy one alone.
    fn room_for(&self, segments: &[Segment]) -> usize {
        let host = self.device.placement.as_ref().map(|placement| placement.host.ledger.spare_bytes(0));
        let own = self.table.queue.backend.ledger.spare_bytes(0);
        let mut left = [own, host.unwrap_or(0)].map(|spare| spare / 2);
        let largest = segments.iter().map(Segment::capacity).max().unwrap_or(0);
        let staging = &mut left[usize::from(self.table.is_overflow)];
        *staging = staging.saturating_sub(self.table.queue.segment_bytes(&self.field(), largest, false));
        let takes = |segment: &&Segment| {
            let wanted = segment.memory.placement().1;
            left.iter_mut()
                .zip(wanted)
                .all(|(left, wanted)| left.checked_sub(wanted).map(|rest| *left = rest).is_some())
        };
        segments.iter().take_while(takes).count()
    }
}

impl MultiDeviceView {
    /// The live rows that wait to be sealed on its partition.
    pub fn pending_rows(&self) -> u64 {
        self.tables().map(|table| u64::from(table.pending_rows())).sum()
    }

    /// The live rows on devices that seal theirs.
    pub fn sealable_rows(&self) -> u64 {
        self.tables().filter(|table| table.seals()).map(|table| u64::from(table.live_rows())).sum()
    }

    /// About the device memory of its centroids and its directories of cells.
    pub fn cell_bytes(&self) -> u64 {
        let centroid_bytes = 5 * code_bytes(&self.field()) as u64 + 24;
        let cells = self.tables().filter_map(|table| table.cells.as_ref());
        cells
            .map(|cells| u64::from(cells.count()) * centroid_bytes + 8 * u64::from(cells.range_count()))
            .sum()
    }
}
