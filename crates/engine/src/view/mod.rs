//! One version of a collection: everything that a request reads, by label.

pub mod declared;
pub mod field;
pub mod index;
pub mod recall;
pub(crate) mod rules;
pub mod vectors;

use std::iter::repeat;
use std::sync::Arc;

use rayon::prelude::*;
use truenear_core::{
    DenseField, Ids, Label, PAGE_LEN, Paged, Payload, PointId, Predicate, Schema, Sequence, Words, work,
};
use truenear_payload::{Declared, Passing, PayloadSource, SparseView};
use truenear_store::{PayloadReader, PayloadRef};
use truenear_table::Placed;

use self::field::{FieldHandle, FieldView, gather_wide};
use crate::shards::{Shards, Slices};
use crate::{EngineError, Result};

/// Up to this many payloads are read one by one, and more in the order in which they lie on disk.
const SINGLE_READS_MAX: usize = 64;
/// Ids that one thread maps before more threads are worth waking.
const SERIAL_IDS_MAX: usize = 1 << 15;

#[derive(Debug, Clone, Copy, Default)]
pub struct Slot {
    pub payload: PayloadRef,
    pub version: Sequence,
}

/// A published view never changes. The writer edits a clone, which shares all the pages it leaves alone.
#[derive(Clone)]
pub struct View {
    pub schema: Arc<Schema>,
    pub sequence: Sequence,
    pub count: usize,
    pub live: Words,
    /// Apart from the slots, so that mapping hits to ids touches 8 bytes a point. A device can mirror it.
    pub int_ids: Words,
    /// What every integer id exceeds its label by, while that is one number, as after loading numbered rows.
    pub id_offset: Option<u64>,
    /// Overrides `int_ids`. It has no pages in a collection with only integer ids.
    pub text_ids: Paged<Option<Arc<str>>>,
    pub text_id_count: usize,
    pub slots: Paged<Slot>,
    /// In the schema's order.
    pub fields: Vec<FieldView>,
    pub sparse: Vec<SparseView>,
    pub payloads: PayloadReader,
    /// Host memory of the id table that goes with this view.
    pub id_table_bytes: usize,
    /// Set in a tenant's copy of a view: the only points that its request may learn of.
    pub scope: Option<Arc<Predicate>>,
    /// That of the searches that give none, unless they are exact.
    pub recall: Option<f32>,
    pub declared: Arc<Declared>,
    pub rules: rules::Rules,
    /// As of when the view was published.
    pub totals: truenear_store::LiveTotals,
    /// Set if it is sharded, which a lone server's collection never is.
    pub(crate) shards: Option<Shards>,
}

impl View {
    /// A copy for one tenant's request.
    pub fn within(&self, scope: Predicate) -> Arc<Self> {
        Arc::new(Self { scope: Some(Arc::new(scope)), ..self.clone() })
    }

    /// Passes the points of the scope that `predicate` passes.
    pub fn in_scope(&self, predicate: Predicate) -> Predicate {
        match (self.scope.as_deref(), predicate) {
            (None, predicate) => predicate,
            (Some(scope), Predicate::Const(true)) => scope.clone(),
            (Some(scope), predicate) => Predicate::All(vec![scope.clone(), predicate]),
        }
    }

    /// The place of a dense field that an earlier view had.
    pub fn place_of(&self, field: FieldHandle) -> Result<usize> {
        self.fields.iter().position(|own| own.handle == field).ok_or(EngineError::FieldGone)
    }

    pub fn field(&self, field: FieldHandle) -> Result<&FieldView> {
        Ok(&self.fields[self.place_of(field)?])
    }

    pub fn has_text_ids(&self) -> bool {
        self.text_ids.page_count() > 0
    }

    #[inline]
    fn int_id(&self, label: Label) -> u64 {
        self.int_ids.wide(label as usize)
    }

    pub fn text_id(&self, label: Label) -> Option<&Arc<str>> {
        self.text_ids.get(label as usize)?.as_ref()
    }

    pub fn id(&self, label: Label) -> PointId {
        self.text_id(label).map_or_else(|| PointId::Int(self.int_id(label)), |id| PointId::Text(id.clone()))
    }

    /// Sorts as the point's id does, without cloning it.
    pub fn id_order(&self, label: Label) -> (Option<&str>, u64) {
        self.text_id(label).map_or_else(|| (None, self.int_id(label)), |id| (Some(&**id), 0))
    }

    pub fn ids(&self, labels: &[Label]) -> Ids {
        if self.has_text_ids() {
            return labels.iter().map(|&label| self.id(label)).collect();
        }
        if let Some(offset) = self.id_offset {
            return Ids::Int(labels.iter().map(|&label| offset.wrapping_add(label.into())).collect());
        }
        let mut ids = vec![0; labels.len()];
        if labels.len() <= SERIAL_IDS_MAX {
            gather_wide(&self.int_ids, labels, &mut ids);
        } else {
            let tasks = labels.par_chunks(SERIAL_IDS_MAX / 4).zip(ids.par_chunks_mut(SERIAL_IDS_MAX / 4));
            tasks.for_each(|(labels, ids)| gather_wide(&self.int_ids, labels, ids));
        }
        Ids::Int(ids)
    }

