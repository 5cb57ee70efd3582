//! The three kinds of pair: near, mid-near and further, always in that order.

use rayon::prelude::*;

use crate::random::Use;
use crate::{NONE, Projection, Random};

pub const KINDS: usize = 3;
/// Fewer points than this have no neighbourhoods to speak of. They get no pairs, and stay where PCA put them.
pub const POINTS_MIN: usize = 16;
const NEAR_MAX: usize = 10;
const MID_NEAR_DRAWS: usize = 6;

/// The pairs of each kind that a point chooses. A small map has fewer, in the same ratio.
pub fn widths(points: usize) -> [usize; KINDS] {
    let near = if points < POINTS_MIN { 0 } else { (2 * (points - 1) / 7).min(NEAR_MAX) };
    [near, near / 2, 2 * near]
}

/// The pairs of one kind, by the point that chose them.
pub struct Pairs {
    pub width: usize,
    /// `[points, width]`, padded with `NONE`.
    pub partners: Vec<u32>,
}

impl Pairs {
    pub fn choose(points: usize, width: usize, choose: impl Fn(usize, &mut [u32]) + Sync) -> Self {
        let mut partners = vec![0; points * width];
        partners.par_chunks_mut(width.max(1)).enumerate().for_each(|(point, partners)| {
            partners.fill(NONE);
            choose(point, partners);
        });
        Self { width, partners }
    }

    pub fn of(&self, point: usize) -> &[u32] {
        &self.partners[point * self.width..][..self.width]
    }

    /// Each is the second nearest of six points drawn at random.
    pub fn mid_near(projection: &Projection, seed: u64) -> Self {
        let points = projection.points.len();
        Self::choose(points, widths(points)[1], |point, partners| {
            let mut random = Use::MidNear.of(seed).fork(point as u64);
            partners.fill_with(|| {
                let mut drawn = [NONE; MID_NEAR_DRAWS];
                draw(&mut random, points, point, &[], &mut drawn);
                let mut ranked =
                    drawn.map(|other| (projection.squared_distance(point, other as usize), other));
                ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
                ranked[1].1
            });
        })
    }

    /// Each is drawn at random from the points that are not near.
    pub fn further(points: usize, near: &Self, seed: u64) -> Self {
        Self::choose(points, widths(points)[2], |point, partners| {
            draw(&mut Use::Further.of(seed).fork(point as u64), points, point, near.of(point), partners);
        })
    }
}

/// Distinct points other than `own` and those `barred`. [`widths`] leaves enough of them.
fn draw(random: &mut Random, points: usize, own: usize, barred: &[u32], drawn: &mut [u32]) {
    let mut count = 0;
    while count < drawn.len() {
        let other = random.below(points) as u32;
        if other as usize != own && !barred.contains(&other) && !drawn[..count].contains(&other) {
            drawn[count] = other;
            count += 1;
        }
    }
}
