//! Each point's first principal components, which stand in for its vector on the host: for its starting place, in
//! the choice of mid-near pairs, and to rank its neighbours with less noise.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use rayon::prelude::*;
use truenear_device::linear::{Factor, TASK_ROWS, principal_axes};

use crate::Place;
use crate::random::Use;

pub(crate) const WIDTH: usize = 32;
const SAMPLE_ROWS_MAX: usize = 8192;
const SAMPLE_VALUES_MAX: usize = 8 << 20;
const AXES_ROUNDS: usize = 6;
const PLANE_ROUNDS: usize = 40;
/// In units of the sample's extent. It keeps the squares of a far outlier finite.
const COMPONENT_MAX: f64 = 1e12;

pub struct Projection {
    frame: Frame,
    /// `[WIDTH, dimension]`.
    axes: Vec<f32>,
    /// The two widest directions among `axes`: `[2, WIDTH]`.
    plane: Vec<f32>,
    pub(crate) points: Vec<[f32; WIDTH]>,
    /// Of each point's whole vector.
    hashes: Vec<u64>,
    hasher: DefaultHashBuilder,
}

/// Brings vectors of any magnitude to the origin, at about unit size.
struct Frame {
    directions_only: bool,
    centre: Vec<f64>,
    scale: f64,
}

impl Frame {
    fn new(sample: &mut [f32], dimension: usize, directions_only: bool) -> Self {
        let mut frame = Self { directions_only, centre: vec![0.0; dimension], scale: 1.0 };
        sample.par_chunks_mut(dimension).for_each(|row| frame.normalise(row));
        for row in sample.chunks(dimension) {
            frame.centre.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        frame.centre.iter_mut().for_each(|sum| *sum /= (sample.len() / dimension).max(1) as f64);
        let reach = |row: &[f32]| {
            let offsets = row.iter().zip(&frame.centre).map(|(&value, centre)| f64::from(value) - centre);
            offsets.map(f64::abs).fold(0.0, f64::max)
        };
        let extent = sample.par_chunks(dimension).map(reach).reduce(|| 0.0, f64::max);
        frame.scale = if extent > 0.0 { extent.recip() } else { 1.0 };
        sample.par_chunks_mut(dimension).for_each(|row| frame.place(row));
        frame
    }

    /// Afterwards, rows that count as the same have the same bits. Adding zero drops the sign of one.
    fn normalise(&self, row: &mut [f32]) {
        let length = if self.directions_only { length(row) } else { 0.0 };
        let scale = if length > 0.0 { length.recip() } else { 1.0 };
        row.iter_mut().for_each(|value| *value = (f64::from(*value) * scale) as f32 + 0.0);
    }

    fn place(&self, row: &mut [f32]) {
        for (value, centre) in row.iter_mut().zip(&self.centre) {
            *value = ((f64::from(*value) - centre) * self.scale).clamp(-COMPONENT_MAX, COMPONENT_MAX) as f32;
        }
    }
}

/// Summed in several SIMD lanes, which the compiler may not do of its own accord.
fn length(row: &[f32]) -> f64 {
    let ((groups, rest), mut sums) = (row.as_chunks::<8>(), [0.0; 8]);
    let mut add = |group: &[f32]| {
        sums.iter_mut().zip(group).for_each(|(sum, &value)| *sum += f64::from(value) * f64::from(value));
    };
    groups.iter().for_each(|group| add(group));
    add(rest);
    sums.iter().sum::<f64>().sqrt()
}

impl Projection {
    /// Which of `points` rows to give to [`Self::fit`]: one from each of some equal runs.
    pub fn sample(points: usize, dimension: usize, seed: u64) -> Vec<usize> {
        let count = points.min(SAMPLE_ROWS_MAX).min(SAMPLE_VALUES_MAX / dimension);
        let (mut random, start) = (Use::Sample.of(seed), |run| run * points / count);
        (0..count).map(|run| start(run) + random.below(start(run + 1) - start(run))).collect()
    }

