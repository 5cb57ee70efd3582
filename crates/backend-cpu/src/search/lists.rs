//! Scans the lists of a batch. A thread takes one list for several of its readers, so that they share its codes.

use std::sync::atomic::Ordering::Relaxed;

use truenear_core::Metric;
use truenear_device::{Batch, ListUse, Lists, Probes, Rows, TILE_ROWS};

use super::scan::{Exclusion, QUERIES_A_READ, lanes};
use super::top_k::{Key, TopK};
use crate::Cpu;
use crate::codes::bound::PreparedQuery;
use crate::codes::exact::{norm, signed_score};
use crate::codes::kernel::{BLOCK_ROWS, GROUP_MAX};
use crate::rows::lists::IndexMemory;

/// Scoring a centroid, and coding a query for a list, take as long as reading this many codes.
const CENTROID_ROWS: f64 = 4.0;
const READER_ROWS: f64 = 64.0;
/// Rows that a reader defers before it rescores the best of them.
const DEFERRED_MAX: usize = 4096;

/// A query that has no fault, and so reads lists.
pub(crate) struct Reader<'a> {
    pub query: usize,
    pub vector: &'a [f32],
    pub top: &'a TopK,
}

struct ListScan<'a> {
    cpu: &'a Cpu,
    rows: &'a Rows<'a, Cpu>,
    batch: &'a Batch<'a>,
    lists: &'a Lists,
    memory: &'a IndexMemory,
    /// One for each mask.
    excluded: Vec<Exclusion>,
    /// The scan of the table takes the rows from this one on.
    end_row: u32,
}

/// One reader in one list.
struct Visit<'a> {
    reader: &'a Reader<'a>,
    prepared: PreparedQuery,
    threshold: f32,
    /// Keyed by their bounds.
    deferred: Vec<Key>,
}

fn is_quicker(probes: &Probes, rows: f64) -> bool {
    let (lists, queries) = (probes.lists, probes.counts.len() as f64);
    let sharing = |readers: f64| readers.clamp(1.0, QUERIES_A_READ as f64);
    let visits: f64 = probes.counts.iter().map(|&count| f64::from(count)).sum();
    let pairs: f64 = probes.counts.iter().map(|&count| lists.rows_read(count)).sum();
    let read = pairs / sharing(visits / f64::from(lists.count()))
        + visits * READER_ROWS
        + queries * f64::from(lists.count()) * CENTROID_ROWS;
    read < (rows - f64::from(probes.tail_rows)) * queries / sharing(queries)
}

/// Adds the best rows of each reader's lists to its top k, and returns the block from which the table is yet to be
/// scanned. `None` if the batch is to be searched exactly.
pub(crate) fn scan_lists(cpu: &Cpu, rows: &Rows<Cpu>, batch: &Batch, readers: &[Reader]) -> Option<u32> {
    let probes = batch.probes.as_ref()?;
    let (lists, end) = (probes.lists, rows.tiles * TILE_ROWS);
    if probes.list_use == ListUse::Quickest
        && !cpu.always_scan
        && !is_quicker(probes, batch.live_count.into())
    {
        return None;
    }
    let first_block = if probes.tail_rows > 0 { lists.tail_row } else { end } / BLOCK_ROWS as u32;
    let scan = ListScan {
        cpu,
        rows,
        batch,
        lists,
        memory: cpu.indexes.get(&lists.storage).ok()?,
        excluded: Exclusion::of_masks(cpu, batch),
        end_row: first_block * BLOCK_ROWS as u32,
    };
    let dimension = rows.field.dimension as usize;
    let work = readers.len() * lists.count() as usize * dimension * CENTROID_ROWS as usize;
    let picked = cpu.threads.map(readers, work, |reader| scan.pick(reader, probes.counts[reader.query]));
    // Each query's best list comes first, and sets its threshold for the others.
    for is_first in [true, false] {
        let mut visits = Vec::new();
        for (reader, picked) in readers.iter().zip(&picked) {
            let (best, others) = picked.split_at(picked.len().min(1));
            visits.extend(if is_first { best } else { others }.iter().map(|key| (key.row(), reader)));
        }
        visits.sort_unstable_by_key(|&(list, _)| list);
        let groups = visits.chunk_by(|a, b| a.0 == b.0).flat_map(|visits| visits.chunks(GROUP_MAX));
        cpu.threads.map(groups, visits.len() * lists.typical_rows as usize * dimension, |group| {
            cpu.kernel.vectorised(
                #[inline(always)]
                || scan.read(group),
            );
        });
    }
    Some(first_block)
}

