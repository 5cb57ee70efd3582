//! Gives back the memory of dead rows, one segment at a time.

use std::ops::{Range, RangeInclusive};

use truenear_device::Result;

use super::{CAPACITY_MIN, Table, new_layout};
use crate::placement::Need;
use crate::queue::{Lengths, Sealed, Segment};

impl Table {
    /// Whether a quarter of some segment is dead, or two could be one. `urgent`: whether any row is dead.
    pub fn wants_compaction(&self, urgent: bool) -> bool {
        self.next_window(urgent).is_some()
    }

    /// Rewrites adjacent segments as one, without their dead rows. Returns whether there was work to do.
    ///
    /// The old memory is free once the views that hold it are gone, so take a new view after each step.
    pub fn compact_step(&mut self, urgent: bool) -> Result<bool> {
        self.release();
        let Some(window) = self.next_window(urgent) else { return Ok(false) };
        let is_split = self.segments[window.clone()].iter().any(|segment| segment.memory.is_split());
        let merged = self.merge(window.clone(), 0..=u64::MAX, self, Need::Compaction { is_split })?;
        self.splice(window, merged.into_iter().collect());
        self.forget_positions();
        Ok(true)
    }

    /// Puts segments whose rows are all live in place of others. No room may be reserved.
    pub(super) fn splice(&mut self, window: Range<usize>, segments: Vec<Segment>) {
        let words = self.segment_rows() as usize / 32;
        let (old, start) = (self.live.clone(), window.start * words);
        let (old_rest, rest) = (window.end * words, start + segments.len() * words);
        let end =
            if rest == old_rest { rest } else { self.segments.len() * words + rest.saturating_sub(old_rest) };
        for at in start..end {
            let word = at.checked_sub(rest).map_or(0, |along| old.word(old_rest + along));
            if self.live.word(at) != word {
                self.live.set(at, word);
            }
        }
        self.live_count -= (start..old_rest).map(|at| old.word(at).count_ones()).sum::<u32>();
        let new = window.start..window.start + segments.len();
        self.segments.splice(window, segments);
        new.clone().for_each(|at| self.set_live(at, 0));
        if let Some(points) = &mut self.points {
            let before = &self.segments[..new.start];
            points.count = before.iter().map(|segment| segment.points).sum();
            points.rows = before.iter().map(|segment| segment.rows).sum();
            (new.start..self.segments.len()).for_each(|at| self.list_points(at, 0));
        }
        self.rebuild_directory();
        self.version += 1;
        self.layout = new_layout();
    }

    /// Starts at the segment with the most dead rows, and takes in neighbours of the same run while their rows fit.
    fn next_window(&self, urgent: bool) -> Option<Range<usize>> {
        let (segments, full) = (self.used(), self.segment_rows());
        let dead = |at: usize| segments[at].rows - segments[at].live;
        let wasteful = |&at: &usize| dead(at) > 0 && (urgent || dead(at) >= segments[at].rows / 4);
        // The last segment is still filling, so merging it would only have it grow again.
        let mergeable = |&at: &usize| {
            at + 2 < segments.len()
                && segments[at].run() == segments[at + 1].run()
                && segments[at].live + segments[at + 1].live <= full
        };
        let emptiest = (0..segments.len()).filter(wasteful).max_by_key(|&at| dead(at));
        let seed = emptiest.or_else(|| (0..segments.len()).find(mergeable))?;

        let (mut window, mut rows) = (seed..seed + 1, segments[seed].live);
        if rows == 0 {
            return Some(window);
        }
        let mut takes = |segment: &Segment| {
            let fits = rows + segment.live <= full && segment.run() == segments[seed].run();
            rows += if fits { segment.live } else { 0 };
            fits
        };
        while segments.get(window.end).is_some_and(&mut takes) {
            window.end += 1;
        }
        while segments[..window.start].last().is_some_and(&mut takes) {
            window.start -= 1;
        }
        Some(window)
    }

    /// Copies the live rows at these positions into a new segment, which may be for another table. Either all the
    /// segments of the window are of one run, or none is sealed.
    pub(super) fn merge(
        &self,
        window: Range<usize>,
        positions: RangeInclusive<u64>,
        table: &Self,
        need: Need,
    ) -> Result<Option<Segment>> {
        let kept = |at: usize| {
            let (segment, start) = (&self.segments[at], at << self.shared.shift);
            let is_kept = |&point: &u32| {
                self.live.bit(start + segment.rows_of(point).start as usize)
                    && positions.contains(&segment.key(point))
            };
            (segment, (0..segment.points).filter(is_kept).collect::<Vec<_>>())
        };
        let kept: Vec<_> = window.map(kept).collect();
        let points =
            || kept.iter().flat_map(|(segment, own)| own.iter().map(move |&point| (*segment, point)));
        let keys: Vec<u64> = points().map(|(segment, point)| segment.key(point)).collect();
        if keys.is_empty() {
            return Ok(None);
        }
        let lengths =
            Lengths::Each(points().map(|(segment, point)| segment.rows_of(point).len() as u32).collect());
        let cells = points().filter_map(|(segment, row)| Some(segment.sealed.as_ref()?.cell_of(row)));
        let sealed = kept[0].0.sealed.as_ref().map(|old| Sealed::new(old.partition.clone(), old.run, cells));
        let memory = table.allocate((lengths.rows() as u32).next_multiple_of(CAPACITY_MIN), need)?;
        memory.set_coding(table.shared.coding(sealed.as_ref()));
        for (segment, points) in kept {
            let rows = points.into_iter().flat_map(|point| segment.rows_of(point)).collect();
            memory.copy(memory.filled(), &segment.memory, rows)?;
        }
        let mut merged = Segment::with_keys(memory, keys, &lengths);
        merged.sealed = sealed;
        Ok(Some(merged))
    }
}
