//! The structures that kernels take, field for field as `kernels/` declares and explains them.
//! A `u64` that is not a bound is an address on the device.

use bytemuck::NoUninit;
use truenear_core::{DenseField, Metric, Storage};
use truenear_device::code_bytes;

macro_rules! shared {
    ($($name:ident [$bytes:literal] { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Debug, Clone, Copy, Default, NoUninit)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        const _: () = assert!(size_of::<$name>() == $bytes);
    )*};
}

shared! {
    Shape [16] { dimension: u32, code_bytes: u32, metric: u32, is_half: u16, is_manhattan: u16 }
    Segment [32] { base: u64, padded: u32, rows: u32, vectors: u64, cached: u64 }
    Table [32] { shape: Shape, segments: u64, shift: u32, tiles: u32 }
    Centre [16] { components: u64, norm: f64 }
    QuerySpec [40] { vector: u64, allowed: u64, allowed_count: u64, k: u32, sample_rank: u32, floor: f32, first_hit: u32 }
    Spill [24] { entries: u64, count: u64, room: u32, slots_max: u32 }
    Search [240] {
        table: Table, centre: Centre, specs: u64, signals: u64, outcomes: u64, hits: u64, pass_counts: u64,
        values: u64, codes: u64, prepared: u64, states: u64, fallbacks: u64, sample: u64, survivors: u64, scored: u64,
        spill: Spill,
        first_tile: u32, stored_bytes: u32, queries: u32, query_tile: u32, capacity: u32, survivors_max: u32, direct_max: u32,
        sample_stride: u32, sample_tiles: u32, sample_width: u32, sample_groups: u32, sample_thinning: u32,
        sample_margin: f32,
        rescores_all: u32, fallback_slices: u32, sorts_long: u32,
    }
    MultiSearch [536] {
        search: Search, vectors: Search, queries: u64, points: u64, residuals: u64, fine_terms: u64, leaders: u64,
        point_count: u32, turn_points: u32, turns: u32, round: u32,
    }
    Scan [256] { search: Search, is_sample: u32, blocks: u32, stages: u32, keeps_queries: u16, shares_rows: u16 }
    BoundListed [248] { search: Search, was_narrow: u32, unused: u32 }
    StripScan [272] { search: Search, codes: u64, products: u64, first_turn: u32, turns: u32, is_sample: u32, unused: u32 }
    Axes [24] { weights: u64, unit: f64, width: u32, unused: u32 }
    ProjectRows [112] { shape: Shape, segment: Segment, narrow: Segment, axes: Axes, first: u32, unused: u32 }
    FirstPass [360] {
        search: Search, axes: Axes, segments: u64, codes: u64, prepared: u64, states: u64, best: u64, spill: Spill,
        query_tile: u32, first_width: u32, last_width: u32, best_room: u32,
        round: u32, first_tile: u32, end_tile: u32, overflows_max: u32,
    }
    Encode [80] { shape: Shape, segment: Segment, centre: Centre, first: u32, unused: [u32; 3] }
    Repack [96] { shape: Shape, to: Segment, from: Segment, rows: u64, count: u32, first: u32 }
    Centroids [40] { values: u64, codes: u64, terms: u64, squares: u64, count: u32, unused: u32 }
    EncodeCentroids [72] { shape: Shape, centre: Centre, centroids: Centroids }
    AssignRows [96] { table: Table, centroids: Centroids, rows: u64, cells: u64, count: u32, unused: u32 }
    EncodeCentred [80] { shape: Shape, segment: Segment, centroids: u64, cells: u64, distances: u64, first: u32, unused: u32 }
    CellSearch [400] {
        search: Search, centroids: Centroids, starts: u64, ranges: u64, radii: u64, probes: u64,
        scores: u64, readers: u64, counts: u64, pieces: u64, shifts: u64, narrow_prepared: u64,
        is_seed: u32, reads_cells: u32, group_readers: u32, piece_rows: u32, seed_rows: u32,
        first_width: u32, piece_readers: u32, rows: u32, typical_rows: f32, estimates_seeds: u32,
    }
    Plane [16] { column: u64, length: u32, stride: u16, offset: u16 }
    Step [32] { op: u16, plane: u16, length: u32, column: u64, low: u64, high: u64 }
    Mask [56] {
        live: u64, steps: u64, excluded: u64, allowed: u64, allowed_count: u64,
        live_words: u32, step_count: u32, excluded_count: u32, unused: u32,
    }
    Masks [64] { table: Table, masks: u64, planes: u64, count: u32, plane_count: u32, has_filters: u32, unused: u32 }
    RowRange [12] { first: u32, end: u32, first_turn: u32 }
    RangeList [24] { ranges: u64, count: u32, turns: u32, mask: u32, unused: u32 }
    Ranged [40] { searches: u64, lists: u64, masks: u64, first_mask: u32, mask_count: u32, first_query: u32, unused: u32 }
    IdMap [16] { column: u64, offset: u64 }
    ExcludeIds [80] { table: Table, ids: IdMap, bitmap: u64, bits: u64, allowed: u64, allowed_count: u64 }
    SessionResults [88] {
        ids: IdMap, outcomes: u64, hits: u64, reported: u64,
        out_ids: u64, out_scores: u64, out_counts: u64, out_statuses: u64,
        ranked: u32, offset: u32, k: u32, unused: u32,
    }
    RescoredReport [32] { states: u64, scored: u64, rows: u64, capacity: u32, unused: u32 }
    Transfer [24] { from: u64, to: u64, bytes: u64 }
    CacheCopy [16] { transfers: u64, count: u64 }
    Pointer [16] { entry: u64, address: u64 }
    CachePointers [24] { pointers: u64, first: u64, count: u64 }
    Pool [80] { table: Table, ends: u64, rows: u64, weights: u64, divisors: u64, out: u64, bags: u32, first_member: u32 }
}

/// Sizes of the structures that only kernels read and write.
pub(crate) const PREPARED_BYTES: usize = 32;
pub(crate) const STATE_BYTES: usize = 40;
pub(crate) const PIECE_BYTES: usize = 16;

impl From<&DenseField> for Shape {
    fn from(field: &DenseField) -> Self {
        let metric = match field.metric {
            Metric::Cosine => 0,
            Metric::Dot => 1,
            Metric::L2 | Metric::Manhattan => 2,
        };
        let is_half = (field.storage == Storage::F16).into();
        let is_manhattan = (field.metric == Metric::Manhattan).into();
        Self {
            dimension: field.dimension,
            code_bytes: code_bytes(field) as u32,
            metric,
            is_half,
            is_manhattan,
        }
    }
}