impl ListScan<'_> {
    /// The best lists that have rows, with the very best first.
    fn pick(&self, reader: &Reader, probes: u32) -> Vec<Key> {
        let mut values: Vec<f64> = reader.vector.iter().map(|&value| value.into()).collect();
        let mut metric = self.rows.field.metric;
        if metric == Metric::Cosine {
            let norm = norm(&values);
            values.iter_mut().for_each(|value| *value /= norm);
            metric = Metric::Dot;
        }
        let mut keys = Vec::with_capacity(self.lists.count() as usize);
        self.cpu.kernel.vectorised(
            #[inline(always)]
            || {
                for (centroid, list) in self.lists.storage.centroids.rows().zip(0..) {
                    if self.lists.rows_in(list) > 0 {
                        keys.push(Key::new(signed_score(metric, &values, centroid), list));
                    }
                }
            },
        );
        for kept in [probes as usize, 1] {
            if kept < keys.len() {
                keys.select_nth_unstable_by(kept, |a, b| b.cmp(a));
            }
            keys.truncate(probes as usize);
        }
        keys.shrink_to_fit();
        keys
    }

    #[inline(always)]
    fn read(&self, group: &[(u32, &Reader)]) {
        let (list, memory, kernel) = (group[0].0, self.memory, self.cpu.kernel);
        let mut visits = Vec::with_capacity(group.len());
        for &(_, reader) in group {
            let prepared = memory.encoders[list as usize].prepare(reader.vector, kernel);
            visits.push(Visit {
                reader,
                threshold: prepared.threshold(reader.top.floor()),
                prepared,
                deferred: Vec::new(),
            });
        }
        let (mut products, mut spare) = ([[0; BLOCK_ROWS]; GROUP_MAX], Vec::new());
        let tiles = self.lists.tiles_of(list);
        let slots = tiles.flat_map(|tile| (tile * TILE_ROWS..(tile + 1) * TILE_ROWS).step_by(BLOCK_ROWS));
        for (slot, left) in slots.zip((1..=self.lists.rows_in(list)).rev().step_by(BLOCK_ROWS)) {
            let (part, block) = memory.locate(slot);
            let (part, filled) = (&memory.parts[part], u32::MAX >> 32u32.saturating_sub(left));
            let mut codes = [&[][..]; GROUP_MAX];
            codes.iter_mut().zip(&visits).for_each(|(code, visit)| *code = &visit.prepared.code);
            kernel.products(
                &part.codes[block * memory.steps..][..memory.steps],
                &codes[..group.len()],
                &mut products,
            );
            for (visit, products) in visits.iter_mut().zip(&products) {
                for lane in
                    lanes(filled & visit.prepared.reaching(products, &part.terms[block], visit.threshold))
                {
                    let row = self.lists.row_of(part.serials[block][lane as usize]);
                    if let Some(row) = row.filter(|&row| self.is_allowed(visit.reader, row)) {
                        let (estimate, margin) =
                            visit.prepared.estimate(products, &part.terms[block], lane as usize);
                        visit.deferred.push(Key::new(estimate + margin, row));
                    }
                }
                if visit.deferred.len() >= DEFERRED_MAX {
                    self.rescore_deferred(visit, &mut spare);
                }
            }
        }
        visits.iter_mut().for_each(|visit| self.rescore_deferred(visit, &mut spare));
    }

    fn is_allowed(&self, reader: &Reader, row: u32) -> bool {
        let label = || {
            let (segment, place) = self.rows.locate(row);
            segment.label(place)
        };
        row < self.end_row
            && self.batch.queries[reader.query].mask.map_or(self.batch.live.bit(row as usize), |at| {
                let mask = &self.batch.masks[at];
                mask.live.bit(row as usize)
                    && self.excluded[at].word(row / 32) >> (row % 32) & 1 == 0
                    && mask.filter.is_none_or(|filter| filter.passes(label()))
            })
    }

    /// Rescores the deferred rows that can still matter, best bound first.
    fn rescore_deferred(&self, visit: &mut Visit, spare: &mut Vec<f32>) {
        let (top, mut found) = (visit.reader.top, Vec::new());
        visit.deferred.sort_unstable();
        while let Some(bound) = visit.deferred.pop().filter(|bound| bound.value() >= visit.threshold) {
            top.rescored.fetch_add(1, Relaxed);
            if top.score((self.rows, self.cpu.kernel), &visit.prepared.values, bound.row(), &mut found, spare)
            {
                top.merge(&mut found);
            }
            visit.threshold = visit.prepared.threshold(top.floor());
        }
        top.merge(&mut found);
        visit.deferred.clear();
    }
}
