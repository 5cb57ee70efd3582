//! One batch of queries, as a back end receives it.

mod bags;
mod outcome;
mod plan;
mod program;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use truenear_core::{DenseField, Predicate, Words};

pub use self::bags::{Bag, Bags};
pub use self::outcome::{Hit, Outcome, QueryFault};
pub use self::plan::{Plan, Sample};
pub use self::program::{Op, Program, Step};
use crate::axes::FirstPass;
use crate::cells::CellSearch;
use crate::codes::Centre;
use crate::session::SessionBatch;

/// Larger batches are no more efficient, and keep others waiting longer.
pub const BATCH_QUERIES_MAX: usize = 1024;
/// The most that one job returns, be it hits or pooled vectors.
pub const POOLED_BYTES_MAX: usize = 8 << 20;

/// A row's place in one view. It means nothing in another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Row(pub u32);

/// Queries from any number of clients, which share one scan of one table.
pub struct Batch<'a> {
    /// What every row's code is relative to, unless the back end mixes centres.
    pub centre: &'a Centre,
    /// The live rows of the newest view in the batch, and their number.
    pub live: &'a Words,
    pub live_count: u32,
    /// The f32 rows that [`Input::Vector`] indexes, in pieces. A session's batch has them in its buffer instead.
    pub vectors: Vec<&'a [u8]>,
    pub bags: Bags,
    pub masks: Vec<Mask<'a>>,
    pub queries: Vec<BatchQuery>,
    pub size: BatchSize,
    /// The session that all the queries come from. Their hits go there too.
    pub session: Option<SessionBatch<'a>>,
    /// Only for a back end that reads cells, and a table that has sealed rows.
    pub cells: Option<CellSearch<'a>>,
    /// Only for a back end that keeps narrow codes, and never for a centred table.
    pub first_pass: Option<FirstPass<'a>>,
}

impl Batch<'_> {
    /// The components of its vectors, in one piece.
    pub fn values(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.vectors.iter().map(|piece| piece.len() / 4).sum());
        for piece in &self.vectors {
            values.extend(piece.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        }
        values
    }
}

#[derive(Debug, Clone, Copy)]
pub struct BatchQuery {
    pub input: Input,
    /// Its vectors, from `input` on. Only a query of multivectors has more than one.
    pub vectors: u32,
    pub k: u32,
    /// The worst signed score wanted. A signed score is negated if it is a distance, so that higher is always better.
    pub floor: f32,
    /// Without one, the query may find any of the batch's live rows.
    pub mask: Option<usize>,
}

impl BatchQuery {
    /// Its places among the batch's vectors, of which a bag has none.
    pub fn vector_range(&self) -> Range<usize> {
        match self.input {
            Input::Vector(first) => first..first + self.vectors as usize,
            Input::Bag(_) => 0..0,
        }
    }
}

/// An index into the batch's vectors or bags.
#[derive(Debug, Clone, Copy)]
pub enum Input {
    Vector(usize),
    Bag(usize),
}

/// The rows that a query with a filter, an exclusion or an older view is allowed to find.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    /// The live rows of the query's own view.
    pub live: &'a Words,
    pub filter: Option<&'a Predicate>,
    pub exclude: &'a [Row],
}

/// The figures that decide how much memory and time a batch takes.
#[derive(Debug, Clone, Copy)]
pub struct BatchSize {
    pub field: DenseField,
    pub tiles: u32,
    /// The points of a multivector table, or zero.
    pub points: u32,
    pub queries: usize,
    /// The vectors of all the queries.
    pub vectors: usize,
    pub masks: usize,
    pub k_max: u32,
    /// The sum of the queries' `k`.
    pub hits: usize,
    /// The size of the bags' members and the excluded rows.
    pub list_bytes: usize,
    /// The cells of its table, or zero.
    pub cells: u32,
    /// Whether its queries may leave cells unread.
    pub is_probing: bool,
    /// About what share of the rows a query then reads. Otherwise it is 1.
    pub read_share: f32,
    pub is_centred: bool,
}
