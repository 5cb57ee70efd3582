//! Scripts the scans of a search by cells. A reader is one query in one cell.
//!
//! In a centred table each reader needs a code of its own, so the cells are read in rounds that have room for those.

use truenear_device::{Batch, BatchSize, Rows, TILE_ROWS, Visits};

use super::cells::CellPlan;
use crate::Wgpu;
use crate::job::script::{Script, Space};
use crate::kernels::params::{CellRange, Frame};
use crate::kernels::{Kernel, TEAM_THREADS, params};
use crate::rows::centred::put_centres;
use crate::rows::spans;

/// The queries that a scan's threads take at once, where a tile has about this many readers.
pub(super) fn scan_queries(readers: u32) -> u32 {
    match readers {
        ..=1 => 1,
        2..=4 => 4,
        _ => 8,
    }
}

/// Enough that few of a query's best k rows fall into the same one.
fn seed_groups(size: &BatchSize) -> u32 {
    (8 * size.k_max).max(256)
}

/// About the most of the workspace that a batch takes for its cells. `round_bytes` is the room of one round.
pub(super) fn bytes(size: &BatchSize, round_bytes: u64) -> u64 {
    let (queries, cells) = (size.queries as u64, u64::from(size.cells));
    let seeds = if cells > 0 { 4 * queries * u64::from(seed_groups(size)) } else { 0 };
    match size {
        BatchSize { is_centred: true, .. } => seeds + 16 * queries * cells + round_bytes,
        _ => seeds + 4 * queries * cells,
    }
}

pub(super) struct Writer<'a> {
    plan: &'a CellPlan<'a>,
    size: BatchSize,
    /// In a centred table, the place of each visited cell's centre among the quads, and the readers in one round.
    centres: Vec<u32>,
    round_readers: u32,
    recentred_at: u32,
}

impl<'a> Writer<'a> {
    pub fn new(script: &mut Script, plan: &'a CellPlan<'a>, batch: &Batch, round_bytes: u64) -> Self {
        let (cells, size) = (plan.cells, batch.size);
        let mut writer = Self { plan, size, centres: Vec::new(), round_readers: u32::MAX, recentred_at: 0 };
        if !cells.is_centred {
            return writer;
        }
        let (frame, all) =
            (Frame::from(&size.field), || plan.visits.iter().chain([&plan.seeds]).flat_map(Visits::iter));
        let (readers, quads) =
            (all().map(|(_, queries)| queries.len() as u64).sum::<u64>(), u64::from(frame.chunks + 2));
        writer.round_readers = readers.min(round_bytes / 16 / quads).max(size.queries as u64) as u32;
        writer.recentred_at = script.take(Space::Quads, u64::from(writer.round_readers) * quads);

        let mut visited: Vec<_> = all().map(|(cell, _)| cell).collect();
        visited.sort_unstable();
        visited.dedup();
        let table_centre: Vec<_> =
            batch.centre.to_f64(frame.dimension as usize).iter().map(|&value| value as f32).collect();
        let centre =
            |&cell: &u32| if cell < cells.count() { cells.centroids.row(cell) } else { &table_centre };
        writer.centres = vec![0; cells.count() as usize + 1];
        for (&cell, at) in visited.iter().zip(put_centres(script, &frame, visited.iter().map(centre))) {
            writer.centres[cell as usize] = at;
        }
        writer
    }

    /// Returns the task whose sample they are.
    pub fn scan_seeds(
        &self,
        script: &mut Script,
        rows: &Rows<Wgpu>,
        task: &params::Search,
    ) -> params::Search {
        let sample_groups = seed_groups(&self.size).min(task.capacity);
        let sample_at = script.take(Space::Counters, u64::from(task.queries) * u64::from(sample_groups));
        let task = params::Search {
            sample_at,
            sample_groups,
            sample_thinning: 1,
            samples_rows: 1,
            is_sample: 1,
            is_seed: 1,
            ..*task
        };
        self.scan(script, rows, task, &self.plan.seeds);
        task
    }

    /// Returns false if every row is to be scanned instead.
    pub fn scan_cells(&self, script: &mut Script, rows: &Rows<Wgpu>, task: &params::Search) -> bool {
        self.plan.visits.as_ref().inspect(|visits| self.scan(script, rows, *task, visits)).is_some()
    }

    fn scan(&self, script: &mut Script, rows: &Rows<Wgpu>, mut task: params::Search, visits: &Visits) {
        let (cells, frame) = (self.plan.cells, Frame::from(&rows.field));
        let readers: Vec<u32> = visits.iter().flat_map(|(_, queries)| queries).copied().collect();
        (task.readers_at, task.recentred_at) = (script.put(&readers), self.recentred_at);
        if cells.is_centred {
            let centres = visits
                .iter()
                .flat_map(|(cell, queries)| queries.iter().map(move |_| self.centres[cell as usize]));
            task.centres_at = script.put(&centres.collect::<Vec<_>>());
        }
        let queries =
            scan_queries((readers.len() as f32 / visits.iter().count().max(1) as f32).round() as u32);
        let kernel = Kernel::Scan {
            queries,
            is_narrow: task.axes_width > 0 && task.is_sample == 0,
            is_by_cells: true,
        };
        let mut visits = visits.iter().peekable();
        while visits.peek().is_some() {
            task.first_reader = task.end_reader;
            // Each segment's ranges, and their items.
            let mut listed = vec![(Vec::new(), 0); rows.segments.len()];
            while let Some((cell, own)) = visits.next_if(|(_, own)| {
                task.end_reader - task.first_reader + own.len() as u32 <= self.round_readers
            }) {
                let (first_reader, readers) = (task.end_reader, own.len() as u32);
                for range in cells.ranges_of(cell) {
                    let (ranges, items) = &mut listed[(range.start >> rows.shift) as usize];
                    ranges.push(CellRange {
                        first_row: range.start,
                        end_row: range.end,
                        first_reader,
                        readers,
                        first_item: *items,
                    });
                    *items +=
                        (range.end.div_ceil(TILE_ROWS) - range.start / TILE_ROWS) * readers.div_ceil(queries);
                }
                task.end_reader += readers;
            }
            if cells.is_centred {
                let groups = (task.end_reader - task.first_reader).div_ceil(TEAM_THREADS / frame.lanes);
                script.run(Kernel::Recentre, groups, &frame, &task);
            }
            for ((segment, span), (ranges, items)) in spans(rows).zip(listed) {
                let task =
                    params::Search { ranges_at: script.put(&ranges), ranges: ranges.len() as u32, ..task };
                segment.run_on(script, &span, kernel, items.div_ceil(kernel.threads() / 32), &task);
            }
        }
    }
}