    /// Finds the principal axes of a sample of finite rows. With `directions_only`, lengths are ignored.
    pub fn fit(mut sample: Vec<f32>, dimension: usize, directions_only: bool, seed: u64) -> Self {
        let (frame, random) = (Frame::new(&mut sample, dimension, directions_only), Use::Axes.of(seed));
        let start = |count: usize| {
            let mut random = random;
            (0..count).map(|_| random.signed()).collect()
        };
        let axes = principal_axes(&sample, dimension, start(WIDTH * dimension), AXES_ROUNDS);
        let mut along = vec![0.0; sample.len() / dimension * WIDTH];
        Factor::new(&sample, dimension).times(Factor::new(&axes, dimension).transposed(), &mut along);
        let plane = principal_axes(&along, WIDTH, start(2 * WIDTH), PLANE_ROUNDS);
        Self { frame, axes, plane, points: Vec::new(), hashes: Vec::new(), hasher: Default::default() }
    }

    /// Adds a point for each of `rows`.
    pub fn extend(&mut self, mut rows: Vec<f32>) {
        let Self { frame, axes, points, hashes, hasher, .. } = self;
        let (dimension, first) = (frame.centre.len(), points.len());
        points.resize(first + rows.len() / dimension, [0.0; WIDTH]);
        hashes.resize(points.len(), 0);
        let outputs =
            points[first..].par_chunks_mut(TASK_ROWS).zip(hashes[first..].par_chunks_mut(TASK_ROWS));
        rows.par_chunks_mut(TASK_ROWS * dimension).zip(outputs).for_each(|(rows, (points, hashes))| {
            for (row, hash) in rows.chunks_mut(dimension).zip(hashes) {
                frame.normalise(row);
                *hash = hasher.hash_one(bytemuck::cast_slice::<f32, u8>(row));
                frame.place(row);
            }
            let axes = Factor::new(axes, dimension).transposed();
            Factor::new(rows, dimension).times(axes, points.as_flattened_mut());
        });
    }

    /// Keeps only the first of identical points, and gives the number that each point now has.
    ///
    /// Copies would fill each other's lists of neighbours, and so lose their ties to everything else.
    pub fn merge_copies(&mut self) -> Vec<u32> {
        let mut numbers = HashMap::with_capacity(self.points.len());
        let number = |(at, hash)| {
            let next = numbers.len();
            *numbers.entry(hash).or_insert_with(|| {
                self.points[next] = self.points[at];
                next as u32
            })
        };
        let merged = std::mem::take(&mut self.hashes).into_iter().enumerate().map(number).collect();
        self.points.truncate(numbers.len());
        merged
    }

    pub(crate) fn squared_distance(&self, a: usize, b: usize) -> f32 {
        let mut sums = [0.0; 8];
        for (a, b) in self.points[a].as_chunks::<8>().0.iter().zip(self.points[b].as_chunks::<8>().0) {
            sums = std::array::from_fn(|lane| sums[lane] + (a[lane] - b[lane]) * (a[lane] - b[lane]));
        }
        sums.iter().sum()
    }

    /// The first two components, scaled so that the points lie `radius` from the origin, by root mean square.
    pub(crate) fn flatten(&self, radius: f64) -> Vec<Place> {
        let mut places = vec![[0.0; 2]; self.points.len()];
        let (points, plane) =
            (Factor::new(self.points.as_flattened(), WIDTH), Factor::new(&self.plane, WIDTH));
        points.times(plane.transposed(), places.as_flattened_mut());
        let actual = length(places.as_flattened()) / (places.len() as f64).sqrt();
        let scale = if actual > 0.0 { radius / actual } else { 0.0 };
        places.as_flattened_mut().iter_mut().for_each(|value| *value = (f64::from(*value) * scale) as f32);
        places
    }
}
