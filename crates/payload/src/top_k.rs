//! The top k of hits that are scored on the host, in the order that a device gives.

use truenear_device::Hit;

/// Keeps the highest scores, and of equal ones the lowest ties, such as ordinals. It holds at most twice k.
pub struct TopK<T = u64> {
    k: usize,
    /// No lower score can be among the best.
    lowest: f32,
    kept: Vec<(Hit, T)>,
    /// Whether `lowest` takes all of `kept` into account.
    is_tight: bool,
}

impl<T: Ord> TopK<T> {
    /// With a `threshold`, only scores that reach it count.
    pub fn new(k: usize, threshold: Option<f32>) -> Self {
        Self { k, lowest: threshold.unwrap_or(f32::NEG_INFINITY), kept: Vec::new(), is_tight: true }
    }

    #[inline]
    pub fn wants(&self, score: f32) -> bool {
        score >= self.lowest
    }

    /// No lower score can be among the best.
    pub fn lowest(&mut self) -> f32 {
        if !self.is_tight && self.kept.len() >= self.k {
            if let Some(last) = self.k.checked_sub(1) {
                self.lowest = self.kept.select_nth_unstable_by(last, order).1.0.score;
            }
            self.kept.truncate(self.k);
            self.is_tight = true;
        }
        self.lowest
    }

    /// Whether it has k hits, and none scores less than this.
    pub fn is_full_of(&mut self, score: f32) -> bool {
        self.lowest() >= score && self.kept.len() >= self.k
    }

    pub fn offer(&mut self, hit: Hit, tie: T) {
        if self.wants(hit.score) {
            self.kept.push((hit, tie));
            self.is_tight = false;
            if self.kept.len() > 2 * self.k {
                self.lowest();
            }
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        other.kept.into_iter().for_each(|(hit, tie)| self.offer(hit, tie));
        self
    }

    /// Gives the hits, the best first.
    pub fn finish(mut self) -> Vec<Hit> {
        self.kept.sort_unstable_by(order);
        self.kept.into_iter().take(self.k).map(|(hit, _)| hit).collect()
    }
}

fn order<T: Ord>((a, a_tie): &(Hit, T), (b, b_tie): &(Hit, T)) -> std::cmp::Ordering {
    b.score.total_cmp(&a.score).then(a_tie.cmp(b_tie))
}
