//! The top k of hits that are scored on the host, in the order that a device gives.

use truenear_device::Hit;

/// Keeps the highest scores, and of equal ones the lowest keys. It holds at most twice k.
pub struct Best {
    k: usize,
    /// No lower score can be among the best.
    floor: f32,
    held: Vec<(Hit, u64)>,
}

impl Best {
    /// With `above`, only higher scores count.
    pub fn new(k: usize, above: Option<f32>) -> Self {
        Self { k, floor: above.map_or(f32::NEG_INFINITY, f32::next_up), held: Vec::new() }
    }

    #[inline]
    pub fn wants(&self, score: f32) -> bool {
        score >= self.floor
    }

    pub fn offer(&mut self, hit: Hit, key: u64) {
        if self.wants(hit.score) {
            self.held.push((hit, key));
            if self.held.len() > 2 * self.k {
                self.floor = self.held.select_nth_unstable_by(self.k, order).1.0.score;
                self.held.truncate(self.k);
            }
        }
    }

    pub fn join(mut self, other: Self) -> Self {
        other.held.into_iter().for_each(|(hit, key)| self.offer(hit, key));
        self
    }

    /// Best first.
    pub fn finish(mut self) -> Vec<Hit> {
        self.held.sort_unstable_by(order);
        self.held.into_iter().take(self.k).map(|(hit, _)| hit).collect()
    }
}

fn order((a, a_key): &(Hit, u64), (b, b_key): &(Hit, u64)) -> std::cmp::Ordering {
    b.score.total_cmp(&a.score).then(a_key.cmp(b_key))
}
