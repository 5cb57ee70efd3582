//! Each point's nearest others, and the choice of near pairs among them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::pairs::{Pairs, widths};
use crate::{NONE, Projection};

/// Candidates beyond the near pairs themselves.
const SPARE: usize = 50;
/// The neighbours whose mean distance measures how sparse a point's surroundings are: the 4th to the 6th.
const RULERS: Range<usize> = 3..6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Neighbour {
    point: u32,
    distance: f32,
}

pub struct Neighbours {
    points: usize,
    wanted: usize,
    /// `[points, wanted]`, nearest first, and padded with `NONE`.
    lists: Vec<Neighbour>,
}

impl Neighbours {
    pub fn new(points: usize) -> Self {
        let wanted = match widths(points) {
            [0, ..] => 0,
            [near, ..] => (near + SPARE).min(points - 1),
        };
        Self { points, wanted, lists: bytemuck::zeroed_vec(points * wanted) }
    }

    /// How many each point should have, itself apart. With none wanted, there is nothing to fill.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// Sets the lists of `points`. `nearest` gives other points with their distances, nearest first. It may
    /// give the point itself too, and fewer or more than are wanted.
    pub fn fill<I>(&mut self, points: Range<usize>, nearest: impl Fn(usize) -> I + Sync)
    where
        I: Iterator<Item = (u32, f32)>,
    {
        let lists = &mut self.lists[points.start * self.wanted..points.end * self.wanted];
        lists.par_chunks_mut(self.wanted).zip(points).with_min_len(256).for_each(|(list, own)| {
            let mut others = nearest(own).filter(|&(point, _)| point as usize != own);
            list.fill_with(|| {
                let (point, distance) = others.next().unwrap_or((NONE, 0.0));
                Neighbour { point, distance }
            });
        });
    }

    fn of(&self, point: usize) -> impl Iterator<Item = &Neighbour> {
        self.lists[point * self.wanted..][..self.wanted].iter().take_while(|other| other.point != NONE)
    }

    /// Replaces each distance by its geometric mean with that in the projection, and ranks the lists again.
    ///
    /// The paper looks for neighbours after PCA, which drops noise and gives embeddings a better map. This
    /// gains as much, while every candidate stays a true neighbour.
    pub(crate) fn blend(&mut self, projection: &Projection) {
        self.lists.par_chunks_mut(self.wanted.max(1)).enumerate().for_each(|(own, list)| {
            let found = list.partition_point(|other| other.point != NONE);
            for Neighbour { point, distance } in &mut list[..found] {
                *distance = distance.sqrt() * projection.squared_distance(own, *point as usize).sqrt().sqrt();
            }
            list[..found].sort_by(|a, b| a.distance.total_cmp(&b.distance));
        });
    }

    /// The nearest by `d² / (σᵢ σⱼ)`, which makes up for differences in density. `σᵢ` is the same for a whole
    /// list, so it changes no choice.
    pub(crate) fn near_pairs(&self) -> Pairs {
        let sparseness = |point| {
            let rulers = self.of(point).take(RULERS.end).skip(RULERS.start);
            let mean = rulers.map(|other| f64::from(other.distance)).sum::<f64>() / RULERS.len() as f64;
            mean.max(f64::MIN_POSITIVE.sqrt())
        };
        let sparseness: Vec<f64> = (0..self.points).into_par_iter().map(sparseness).collect();
        Pairs::choose(self.points, widths(self.points)[0], |point, partners| {
            let scaled =
                |other: &Neighbour| f64::from(other.distance).powi(2) / sparseness[other.point as usize];
            let mut ranked: Vec<_> = self.of(point).map(|other| (scaled(other), other.point)).collect();
            ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
            partners.iter_mut().zip(ranked).for_each(|(partner, (_, other))| *partner = other);
        })
    }
}
