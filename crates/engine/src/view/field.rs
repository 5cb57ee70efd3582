//! One dense field of a view: where each label's vector lies on the devices.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;
use rayon::prelude::*;
use truenear_core::limits::MULTI_VECTORS_MAX;
use truenear_core::{Label, PAGE_LEN, Paged, Words, cost_of_ids, offload};
use truenear_table::{Calibration, Centroids, MultiDeviceView, Row, RowKey};

use super::index::FieldIndex;
use crate::schedule::FieldSealing;
use crate::{Deadline, Result};

/// Labels taken through a table together, so that their cache misses overlap.
pub const BLOCK: usize = 256;

/// Names a dense field from one view to the next. Its place changes when others come and go, and its name can be reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldHandle(u64);

#[derive(Clone)]
pub struct FieldView {
    pub handle: FieldHandle,
    /// The default key stands for no row on this node.
    pub keys: Paged<RowKey>,
    pub present: Words,
    pub table: MultiDeviceView,
    pub index: Option<FieldIndex>,
    /// All the views of the field share these two.
    pub calibration: Arc<Calibration>,
    pub sealing: Arc<FieldSealing>,
    /// Set in a sharded collection, whose tables have only some of the rows.
    pub order: Option<WriteOrder>,
    /// Set in a multivector field.
    pub lengths: Option<Lengths>,
    flat: Arc<FlatRows>,
}

/// The number of vectors that each point has, whichever nodes hold them.
#[derive(Clone, Default)]
pub struct Lengths {
    pub by_label: Paged<u16>,
    total: u64,
}

const _: () = assert!(MULTI_VECTORS_MAX <= u16::MAX as usize);

impl Lengths {
    pub fn set(&mut self, label: Label, length: usize) {
        let old = std::mem::replace(self.by_label.get_mut(label as usize), length as u16);
        self.total = self.total + length as u64 - u64::from(old);
    }
}

/// The order in which a field's vectors were written, whichever nodes hold them.
#[derive(Clone, Default)]
pub struct WriteOrder {
    pub ordinals: Paged<u64>,
    pub written: u64,
    /// The points that have a vector.
    pub count: u64,
}

/// Each label's row in one table view. It is built only once a view has served about as many lookups as it
/// has labels, and each new view starts without one, so writes never have to update it.
#[derive(Default)]
struct FlatRows {
    lookups: AtomicUsize,
    rows: OnceLock<Vec<Row>>,
}

impl FieldView {
    pub fn new(table: MultiDeviceView, is_sharded: bool) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            handle: FieldHandle(MADE.fetch_add(1, Ordering::Relaxed)),
            sealing: Arc::default(),
            keys: Paged::default(),
            present: Words::default(),
            lengths: table.field().multi.then(Lengths::default),
            table,
            index: None,
            calibration: Arc::default(),
            order: is_sharded.then(WriteOrder::default),
            flat: Arc::default(),
        }
    }

    pub fn set_table(&mut self, table: MultiDeviceView) {
        (self.table, self.flat) = (table, Arc::default());
    }

    /// Those of its index, unless it has none or a damaged one.
    pub fn centroids(&self) -> Option<&Arc<Centroids>> {
        self.index.as_ref()?.centroids.as_ref()
    }

    #[inline]
    pub fn has_vector(&self, label: Label) -> bool {
        self.present.bit(label as usize)
    }

    /// The number of vectors that a point has here.
    pub fn length(&self, label: Label) -> usize {
        match &self.lengths {
            Some(lengths) => lengths.by_label.get(label as usize).map_or(0, |&length| length.into()),
            None => self.has_vector(label).into(),
        }
    }

    /// The number of a point's components, in all its vectors.
    pub fn value_count(&self, label: Label) -> usize {
        self.length(label) * self.table.field().dimension as usize
    }

    /// Its vectors, with those that other nodes hold. Each one of a multivector counts.
    pub fn row_count(&self) -> u64 {
        self.lengths.as_ref().map_or_else(|| self.vector_count(), |lengths| lengths.total)
    }

    /// What those take on disk.
    pub fn stored_bytes(&self) -> u64 {
        self.row_count() * self.table.field().row_bytes() as u64
    }

    /// The number of points that have a vector or a multivector.
    pub fn vector_count(&self) -> u64 {
        self.order.as_ref().map_or_else(|| self.table.live_rows().into(), |order| order.count)
    }

    /// The write ordinal of a point's vector, which breaks ties.
    pub fn ordinal(&self, label: Label) -> u64 {
        match &self.order {
            Some(order) => order.ordinals.get(label as usize).map_or(0, |&ordinal| ordinal),
            None => self.keys.get(label as usize).map_or(0, |key| key.0),
        }
    }

    /// How a request names a point's vector. In a sharded collection, where that may be on any node, it is the label.
    pub fn row(&self, label: Label) -> Option<Row> {
        if self.order.is_some() { self.has_vector(label).then_some(Row(label)) } else { self.held_row(label) }
    }

    /// Its row in [`Self::table`], which for a multivector is the first.
    pub fn held_row(&self, label: Label) -> Option<Row> {
        self.table.row(*self.keys.get(label as usize)?)
    }

    /// Reads all the vectors of the points that these rows of its table stand for.
    pub async fn gather(&self, mut rows: Vec<Row>, deadline: Deadline) -> Result<Vec<f32>> {
        if self.lengths.is_some() {
            rows = offload(cost_of_ids(16 * rows.len()), || {
                rows.iter().flat_map(|&row| self.table.rows_of(row)).collect()
            });
        }
        Ok(self.table.gather(rows, deadline)?.await?.values)
    }

    /// Its entries mean nothing for labels that have no vector.
    pub fn rows_by_label(&self) -> Option<&[Row]> {
        self.flat.rows.get().map(Vec::as_slice)
    }

    /// Notes that a large request is about to look up `count` ids. One such call may make the flat table,
    /// which takes time in proportion to the lookups before it. No other waits for that.
    pub fn expect_lookups(&self, count: usize) {
        let labels = self.keys.capacity();
        let before = self.flat.lookups.fetch_add(count, Ordering::Relaxed);
        if (before..before + count).contains(&labels) {
            let row = |label| self.row(label).unwrap_or(Row::zeroed());
            let _ = self.flat.rows.set((0..labels as Label).into_par_iter().map(row).collect());
        }
    }
}

/// Reads `column` at each label. Finding a block's addresses first leaves a loop of bare loads, of which
/// the processor keeps many in flight.
pub fn gather<T: Copy + Default>(column: &Paged<T>, labels: &[Label], values: &mut [T]) {
    gather_with(labels, values, |at| column.get(at), |&value| value);
}

/// The same for a column with two words for each label.
pub fn gather_wide(column: &Words, labels: &[Label], values: &mut [u64]) {
    let find = |at: usize| column.page(2 * at / PAGE_LEN)?[2 * at % PAGE_LEN..].first_chunk();
    gather_with(labels, values, find, |&[low, high]: &[u32; 2]| u64::from(low) | u64::from(high) << 32);
}

fn gather_with<'a, P: Default + 'a, T>(
    labels: &[Label],
    values: &mut [T],
    find: impl Fn(usize) -> Option<&'a P>,
    load: impl Fn(&P) -> T,
) {
    let absent = P::default();
    let mut places = [&absent; BLOCK];
    for (labels, values) in labels.chunks(BLOCK).zip(values.chunks_mut(BLOCK)) {
        for (place, &label) in places.iter_mut().zip(labels) {
            *place = find(label as usize).unwrap_or(&absent);
        }
        values.iter_mut().zip(&places).for_each(|(value, place)| *value = load(place));
    }
}
