//! Rewrites adjacent segments with their rows sorted by a group number, and puts the result in their place.
//!
//! The rewriting needs only a view, so writes go on meanwhile. Only the splice needs the writer.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use truenear_core::Words;
use truenear_device::{DeviceError, Result, Row};

use super::{CAPACITY_MIN, Table, TableView, new_layout};
use crate::placement::Need;
use crate::queue::{
    Allocation, Coding, Command, Lengths, Partition, Permutation, Sealed, Segment, TableState, find_row,
};

/// New segments with the live rows of a range of positions, sorted by group.
#[derive(Debug)]
pub struct Run {
    table: Arc<TableState>,
    /// That of the view which it was made from.
    arrangement: u64,
    range: RangeInclusive<u64>,
    segments: Vec<Segment>,
    /// For each of its rows in their old order, the old position and the place in the run.
    old_positions: Vec<u64>,
    places: Vec<u32>,
    pub(super) permutation: Arc<Permutation>,
    /// The tenants that it was sorted by, if any.
    layers: Arc<[Words]>,
}

impl TableView {
    /// Sorts `rows`, which are all the live ones of `window` and at least one, by their `groups`. With a partition,
    /// the groups are its cells. The new segments are sealed on those, or else on any tenants. `advance` hears the share
    /// that is done, and may stop the work. Blocks.
    pub(crate) fn sort_rows<E: From<DeviceError>>(
        &self,
        window: Range<usize>,
        (rows, groups): (&[Row], &[u32]),
        partition: Option<&Arc<Partition>>,
        mut advance: impl FnMut(f64) -> Result<(), E>,
    ) -> Result<Run, E> {
        let (shift, old) = (self.table.shift, &self.segments[window.clone()]);
        let range = *old[0].positions().start()..=*old[old.len() - 1].positions().end();
        let mut order: Vec<u32> = (0..rows.len() as u32).collect();
        order.sort_by_key(|&at| groups[at as usize]);

        let (run, mut segments, mut staging) = (new_layout(), Vec::new(), None);
        for (part, like) in order.chunks(1 << shift).zip(old) {
            let done = segments.len() << shift;
            advance(done as f64 / rows.len() as f64)?;
            let cells = part.iter().map(|&at| groups[at as usize]);
            let sealed = (partition.is_some() || self.tenants.is_some())
                .then(|| Sealed::new(partition.cloned(), run, cells));
            let memory = self.allocate_rows(part.len(), like.memory.is_split())?;
            memory.set_coding(self.table.coding(sealed.as_ref()));
            self.gather_rows(&memory, part.iter().map(|&at| rows[at as usize]), &mut staging)?;
            let mut segment = Segment::new(memory);
            segment.extend(range.start() + done as u64, &Lengths::Ones(part.len()));
            segment.sealed = sealed;
            if partition.is_none_or(|partition| !self.table.centres(partition)) {
                // With narrow codes from the start, the run costs searches no first pass.
                self.table.queue.send(Command::Project(self.of_segment(segment.clone()).rows));
            }
            segments.push(segment);
        }

        let mut places = vec![0; rows.len()];
        (0..).zip(&order).for_each(|(place, &at)| places[at as usize] = place);
        let mut place_of_row = vec![None; old.len() << shift];
        rows.iter()
            .zip(&places)
            .for_each(|(row, &place)| place_of_row[row.0 as usize - (window.start << shift)] = Some(place));
        let moved = |position| {
            Some(range.start() + u64::from(place_of_row[find_row(old, shift, position)? as usize]?))
        };
        let old_positions: Vec<u64> = rows.iter().map(|&row| self.position_at(row)).collect();
        let permutation = self.positions.after(range.clone(), &old_positions, moved);
        let (table, arrangement) = (self.table.clone(), self.arrangement);
        let layers = self.sealing_tenants().map(|tenants| tenants.layers.clone()).unwrap_or_default();
        Ok(Run { table, arrangement, range, segments, old_positions, places, permutation, layers })
    }

