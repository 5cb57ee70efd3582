//! What only some back ends can do. The worker does without any that a back end lacks.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use truenear_core::DenseField;

use super::{Backend, RangedLimits, RangedPart, RangedSize, Rows};
use crate::axes::{Axes, KeptRows, PassCosts, PassCounts};
use crate::batch::{BatchSize, Row};
use crate::cells::{Centroids, Span};
use crate::codes::Centre;
use crate::error::Result;
use crate::memory::{CacheSlot, HostRows, Pinner, Purpose};
use crate::session::{Exported, SessionId, SessionShape};

/// Shares buffers and events with other processes. The worker names only sessions that are open.
pub trait Sessions {
    fn open(&mut self, id: SessionId, shape: SessionShape) -> Result<Exported>;
    /// Frees it once queued work is done. It may have failed to open.
    fn close(&mut self, id: SessionId);
    /// Whether the client's `ready` event has completed.
    fn is_ready(&self, id: SessionId) -> Result<bool>;
    /// The values of some of the queries in its buffer, which may be anything. It waits for them.
    fn read_queries(&self, id: SessionId, queries: &[usize]) -> Result<Vec<f32>>;
}

/// Searches split segments, whose codes are on the card and whose vectors are in host memory, and caches the vectors
/// that are read most. The cache is made of slabs, each with slots for rows of one size.
pub trait HostVectors<B: Backend> {
    fn split_support(&self) -> SplitSupport;
    fn create_split(
        &mut self,
        field: DenseField,
        capacity: u32,
        purpose: Purpose,
        host: Rc<HostRows>,
    ) -> Result<B::Segment>;
    /// Takes a sample of the rows that a finished search rescored. Numbers that name no row may be among them.
    fn take_rescored(&self, slot: &B::JobSlot) -> Vec<u32>;

    fn open_slab(&mut self, slab: u16, row_bytes: usize, slots: u32) -> Result<()>;
    /// Frees a slab that no row points to, once queued work is done.
    fn close_slab(&mut self, slab: u16);
    /// Copies rows to their cache slots, after all the work queued so far, and without holding up later work.
    fn copy_to_cache(&mut self, slot: &mut B::JobSlot, rows: &[CachedRow<B>]) -> Result<B::Event>;
    /// Has jobs queued from now on read each row from its cache slot, or from the host if it has none.
    fn point_to_cache(&mut self, rows: &[CachedRow<B>]) -> Result<()>;
}

/// What threads other than the worker need in order to plan and prepare split segments.
#[derive(Debug, Clone)]
pub struct SplitSupport {
    /// The device memory of a segment with room for so many rows, with its vectors or (if true) without.
    pub segment_bytes: fn(&DenseField, u32, bool) -> u64,
    /// Absent where kernels cannot read host memory.
    pub pinner: Option<Arc<dyn Pinner>>,
}

/// A row of a split segment, and its place in the row cache.
pub struct CachedRow<'a, B: Backend> {
    pub segment: &'a B::Segment,
    pub place: u32,
    pub slot: Option<CacheSlot>,
}

/// Keeps narrow codes beside the full ones, and starts from them in a batch that has a first pass.
pub trait NarrowCodes<B: Backend> {
    /// Derives the narrow codes of `rows` from their full codes. Any rows before them were projected on the same axes.
    /// The axes are no wider than a full code.
    fn project(&mut self, segment: &mut B::Segment, rows: Range<u32>, axes: &Axes) -> Result<()>;
    /// Frees a segment's narrow codes, once queued work is done.
    fn free_narrow(&mut self, segment: &mut B::Segment);
    /// What the first pass of a finished search could not rule out, unless the search went another way.
    fn pass_counts(&self, slot: &B::JobSlot) -> Option<PassCounts>;
    /// The same as a number of rows, where [`Self::pass_counts`] weighs them by their cost.
    fn kept_rows(&self, slot: &B::JobSlot) -> Option<KeptRows>;
    fn pass_costs(&self, size: &BatchSize) -> PassCosts;
}

/// Codes sealed rows relative to the centroid of their cell, and searches tables that have such rows.
pub trait CentredCodes<B: Backend> {
    /// Codes all the rows of a segment, which may be split. `spans` cover them in order. It waits, and returns for each
    /// span a distance from its centroid that none of its rows exceeds.
    ///
    /// The segment is never encoded, projected or assigned afterwards. A batch may know its cells by other numbers.
    fn encode_centred(
        &mut self,
        segment: &mut B::Segment,
        centroids: &Arc<Centroids>,
        spans: &[Span],
    ) -> Result<Vec<f32>>;
}

/// Runs queries that each read only some ranges of their own table's rows, at a cost that follows those rows.
pub trait RangedSearch<B: Backend> {
    fn ranged_limits(&self) -> RangedLimits;
    /// Whether a batch this large should run as one. A single query runs whatever the answer.
    fn fits_ranged(&self, size: &RangedSize) -> bool;
    /// Its [results](Backend::results) are those of each part in turn.
    fn search_ranged(
        &mut self,
        slot: &mut B::JobSlot,
        parts: &[RangedPart<B>],
        size: &RangedSize,
    ) -> Result<B::Event>;
}

/// Finds the nearest centroids of rows from their codes. On any other back end, the rows search the centroids.
pub trait CellAssignment<B: Backend> {
    /// The cell of each of `wanted`, by Euclidean distance. Waits for them.
    fn assign(
        &mut self,
        rows: &Rows<B>,
        centre: &Centre,
        centroids: &Arc<Centroids>,
        wanted: &[Row],
    ) -> Result<Vec<u32>>;
}
