//! Seeded vectors.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::{DenseField, Metric, Storage};

pub const METRICS: [Metric; 4] = [Metric::Cosine, Metric::Dot, Metric::L2, Metric::Manhattan];
/// Those that a GPU scans by their codes.
pub const SCANNED_METRICS: [Metric; 3] = [Metric::Cosine, Metric::Dot, Metric::L2];

pub type Vectors = Vec<Vec<f32>>;

pub fn field(dimension: usize, metric: Metric) -> DenseField {
    DenseField::new(dimension as u32, metric, Storage::F32)
}

pub fn rng(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

/// Close to a standard normal.
pub fn bell(rng: &mut StdRng) -> f32 {
    let sum: f32 = rng.random::<[u16; 4]>().into_iter().map(f32::from).sum();
    (sum / 65_535.0 - 2.0) * 3f32.sqrt()
}

pub fn random(rng: &mut StdRng, count: usize, dimension: usize) -> Vectors {
    (0..count).map(|_| (0..dimension).map(|_| bell(rng)).collect()).collect()
}

/// Rows that vary most in component `first`, and less in each after it, as embeddings do along their principal axes.
pub fn decaying(rng: &mut StdRng, count: usize, dimension: usize, first: usize) -> Vectors {
    let spreads: Vec<_> =
        (0..dimension).map(|at| 0.988f32.powi(((at + dimension - first) % dimension) as i32)).collect();
    (0..count).map(|_| spreads.iter().map(|spread| spread * bell(rng)).collect()).collect()
}

/// `centre + spread · noise`.
pub fn around(rng: &mut StdRng, centre: &[f32], spread: f32, count: usize) -> Vectors {
    (0..count).map(|_| centre.iter().map(|value| value + spread * bell(rng)).collect()).collect()
}

pub fn scaled(vectors: &[Vec<f32>], factor: f32) -> Vectors {
    vectors.iter().map(|vector| vector.iter().map(|value| value * factor).collect()).collect()
}
