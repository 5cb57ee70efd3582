//! Cuts the rows that a scan reads into tasks, which threads take in turn.

use std::ops::Range;

use truenear_device::{Rows, TILE_ROWS};

use crate::Cpu;

/// Queries that can be multiplied by a code in the time that it takes to come from memory.
pub(super) const QUERIES_A_READ: usize = 8;
const TASK_ROWS_MIN: usize = 256;
const TASK_ROWS_MAX: usize = 8192;

/// Some rows, and the queries that read them.
pub(super) struct Task<'a> {
    /// Each lies in one segment.
    pub ranges: Vec<Range<u32>>,
    pub queries: &'a [u32],
    /// The cell on whose centroid the rows are coded, if they are.
    pub centred_on: Option<u32>,
}

impl<'a> Task<'a> {
    pub fn of_every_row(rows: &Rows<Cpu>, queries: &'a [u32]) -> Self {
        let range = |(&(_, count), at): (&(_, u32), u32)| at << rows.shift..(at << rows.shift) + count;
        Self { ranges: rows.segments.iter().zip(0..).map(range).collect(), queries, centred_on: None }
    }

    /// How many times as long it takes for a row as reading that row does.
    fn weight(&self) -> usize {
        self.queries.len().div_ceil(QUERIES_A_READ)
    }

    /// Its time, as a number of rows that could be read.
    pub fn work(&self) -> usize {
        self.weight() * self.ranges.iter().map(Range::len).sum::<usize>()
    }
}

/// Cuts tasks, which keep their order. They get shorter towards the end, so that the threads finish together.
pub(super) fn cut(tasks: Vec<Task>, threads: usize) -> Vec<Task> {
    let (mut left, mut pieces) = (tasks.iter().map(Task::work).sum::<usize>(), Vec::new());
    for task in tasks.iter().filter(|task| !task.queries.is_empty()) {
        let mut room = 0;
        for Range { mut start, end } in task.ranges.iter().cloned() {
            while start < end {
                if room == 0 {
                    room = (left / (3 * threads * task.weight())).clamp(TASK_ROWS_MIN, TASK_ROWS_MAX) as u32;
                    pieces.push(Task { ranges: Vec::new(), ..*task });
                }
                let stop = (u64::from(start) + u64::from(room)).next_multiple_of(TILE_ROWS.into());
                let stop = stop.min(end.into()) as u32;
                let last = pieces.len() - 1;
                pieces[last].ranges.push(start..stop);
                left -= (stop - start) as usize * task.weight();
                (room, start) = (room.saturating_sub(stop - start), stop);
            }
        }
    }
    pieces
}
