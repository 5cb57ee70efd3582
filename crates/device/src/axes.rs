//! The axes of a first pass, and what a back end and the worker tell each other about one.
//!
//! A narrow code is a row's code projected on the axes. It comes in levels of 64 bytes, and a scan may stop at the end
//! of a level. The last four bytes of a level are for the tail: the length of all that the axes so far leave out.
//! docs/internals/search.md derives the bound.

use std::ops::Range;

use truenear_core::Words;

pub const LEVEL_BYTES: u32 = 64;
pub const TAIL_BYTES: u32 = 4;
pub const NARROW_BYTES_MAX: u32 = 512;
/// A batch with a greater k takes no first pass, since its threshold is too low for one.
pub const FIRST_PASS_K_MAX: u32 = 256;
/// The most rounds in which a first pass scans a table.
pub const ROUNDS_MAX: usize = 3;
/// Fewer axes leave so long a tail that they suit only a GPU's scan by levels.
pub const FIRST_WIDTH: u32 = 128;
/// A weight is two signed bytes, neither of which is -128.
const WEIGHT_MAX: f32 = 127.0 * 256.0;

/// A matrix that lengthens no vector, which is all that the bound needs. Poor axes cost only time.
#[derive(Debug)]
pub struct Axes {
    /// The bytes in a narrow code.
    pub width: u32,
    /// A row of weights for each place in a narrow code. A tail's are zero.
    rows: Vec<i16>,
    /// The same for a card: `[16 components][high bytes, low bytes][place in the narrow code][16 bytes]`.
    pub weights: Words,
    /// The value of a weight of 1.
    pub unit: f64,
}

impl Axes {
    /// Takes any finite rows of `dimension` values, one for each axis of a narrow code of `width` bytes.
    pub fn new(width: u32, dimension: usize, rows: &[f32]) -> Self {
        assert!(width.is_multiple_of(LEVEL_BYTES) && (LEVEL_BYTES..=NARROW_BYTES_MAX).contains(&width));
        assert_eq!(rows.len(), Self::levels(width).last().map_or(0, |axes| axes.end) * dimension);
        let peak = rows.iter().fold(f32::MIN_POSITIVE, |peak, value| peak.max(value.abs()));
        let rounded = rows.iter().map(|value| (value / peak * WEIGHT_MAX).round() as i16);
        let whole: Vec<_> = rounded.map(|weight| weight + i16::from(weight as i8 == i8::MIN)).collect();

        // By Gershgorin's theorem, no eigenvalue of the rows' Gram matrix exceeds its greatest sum of magnitudes in a row.
        let dot = |a: &[i16], b: &[i16]| -> i64 {
            a.iter().zip(b).map(|(&a, &b)| i64::from(i32::from(a) * i32::from(b))).sum()
        };
        let sum_for = |row| whole.chunks(dimension).map(|other| dot(row, other).abs()).sum::<i64>();
        let gain = whole.chunks(dimension).map(sum_for).fold(1, i64::max);

        let is_axis = |place: &u32| place % LEVEL_BYTES < LEVEL_BYTES - TAIL_BYTES;
        let plane_bytes = 16 * width as usize;
        let mut bytes = vec![0; dimension.next_multiple_of(64) / 16 * 2 * plane_bytes];
        let mut rows = vec![0; width as usize * dimension];
        for (place, row) in (0..width).filter(is_axis).zip(whole.chunks(dimension)) {
            rows[place as usize * dimension..][..dimension].copy_from_slice(row);
            for (component, &weight) in row.iter().enumerate() {
                let at = component / 16 * 2 * plane_bytes + 16 * place as usize + component % 16;
                [bytes[at], bytes[at + plane_bytes]] = Self::split(weight).map(i8::cast_unsigned);
            }
        }
        let mut weights = Words::default();
        for (at, &word) in bytes.as_chunks().0.iter().enumerate() {
            *weights.get_mut(at) = u32::from_le_bytes(word);
        }
        Self { width, rows, weights, unit: (1.0 - 1e-12) / (gain as f64).sqrt() }
    }

