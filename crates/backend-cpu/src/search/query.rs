//! A query during a search.

use std::ops::Range;

use truenear_device::{Axes, BatchQuery, Centre, Rows};

use super::top_k::TopK;
use crate::Cpu;
use crate::codes::bound::{Encoder, PreparedQuery, query_values};
use crate::codes::kernel::{Kernel, QueryCode};
use crate::codes::narrow::project_query;

/// The centres of a table's segments, each with its version. There are several only while segments take a new one.
pub(super) struct Centres(Vec<(u64, Encoder)>);

impl Centres {
    pub fn new(rows: &Rows<Cpu>) -> Self {
        let mut centres: Vec<_> =
            rows.segments.iter().filter_map(|(segment, _)| segment.centre.as_ref()).collect();
        centres.sort_by_key(|centre| centre.version);
        centres.dedup_by_key(|centre| centre.version);
        Self(centres.into_iter().map(|centre| (centre.version, Encoder::new(&rows.field, centre))).collect())
    }

    pub fn position(&self, centre: &Centre) -> usize {
        self.0.partition_point(|&(version, _)| version < centre.version)
    }
}

/// A query coded for one centre.
pub(super) struct Coded {
    pub full: PreparedQuery,
    pub narrow: Option<QueryCode>,
}

pub(super) struct ScanQuery {
    /// Its place in the batch.
    pub index: usize,
    /// Of unit length under cosine.
    pub values: Vec<f64>,
    /// One for each of the [`Centres`].
    pub coded: Vec<Coded>,
    pub mask: Option<usize>,
    pub top: TopK,
    /// In a centred table, a signed score for each cell that none of its rows exceeds.
    pub reaches: Vec<f32>,
    /// Ascending rows that it has searched already, and that a scan of every row must not find again.
    pub searched: Vec<Range<u32>>,
}

impl ScanQuery {
    #[inline(always)]
    pub fn new(
        (index, spec): (usize, &BatchQuery),
        vector: &[f32],
        (rows, centres): (&Rows<Cpu>, &Centres),
        axes: Option<&Axes>,
        kernel: Kernel,
    ) -> Self {
        let (values, mut centred, mut coded) =
            (query_values(rows.field.metric, vector), Vec::new(), Vec::new());
        for (_, encoder) in &centres.0 {
            let (full, mut narrow) = (encoder.prepare(&values, &mut centred, kernel), None);
            if let Some(axes) = axes {
                narrow = Some(project_query(&full.code, axes, kernel));
            }
            coded.push(Coded { full, narrow });
        }
        let top = TopK::new(spec.k as usize, spec.floor);
        Self { index, values, coded, mask: spec.mask, top, reaches: Vec::new(), searched: Vec::new() }
    }

    #[inline]
    pub fn has_searched(&self, row: u32) -> bool {
        let after = self.searched.partition_point(|rows| rows.end <= row);
        self.searched.get(after).is_some_and(|rows| rows.start <= row)
    }

    /// Whether a cell of a centred table may have a row that it still wants.
    #[inline]
    pub fn may_want(&self, cell: u32) -> bool {
        self.reaches[cell as usize] >= self.top.floor()
    }
}
