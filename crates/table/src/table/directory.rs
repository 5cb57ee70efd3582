//! Keeps the directory of a table's cells, which back ends search by, in step with its segments.

use std::sync::Arc;

use truenear_core::{PAGE_LEN, Words};
use truenear_device::{Cells, Centroids};

use super::{Table, new_layout};
use crate::queue::{Partition, Sealed};

#[derive(Debug, Default)]
pub(super) struct Directory {
    /// `None` while no row is sealed.
    pub cells: Option<Cells>,
    /// The partitions whose centroids, one after another, are those of `cells`.
    partitions: Vec<Arc<Partition>>,
}

impl Table {
    /// Rows that are sealed on any other partition stay where they are until they are sealed again.
    pub(crate) fn set_partition(&mut self, partition: Option<Arc<Partition>>) {
        self.partition = partition.filter(|_| !self.shared.field.multi);
        self.rebuild_directory();
        self.version += 1;
        self.layout = new_layout();
    }

    /// Rows that are coded on centroids can be read only with those. So while there are any, the directory has the cells
    /// of each such partition, and all other rows count as unsealed.
    pub(super) fn rebuild_directory(&mut self) {
        let is_centred = |partition: &Partition| self.shared.centres(partition);
        for segment in &mut self.segments {
            let is_current = |it: &Sealed| it.suits(self.partition.as_ref(), self.tenants.is_some());
            segment.sealed.take_if(|it| !is_current(it) && !self.shared.is_centred(it));
        }
        let mut partitions = Vec::<Arc<Partition>>::new();
        for partition in
            self.segments.iter().filter_map(|segment| segment.sealed.as_ref()?.partition.as_ref())
        {
            if !partitions.iter().any(|known| Arc::ptr_eq(known, partition)) {
                partitions.push(partition.clone());
            }
        }
        let has_centred = partitions.iter().any(|it| is_centred(it));
        partitions.retain(|it| is_centred(it) == has_centred);
        let Directory { cells: old, partitions: old_partitions } = std::mem::take(&mut self.directory);
        let is_same = partitions.iter().map(Arc::as_ptr).eq(old_partitions.iter().map(Arc::as_ptr));
        let centroids = match (&partitions[..], &old) {
            ([], _) => return,
            ([only], _) => only.centroids.clone(),
            (_, Some(old)) if is_same => old.centroids.clone(),
            (all, _) => {
                let values = all.iter().flat_map(|it| it.centroids.values()).copied().collect();
                Centroids::new(self.shared.field, values).expect("centroids are whole and finite")
            }
        };
        let cells = self.list_cells(centroids, &partitions, has_centred, old);
        self.directory = Directory { cells: Some(cells), partitions };
    }

    fn list_cells(
        &self,
        centroids: Arc<Centroids>,
        partitions: &[Arc<Partition>],
        is_centred: bool,
        old: Option<Cells>,
    ) -> Cells {
        let count = centroids.count() as usize;
        let (mut listed, mut rows, mut radii) = (Vec::new(), vec![0; count + 1], vec![0.0; count]);
        for (at, segment) in self.used().iter().enumerate() {
            let start = (at as u32) << self.shared.shift;
            let place = |it: &Sealed| partitions.iter().position(|known| it.is_on(known));
            let Some((sealed, place)) = segment.sealed.as_deref().and_then(|it| Some((it, place(it)?)))
            else {
                listed.push((count, start, start + segment.rows));
                continue;
            };
            let first_cell: u32 = partitions[..place].iter().map(|it| it.centroids.count()).sum();
            let cells = sealed.spans.iter().map(|span| (first_cell + span.cell) as usize);
            listed.extend(
                cells.clone().zip(&sealed.spans).map(|(cell, it)| (cell, start + it.first, start + it.end)),
            );
            for (cell, &radius) in cells.zip(sealed.radii.get().into_iter().flatten()) {
                radii[cell] = radius.max(radii[cell]);
            }
        }
        listed.sort_by_key(|&(cell, ..)| cell);
        listed.iter().for_each(|&(cell, first, end)| rows[cell] += end - first);
        let sealed_rows: u32 = rows[..count].iter().sum();
        let squares: f64 = rows[..count].iter().map(|&rows| f64::from(rows).powi(2)).sum();

        // The arrays keep their lineage, so that a device updates its mirrors of them.
        let [starts, ranges, old_radii] = old.map(|it| [it.starts, it.ranges, it.radii]).unwrap_or_default();
        let start_of = |cell| listed.partition_point(|&(own, ..)| own < cell) as u32;
        Cells {
            centroids,
            starts: overwritten(starts, (0..count + 2).map(start_of)),
            ranges: overwritten(ranges, listed.iter().flat_map(|&(_, first, end)| [first, end])),
            radii: overwritten(old_radii, radii.into_iter().map(f32::to_bits).filter(|_| is_centred)),
            is_centred,
            sealed_rows,
            unsealed_rows: rows[count],
            typical_rows: squares / f64::from(sealed_rows),
        }
    }
}

impl Directory {
    /// Lists rows that were appended to the table's last segment, or that began a new one.
    pub fn append(&mut self, first: u32, count: u32, begins_segment: bool) {
        let Some(cells) = &mut self.cells else { return };
        let mut ranges = cells.range_count() as usize;
        if begins_segment {
            cells.ranges.set(2 * ranges, first);
            ranges += 1;
            cells.starts.set(cells.count() as usize + 1, ranges as u32);
        }
        cells.ranges.set(2 * ranges - 1, first + count);
        cells.unsealed_rows += count;
    }
}

/// Copies only the pages that change, so that a device's mirror takes only those.
fn overwritten(mut words: Words, values: impl Iterator<Item = u32>) -> Words {
    for (at, values) in values.collect::<Vec<_>>().chunks(PAGE_LEN).enumerate() {
        if words.page(at).is_none_or(|page| page[..values.len()] != *values) {
            words.page_mut(at)[..values.len()].copy_from_slice(values);
        }
    }
    words
}
