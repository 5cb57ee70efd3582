//! Gives back the memory of dead rows, one segment at a time.

use std::ops::Range;

use truenear_device::Result;

use super::{CAPACITY_MIN, Table, new_layout, set_bits};
use crate::placement::Need;
use crate::queue::Segment;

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
        let merged = self.merge(window.clone(), self, Need::Compaction { is_split })?;
        self.splice(window, merged);
        Ok(true)
    }

    /// Puts a segment whose rows are all live, or none, in place of any number. No room may be reserved.
    pub(super) fn splice(&mut self, window: Range<usize>, segment: Option<Segment>) {
        let words = self.segment_rows() as usize / 32;
        let (old, start) = (self.live.clone(), window.start * words);
        let (old_rest, rest) = (window.end * words, start + usize::from(segment.is_some()) * words);
        let end =
            if rest == old_rest { rest } else { self.segments.len() * words + rest.saturating_sub(old_rest) };
        for at in start..end {
            let word = at.checked_sub(rest).map_or(0, |along| old.word(old_rest + along));
            if self.live.word(at) != word {
                self.live.set(at, word);
            }
        }
        let rows = segment.as_ref().map_or(0, |segment| segment.rows);
        set_bits(&mut self.live, start * 32, rows as usize);
        self.live_count += rows;
        self.live_count -= self.segments.splice(window, segment).map(|old| old.live).sum::<u32>();
        self.version += 1;
        self.layout = new_layout();
    }

    /// Starts at the segment with the most dead rows, and takes in neighbours while their rows fit.
    fn next_window(&self, urgent: bool) -> Option<Range<usize>> {
        let (segments, full) = (self.used(), self.segment_rows());
        let dead = |at: usize| segments[at].rows - segments[at].live;
        let wasteful = |&at: &usize| dead(at) > 0 && (urgent || dead(at) >= segments[at].rows / 4);
        // The last segment is still filling, so merging it would only have it grow again.
        let mergeable =
            |&at: &usize| at + 2 < segments.len() && segments[at].live + segments[at + 1].live <= full;
        let emptiest = (0..segments.len()).filter(wasteful).max_by_key(|&at| dead(at));
        let seed = emptiest.or_else(|| (0..segments.len()).find(mergeable))?;

        let (mut window, mut rows) = (seed..seed + 1, segments[seed].live);
        if rows == 0 {
            return Some(window);
        }
        let mut takes = |segment: &Segment| {
            let fits = rows + segment.live <= full;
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

    /// Copies the live rows of some segments into a new one, which may be for another table.
    pub(super) fn merge(&self, window: Range<usize>, table: &Self, need: Need) -> Result<Option<Segment>> {
        let rows: u32 = self.segments[window.clone()].iter().map(|segment| segment.live).sum();
        if rows == 0 {
            return Ok(None);
        }
        let memory = table.allocate(rows.next_multiple_of(CAPACITY_MIN), need)?;
        let mut keys = Vec::with_capacity(rows as usize);
        for at in window {
            let (segment, start) = (&self.segments[at], at << self.shared.shift);
            let kept: Vec<u32> =
                (0..segment.rows).filter(|&row| self.live.bit(start + row as usize)).collect();
            let first = keys.len() as u32;
            keys.extend(kept.iter().map(|&row| segment.key(row)));
            memory.copy(first, &segment.memory, kept)?;
        }
        Ok(Some(Segment::with_keys(memory, keys)))
    }
}
