//! Narrow codes and the terms of their bound. docs/internals/search.md derives it, and `kernels/rows/axes.cuh` is the same
//! arithmetic for GPUs.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use truenear_device::{Axes, LEVEL_BYTES, ROUNDING, TAIL_BYTES};

use super::bound::{Quantised, quantise_by, rounded_up};
use super::exact::{norm, sum};
use super::kernel::{BLOCK_ROWS, BlockTerms, Factors, Kernel, LevelStart, Quad, QueryCode, RowTerms, Step};

/// The steps of each level of a narrow code of `width` bytes. Each level's last step is its tail.
pub(crate) fn level_steps(width: u32) -> impl Iterator<Item = Range<usize>> + Clone {
    Axes::widths(width).scan(0, |start, width| {
        let end = width as usize / size_of::<Quad>();
        Some(std::mem::replace(start, end)..end)
    })
}

/// Quantises a projection, and writes a tail at the end of each level.
#[inline(always)]
fn quantise_head(head: &[f64], full_square: f64, first_width: u32, code: &mut [i8]) -> Quantised {
    // The margin covers the float64 roundings of the difference.
    let half_tail = |end: usize| {
        let head_square = sum(&head[..end], &head[..end], |value, _| value * value);
        ((full_square - head_square).max(0.0) + 1e-12 * full_square).sqrt() / 2.0
    };
    let peak = head.iter().fold(half_tail(first_width as usize), |peak, value| peak.max(value.abs()));
    let quantised = quantise_by(rounded_up(peak / 127.0), head, code);
    for end in (first_width as usize..=head.len()).step_by(LEVEL_BYTES as usize) {
        let level = (half_tail(end) / f64::from(quantised.scale)) as i8;
        code[end - TAIL_BYTES as usize..end].fill(level.saturating_add(1));
    }
    quantised
}

/// Projects blocks of rows, by multiplying them by the high and the low bytes of each axis as if those were queries.
pub(crate) struct Projector<'a> {
    axes: &'a Axes,
    kernel: Kernel,
    /// Two for each place in a narrow code.
    planes: Vec<QueryCode>,
}

impl<'a> Projector<'a> {
    pub fn new(axes: &'a Axes, kernel: Kernel) -> Self {
        let plane = |row: &[i16], byte: usize| {
            let bytes: Vec<_> = row.iter().map(|&weight| Axes::split(weight)[byte]).collect();
            kernel.code(bytemuck::pod_collect_to_vec(&bytes), Factors::default())
        };
        Self { axes, kernel, planes: axes.rows().flat_map(|row| [plane(row, 0), plane(row, 1)]).collect() }
    }

    #[inline(always)]
    pub fn project(&self, codes: &[Step], terms: &BlockTerms) -> (Vec<Step>, BlockTerms) {
        let Self { axes, kernel, planes } = self;
        let width = axes.width as usize;
        let (mut heads, mut products) = (vec![0.0; BLOCK_ROWS * width], vec![[0; BLOCK_ROWS]; planes.len()]);
        kernel.products(codes, &planes.iter().collect::<Vec<_>>(), &mut products);
        for (place, [high, low]) in products.as_chunks().0.iter().enumerate() {
            for lane in 0..BLOCK_ROWS {
                let product = 256.0 * f64::from(high[lane]) + f64::from(low[lane]);
                heads[lane * width + place] = product * axes.unit * f64::from(terms.scale[lane]);
            }
        }
        let mut squares = [0; BLOCK_ROWS];
        for step in codes {
            for (square, &quad) in squares.iter_mut().zip(&step.0) {
                *square += kernel
                    .stored(quad)
                    .to_le_bytes()
                    .iter()
                    .map(|&byte| i32::from(byte as i8).pow(2))
                    .sum::<i32>();
            }
        }
        let mut code = vec![0; width / size_of::<Quad>()];
        let (mut steps, mut narrow_terms) = (vec![Step::zeroed(); code.len()], BlockTerms::zeroed());
        for (lane, head) in heads.chunks(width).enumerate() {
            let full_square = f64::from(terms.scale[lane]).powi(2) * f64::from(squares[lane]);
            let own = quantise_head(head, full_square, axes.first_width(), cast_slice_mut(&mut code));
            let error_norm = rounded_up(f64::from(terms.error_norm[lane]) + own.error_norm);
            let code_norm = terms.code_norm[lane].max(rounded_up(own.code_norm));
            narrow_terms
                .set(lane, RowTerms { scale: own.scale, bias: terms.bias[lane], error_norm, code_norm });
            kernel.store(&code, &mut steps, lane);
        }
        (steps, narrow_terms)
    }
}

/// A query's narrow code. Its bound is in the units of the full code's.
#[inline(always)]
pub(crate) fn project_query(full: &QueryCode, axes: &Axes, kernel: Kernel) -> QueryCode {
    /// So many products of a weight and a component fit an i32.
    const RUN: usize = 512;
    let (full_code, scale): (&[i8], _) = (cast_slice(&full.quads), f64::from(full.factors.scale));
    let widened: Vec<i16> = full_code.iter().map(|&value| value.into()).collect();
    let mut head = Vec::with_capacity(axes.width as usize);
    for row in axes.rows() {
        let mut product = 0.0;
        for (weights, code) in row.chunks(RUN).zip(widened.chunks(RUN)) {
            let terms = weights
                .iter()
                .zip(code)
                .map(|(&weight, &value)| i32::from(weight).wrapping_mul(value.into()));
            product += f64::from(terms.fold(0, i32::wrapping_add));
        }
        head.push(product * axes.unit * scale);
    }
    let (mut quads, full_norm) = (vec![0; head.len() / size_of::<Quad>()], scale * norm(full_code));
    let own = quantise_head(&head, full_norm.powi(2), axes.first_width(), cast_slice_mut(&mut quads));
    let factors = Factors {
        scale: own.scale,
        alpha: full.factors.alpha,
        per_error_norm: full.factors.per_error_norm.max(rounded_up(norm(&head))),
        per_code_norm: rounded_up(
            f64::from(full.factors.per_code_norm) + own.error_norm + ROUNDING * full_norm,
        ),
    };
    let (mut code, mut undoing) = (QueryCode { factors, quads, levels: Default::default() }, 0);
    for (start, steps) in code.levels.iter_mut().zip(level_steps(axes.width)) {
        let quads = &code.quads[steps];
        *start = LevelStart { undoing, offset: -kernel.excess(&[undoing]) - kernel.excess(quads) };
        undoing = Quad::from_ne_bytes(quads[quads.len() - 1].to_ne_bytes().map(u8::wrapping_neg));
    }
    code
}

/// What a row's last tail and a query's add to their product. Neither is negative, so a kernel's offset is only in the
/// top bit.
#[inline(always)]
pub(crate) fn tail_product(row: Quad, query: &QueryCode) -> i32 {
    TAIL_BYTES as i32 * (row & 0x7f) * (query.quads[query.quads.len() - 1] & 0x7f)
}
