//! Principal axes, by subspace iteration. Matrices are row-major slices.

use rayon::prelude::*;

/// Rows that one task takes. It is fixed, so that sums do not depend on the number of threads.
pub const TASK_ROWS: usize = 256;
/// An axis with less than this share of its length outside the axes before it is rounding error.
const INDEPENDENCE_MIN: f64 = 1e-10;

/// A matrix, or its transpose.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a> Factor<'a> {
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        Self { values, shape: [values.len() / columns, columns], strides: [columns as isize, 1] }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Sets `product` to `self · other`.
    pub fn times(self, other: Self, product: &mut [f32]) {
        let ([rows, inner], columns) = (self.shape, other.shape[1]);
        assert!(inner == other.shape[0] && product.len() == rows * columns);
        let ([a_row, a_column], [b_row, b_column]) = (self.strides, other.strides);
        let (a, b, c) = (self.values.as_ptr(), other.values.as_ptr(), product.as_mut_ptr());
        // SAFETY: a factor's shape and strides stay within its values, the shapes were just checked, and
        // `product` is borrowed mutably, so it overlaps neither.
        unsafe {
            let c_row = columns as isize;
            matrixmultiply::sgemm(
                rows, inner, columns, 1.0, a, a_row, a_column, b, b_row, b_column, 0.0, c, c_row, 1,
            );
        }
    }
}

/// Turns `axes` towards the directions in which centred `rows` spread most, and makes them orthonormal. The first
/// tends to the widest, and so on. Where the rows span fewer directions, the rest are zero or arbitrary.
pub fn principal_axes(rows: &[f32], dimension: usize, mut axes: Vec<f32>, rounds: usize) -> Vec<f32> {
    let count = axes.len() / dimension;
    for _ in 0..rounds {
        let pull = |rows: &[f32]| {
            let (mut along, mut pull) = (vec![0.0; rows.len() / dimension * count], vec![0.0; axes.len()]);
            let rows = Factor::new(rows, dimension);
            rows.times(Factor::new(&axes, dimension).transposed(), &mut along);
            Factor::new(&along, count).transposed().times(rows, &mut pull);
            pull
        };
        let mut sum = vec![0.0; axes.len()];
        for pull in rows.par_chunks(TASK_ROWS * dimension).map(pull).collect::<Vec<_>>() {
            sum.iter_mut().zip(pull).for_each(|(sum, pull)| *sum += f64::from(pull));
        }
        orthonormalise(&mut sum, dimension);
        axes = sum.into_iter().map(|value| value as f32).collect();
    }
    axes
}

/// Keeps eight sums, so that it compiles to vector instructions.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    a.iter().zip(b).for_each(|(a, b)| (0..8).for_each(|at| sums[at] += a[at] * b[at]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// Gram–Schmidt, taken twice so that nearly dependent rows come out orthogonal too.
fn orthonormalise(rows: &mut [f64], dimension: usize) {
    for start in (0..rows.len()).step_by(dimension) {
        let (done, row) = rows[..start + dimension].split_at_mut(start);
        let whole = dot(row, row).sqrt();
        for earlier in done.chunks(dimension).chain(done.chunks(dimension)) {
            let along = dot(row, earlier);
            row.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= along * earlier);
        }
        let left = dot(row, row).sqrt();
        let scale = if left > INDEPENDENCE_MIN * whole { left.recip() } else { 0.0 };
        row.iter_mut().for_each(|value| *value *= scale);
    }
}