    pub fn slot(&self, label: Label) -> Slot {
        self.slots.get(label as usize).copied().unwrap_or_default()
    }

    /// Blocks on the disk, unless every payload is empty.
    pub fn read_payloads(&self, refs: &[PayloadRef]) -> Result<Vec<Payload>> {
        if refs.len() <= SINGLE_READS_MAX {
            return refs.iter().map(|&payload| Ok(self.payloads.read(payload)?)).collect();
        }
        let mut payloads = vec![Payload::default(); refs.len()];
        self.payloads.scan(refs, |at, json| {
            if !refs[at].is_empty() {
                payloads[at] = Payload::from_stored(json.to_vec().into());
            }
        })?;
        Ok(payloads)
    }

    pub fn count_passing(&self, predicate: &Predicate) -> Result<u64> {
        Ok(Passing::of(predicate, &self.live)?.count() as u64)
    }

    /// The labels of the points that pass, ascending, and the reservation of their memory.
    pub fn labels_passing(&self, predicate: &Predicate) -> Result<(Vec<Label>, work::Held)> {
        let passing = Passing::of(predicate, &self.live)?;
        let memory = work::hold(passing.count() * size_of::<Label>())?;
        let mut labels = Vec::with_capacity(passing.count());
        passing.labels().for_each(|label| labels.push(label));
        Ok((labels, memory))
    }

    pub(crate) fn shard_count(&self) -> Option<usize> {
        self.shards.as_ref().map(|shards| shards.layout.nodes.len())
    }

    /// About the memory of its dense vectors in these slices.
    pub(crate) fn dense_bytes(&self, slices: Slices) -> u64 {
        let bytes = |field: &FieldView| field.row_count() * memory_of(field.table.field());
        let whole: u64 = self.fields.iter().map(bytes).sum();
        let Some(shards) = &self.shards else { return whole };
        let points: u128 = slices.iter().map(|slice| u128::from(shards.counts[slice as usize])).sum();
        (u128::from(whole) * points / self.count.max(1) as u128) as u64
    }

    pub fn placement(&self) -> Vec<(String, Placed)> {
        let fields = self.schema.dense.keys().zip(&self.fields);
        fields.flat_map(|(name, field)| repeat(name.clone()).zip(field.table.placement())).collect()
    }

    /// Host memory for ids and bookkeeping, without filter columns.
    pub fn host_bytes(&self) -> usize {
        let fields = self.fields.iter().map(|field| {
            held_bytes(&field.keys)
                + held_bytes(&field.present)
                + field.order.as_ref().map_or(0, |order| held_bytes(&order.ordinals))
                + field.lengths.as_ref().map_or(0, |lengths| held_bytes(&lengths.by_label))
                + field.rows_by_label().map_or(0, size_of_val)
        });
        self.id_table_bytes
            + held_bytes(&self.live)
            + held_bytes(&self.int_ids)
            + held_bytes(&self.text_ids)
            + held_bytes(&self.slots)
            + self.shards.as_ref().map_or(0, |shards| held_bytes(&shards.slices))
            + fields.sum::<usize>()
            + self.sparse.iter().map(SparseView::charged_bytes).sum::<usize>()
    }
}

/// About the memory of one row, with its code.
pub(crate) fn memory_of(field: DenseField) -> u64 {
    field.row_bytes() as u64 + u64::from(field.dimension)
}

/// A run of pages that were never written is one shared page.
fn held_bytes<T>(column: &Paged<T>) -> usize {
    let address = |page: usize| column.page(page).map(|page| page.as_ptr());
    let distinct = (0..column.page_count()).filter(|&page| address(page) != address(page + 1));
    distinct.count() * PAGE_LEN * size_of::<T>()
}

impl PayloadSource for View {
    type Slot = Slot;
    type Error = EngineError;

    fn sequence(&self) -> Sequence {
        self.sequence
    }

    fn declared(&self) -> &Declared {
        &self.declared
    }

    fn live(&self) -> &Words {
        &self.live
    }

    fn id(&self, label: Label) -> PointId {
        self.id(label)
    }

    fn slots(&self) -> &Paged<Slot> {
        &self.slots
    }

    /// A slot's version changes with every write to it, and so with its payload.
    fn payload_key(slot: &Slot) -> Option<u64> {
        (!slot.payload.is_empty()).then_some(slot.version)
    }

    fn payload_bytes(slot: &Slot) -> usize {
        slot.payload.bytes() as usize
    }

    fn payloads(&self, labels: &[Label]) -> Result<Vec<Payload>> {
        self.read_payloads(&labels.iter().map(|&label| self.slot(label).payload).collect::<Vec<_>>())
    }

    fn with_vector(&self, field: &str) -> Option<&Words> {
        let present = self.fields.iter().map(|field| &field.present);
        present
            .chain(self.sparse.iter().map(|field| &field.present))
            .nth(self.schema.names().position(|name| name == field)?)
    }
}
