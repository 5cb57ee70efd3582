//! An IVF index in host memory. Each list's centroid is the centre of its codes, and of the queries that read it.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use truenear_core::DenseField;
use truenear_device::{
    Centre, IvfLists, Lease, Ledger, ListEntry, ListStorage, Purpose, Result, Rows, TILE_ROWS, scan_bytes,
};

use super::pages::Pages;
use super::segment::{CODING_WORK, steps};
use crate::Cpu;
use crate::codes::bound::{BlockTerms, Encoder};
use crate::codes::kernel::{BLOCK_ROWS, Step};

/// Entries that a thread codes at a time.
const TASK_ENTRIES: usize = 64;

pub(crate) struct IndexMemory {
    /// One for each list.
    pub encoders: Vec<Encoder>,
    pub parts: Vec<Part>,
    /// A part has `2^shift` blocks.
    shift: u32,
    pub steps: usize,
    _lease: Lease,
}

pub(crate) struct Part {
    pub codes: Pages<Step>,
    pub terms: Pages<BlockTerms>,
    pub serials: Pages<[u32; BLOCK_ROWS]>,
    _lease: Lease,
}

impl IndexMemory {
    fn new(ledger: &Arc<Ledger>, storage: &ListStorage, field: &DenseField) -> Result<Self> {
        let lease = ledger.lease(2 * size_of_val(storage.centroids.values()) as u64, Purpose::Growth)?;
        let encoders =
            storage.centroids.rows().map(|centroid| Encoder::new(field, &Centre::new(0, centroid))).collect();
        let shift = storage.shift + (TILE_ROWS / BLOCK_ROWS as u32).ilog2();
        Ok(Self { encoders, parts: Vec::new(), shift, steps: steps(field), _lease: lease })
    }

    fn grow(&mut self, ledger: &Arc<Ledger>, field: &DenseField, tiles: u32) -> Result<()> {
        let blocks = 1 << self.shift;
        let bytes = (blocks * BLOCK_ROWS * scan_bytes(field)) as u64;
        while self.parts.len() * blocks * BLOCK_ROWS < (tiles * TILE_ROWS) as usize {
            let lease = ledger.lease(bytes, Purpose::Growth)?;
            let refusal = ledger.exhausted(bytes);
            let allocate = || {
                let (codes, terms) = (Pages::zeroed(blocks * self.steps)?, Pages::zeroed(blocks)?);
                Some(Part { codes, terms, serials: Pages::zeroed(blocks)?, _lease: lease })
            };
            let part = allocate().ok_or(refusal)?;
            self.parts.push(part);
        }
        Ok(())
    }

    /// The part that has this slot, and the slot's block there.
    pub fn locate(&self, slot: u32) -> (usize, usize) {
        let block = slot as usize / BLOCK_ROWS;
        (block >> self.shift, block & ((1 << self.shift) - 1))
    }
}

impl IvfLists<Self> for Cpu {
    fn store_entries(
        &mut self,
        rows: &Rows<Self>,
        _: &Centre,
        storage: &Arc<ListStorage>,
        tiles: u32,
        entries: &[ListEntry],
    ) -> Result<()> {
        self.indexes.trim();
        if !self.indexes.has(storage) {
            self.indexes.insert(storage, IndexMemory::new(&self.ledger, storage, &rows.field)?);
        }
        let (memory, kernel) = (self.indexes.get_mut(storage)?, self.kernel);
        memory.grow(&self.ledger, &rows.field, tiles)?;

        let encode = |entries: &[ListEntry]| {
            let (mut spare, mut centred) = (Vec::new(), Vec::new());
            let encode_one = |entry: &ListEntry| {
                let ((segment, place), mut code) = (rows.locate(entry.row), vec![0; memory.steps]);
                let (encoder, vector) =
                    (&memory.encoders[entry.list as usize], segment.vector(place, &mut spare));
                let terms = kernel.vectorised(
                    #[inline(always)]
                    || encoder.encode_row(vector, &mut centred, cast_slice_mut(&mut code)),
                );
                (code, terms)
            };
            entries.iter().map(encode_one).collect::<Vec<_>>()
        };
        let work = entries.len() * rows.field.dimension as usize * CODING_WORK;
        let coded = self.threads.map(entries.chunks(TASK_ENTRIES), work, encode);
        for (entry, (code, terms)) in entries.iter().zip(coded.into_iter().flatten()) {
            let ((part, block), lane) = (memory.locate(entry.slot), entry.slot as usize % BLOCK_ROWS);
            let part = &mut memory.parts[part];
            let steps = &mut part.codes[block * code.len()..];
            steps.iter_mut().zip(code).for_each(|(step, quad)| step.0[lane] = kernel.stored(quad));
            part.terms[block].set(lane, terms);
            part.serials[block][lane] = entry.serial;
        }
        Ok(())
    }
}