    pub(super) fn allocate_rows(&self, rows: usize, is_split: bool) -> Result<Arc<Allocation>> {
        let capacity = (rows as u32).next_multiple_of(CAPACITY_MIN);
        crate::placement::allocate(
            self.device.placement.as_deref(),
            &self.table,
            capacity,
            Need::Compaction { is_split },
        )
    }

    /// Fills a new segment with any of its rows, in the order given. `staging` serves later calls with no more rows.
    pub(super) fn gather_rows(
        &self,
        to: &Allocation,
        rows: impl Iterator<Item = Row>,
        staging: &mut Option<Arc<Allocation>>,
    ) -> Result<()> {
        let shift = self.table.shift;
        let mut moves: Vec<(Row, u32)> = rows.zip(0..).collect();
        moves.sort_unstable();
        let source = |own: &[(Row, u32)]| {
            let places = own.iter().map(|(row, _)| row.0 & ((1 << shift) - 1)).collect();
            (&*self.segments[(own[0].0.0 >> shift) as usize].memory, places)
        };
        let sources = moves.chunk_by(|a, b| a.0.0 >> shift == b.0.0 >> shift).map(source).collect();
        let places: Vec<u32> = moves.iter().map(|&(_, place)| place).collect();
        to.gather(sources, &places, || match staging {
            Some(staging) => Ok(staging.clone()),
            None => {
                let memory = self.allocate_rows(places.len(), false)?;
                memory.set_coding(Coding::Staging);
                Ok(staging.insert(memory).clone())
            }
        })
    }
}

impl Table {
    /// Puts a run in place of the rows that it was made from, less those deleted since. Returns false, and changes
    /// nothing, if the run is another table's or rows have been moved since. Take a new view afterwards.
    pub(crate) fn splice_run(&mut self, run: &Run) -> Result<bool> {
        if !Arc::ptr_eq(&run.table, &self.shared) || run.arrangement != self.arrangement {
            return Ok(false);
        }
        self.release();
        self.check_span()?;
        let (first, last) = (*run.range.start(), *run.range.end());
        let window = self.segments.partition_point(|it| *it.positions().end() < first)
            ..self.segments.partition_point(|it| *it.positions().start() <= last);
        // Appends and compaction may have put other rows in the first and the last of those segments.
        let rest = |at: usize, positions: RangeInclusive<u64>| {
            let Some(segment) = self.segments.get(at).filter(|_| window.contains(&at)) else {
                return Ok(None);
            };
            self.merge(at..at + 1, positions, self, Need::Compaction { is_split: segment.memory.is_split() })
        };
        let (head, tail) =
            (rest(window.start, 0..=first - 1)?, rest(window.end.wrapping_sub(1), last + 1..=u64::MAX)?);
        let live: u32 = self.segments[window.clone()].iter().map(|it| it.live).sum();
        let others: u32 = head.iter().chain(&tail).map(|it| it.rows).sum();
        let is_gone = |(position, _): &(&u64, &u32)| self.live_row(**position).is_none();
        let gone: Vec<u32> = match (live - others) as usize == run.places.len() {
            true => Vec::new(),
            false => {
                run.old_positions.iter().zip(&run.places).filter(is_gone).map(|(_, &place)| place).collect()
            }
        };
        self.splice(window, head.into_iter().chain(run.segments.iter().cloned()).chain(tail).collect());
        gone.into_iter().for_each(|place| self.remove_at(first + u64::from(place)));
        self.adopt(&run.permutation);
        if run.segments.iter().any(Segment::is_by_tenant) {
            self.review_strays(&run.layers);
        }
        self.shared.queue.send(Command::Project(self.view().rows));
        Ok(true)
    }

    /// Drops what it knows of positions that no segment has any more.
    pub(super) fn forget_positions(&mut self) {
        let used: Vec<_> = self.used().iter().map(Segment::positions).collect();
        self.positions.retain(&used);
    }

    /// Takes the positions of rows that have moved, here or in the table that it shares its keys with.
    pub(super) fn adopt(&mut self, permutation: &Arc<Permutation>) {
        self.positions.insert(permutation);
        self.forget_positions();
        self.arrangement += 1;
    }
}
