//! The top k of hits that are scored on the host, in the order that a device gives.

use truenear_device::Hit;

/// Keeps the highest scores, and of equal ones the lowest ordinals. It holds at most twice k.
pub struct TopK {
    k: usize,
    /// No lower score can be among the best.
    lowest: f32,
    kept: Vec<(Hit, u64)>,
}

impl TopK {
    /// With a `threshold`, only scores that reach it count.
    pub fn new(k: usize, threshold: Option<f32>) -> Self {
        Self { k, lowest: threshold.unwrap_or(f32::NEG_INFINITY), kept: Vec::new() }
    }

    #[inline]
    pub fn wants(&self, score: f32) -> bool {
        score >= self.lowest
    }

    pub fn offer(&mut self, hit: Hit, ordinal: u64) {
        if self.wants(hit.score) {
            self.kept.push((hit, ordinal));
            if self.kept.len() > 2 * self.k {
                self.lowest = self.kept.select_nth_unstable_by(self.k, order).1.0.score;
                self.kept.truncate(self.k);
            }
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        other.kept.into_iter().for_each(|(hit, ordinal)| self.offer(hit, ordinal));
        self
    }

    /// Gives the hits, the best first.
    pub fn finish(mut self) -> Vec<Hit> {
        self.kept.sort_unstable_by(order);
        self.kept.into_iter().take(self.k).map(|(hit, _)| hit).collect()
    }
}

fn order((a, a_tie): &(Hit, u64), (b, b_tie): &(Hit, u64)) -> std::cmp::Ordering {
    b.score.total_cmp(&a.score).then(a_tie.cmp(b_tie))
}
