//! Seeded random vectors.

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;

/// The centres' random streams start here, far from those of the rows.
const CENTRES_STREAM: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Distribution {
    /// Unit rows in uniformly random directions
    Gaussian,
    /// Unit rows around random centres
    Clustered,
}

#[derive(Debug, Clone, Copy)]
pub struct Clusters {
    pub count: usize,
    /// A row's distance from its centre, over the centre's length.
    pub spread: f64,
}

/// An endless matrix, whose rows depend only on the seed and their number.
pub struct Generator {
    dimension: usize,
    seed: u64,
    /// Empty for Gaussian rows.
    centres: Vec<f32>,
    spread: f32,
}

/// Output number `index` of SplitMix64. `bench/workload.py` has the same function.
pub fn split_mix(seed: u64, index: u64) -> u64 {
    let state = (index + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(seed);
    let state = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let state = (state ^ state >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ state >> 31
}

pub fn random(seed: u64, stream: u64) -> SmallRng {
    SmallRng::seed_from_u64(split_mix(seed, stream))
}

impl Generator {
    pub fn new(clusters: Option<Clusters>, dimension: usize, seed: u64) -> Self {
        let (values, spread) = clusters.map_or((0, 0.0), |it| (it.count * dimension, it.spread as f32));
        let centres = random(seed, CENTRES_STREAM).sample_iter(StandardNormal).take(values).collect();
        Self { dimension, seed, centres, spread }
    }

    /// Rows `0..rows`, made on every core.
    pub fn matrix(&self, rows: usize) -> Result<Vec<f32>> {
        let mut values = bytemuck::allocation::try_zeroed_vec(rows * self.dimension)
            .map_err(|()| anyhow!("{rows} rows of {} values do not fit in memory", self.dimension))?;
        values.par_chunks_mut(self.dimension).enumerate().for_each(|(row, out)| self.fill(row, out));
        Ok(values)
    }

    pub fn fill(&self, row: usize, out: &mut [f32]) {
        let mut random = random(self.seed, row as u64);
        out.fill_with(|| random.sample(StandardNormal));
        if !self.centres.is_empty() {
            let centre =
                &self.centres[random.random_range(0..self.centres.len() / self.dimension) * self.dimension..];
            out.iter_mut().zip(centre).for_each(|(value, centre)| *value = centre + self.spread * *value);
        }
        let length = out.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        out.iter_mut().for_each(|value| *value /= length);
    }
}