    /// The weights of each place in a narrow code.
    pub fn rows(&self) -> impl Iterator<Item = &[i16]> {
        self.rows.chunks(self.rows.len() / self.width as usize)
    }

    /// A weight is 256 times the first of these, plus the second.
    pub fn split(weight: i16) -> [i8; 2] {
        [((weight + 128) >> 8) as i8, weight as i8]
    }

    /// The widths at which any back end's scan of narrow codes of `width` bytes may stop, from the least.
    pub fn widths(width: u32) -> impl Iterator<Item = u32> + Clone {
        Self::widths_from(FIRST_WIDTH, width)
    }

    pub fn widths_from(least: u32, width: u32) -> impl Iterator<Item = u32> + Clone {
        (width.min(least)..=width).step_by(LEVEL_BYTES as usize)
    }

    /// The axes that each level adds.
    pub fn levels(width: u32) -> impl Iterator<Item = Range<usize>> {
        let axes = (LEVEL_BYTES - TAIL_BYTES) as usize;
        (0..(width / LEVEL_BYTES) as usize).map(move |level| level * axes..(level + 1) * axes)
    }

    pub fn first_width(&self) -> u32 {
        self.width.min(FIRST_WIDTH)
    }

    /// The bytes that a row's narrow code takes, with the four terms of its bound.
    pub fn row_bytes(&self) -> usize {
        self.width as usize + 16
    }
}

/// Has a batch start from the narrow codes, which every row of its view has.
#[derive(Debug, Clone, Copy)]
pub struct FirstPass<'a> {
    pub axes: &'a Axes,
    /// The bytes to read of every row: whole levels, and at least [`PassCosts::least_width`] or all.
    pub width: u32,
}

/// What a first pass could not rule out, over a whole batch. `PassCounts` in `kernels/common/types.cuh` is the same.
#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct PassCounts {
    /// Rows that passed a test of their narrow code, and were listed or had more of it read.
    pub candidates: u32,
    /// Full codes that were read. Reading a vector in place of one counts as several.
    pub full_codes: u32,
    /// Tiles that were scanned again for a single query.
    pub repeated_tiles: u32,
    /// Queries that were left to a scan of the full codes.
    pub abandoned: u32,
}

/// The rows whose full codes a batch's queries had to read after a first pass, summed over those queries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct KeptRows {
    pub rows: u64,
    /// Whether they were counted in a sample of the tiles.
    pub is_estimated: bool,
}

/// Roughly what the parts of one batch's scan cost on a back end. Work other than reading is given as the bytes that the
/// device could read meanwhile.
#[derive(Debug, Clone, Copy)]
pub struct PassCosts {
    /// Whether the scan reads on beyond the width of the pass, for the rows that need it.
    pub is_by_levels: bool,
    /// From about this many queries on, arithmetic limits a scan.
    pub balanced_queries: f32,
    /// Testing a product costs as much as multiplying this many more bytes of code.
    pub epilogue_bytes: f32,
    /// The extra steps of a first pass, however few the rows are.
    pub launch_bytes: f32,
    pub candidate_bytes: f32,
    /// How many times as long a survivor's full code takes to read as one of a run.
    pub scattering: f32,
    /// The share of the full codes that a plain scan reads.
    pub plain_share: f32,
    /// The share of the rows that these costs are paid for.
    pub read_share: f32,
    /// The fewest bytes after which its scan may stop.
    pub least_width: u32,
}

impl PassCosts {
    /// What a scan costs for each row, if it reads this much of its code.
    pub fn row_bytes(&self, width: f32, queries: f32) -> f32 {
        (width + 16.0).max(queries / self.balanced_queries * (width + self.epilogue_bytes))
    }
}
