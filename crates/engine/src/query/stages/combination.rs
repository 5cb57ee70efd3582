//! How a point's similarities to several examples become one score.

use truenear_core::Strategy;

pub enum Combination {
    /// The nearest to the sum of the examples, each times its weight.
    Average(Vec<f64>),
    /// The sum of the similarities, each times its weight.
    Sum(Vec<f64>),
    /// The first `positives` of the examples are positive.
    Best { positives: usize },
    /// The target, and then the positive and the negative of each pair.
    Discover,
    /// The positive and the negative of each pair.
    Context,
}

/// Maps every similarity to between 0 and 1, in order.
pub fn squashed(similarity: f64) -> f64 {
    (1.0 + similarity / (1.0 + similarity.abs())) / 2.0
}

/// For each pair, its positive's similarity less its negative's.
fn leads(mut similarities: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    std::iter::from_fn(move || Some(similarities.next()? - similarities.next()?))
}

impl Combination {
    pub fn of(strategy: Strategy, positives: usize, negatives: usize) -> Self {
        let weights = |positive, negative| [vec![positive; positives], vec![negative; negatives]].concat();
        match strategy {
            Strategy::AverageVector => {
                let total = if negatives == 0 { 1.0 } else { 2.0 };
                Self::Average(weights(total / positives as f64, -1.0 / negatives as f64))
            }
            Strategy::BestScore => Self::Best { positives },
            Strategy::SumScores => Self::Sum(weights(1.0, -1.0)),
        }
    }

    /// Takes the similarity to each example.
    pub fn score(&self, mut similarities: impl Iterator<Item = f64>) -> f32 {
        let score = match self {
            Self::Average(weights) | Self::Sum(weights) => {
                similarities.zip(weights).map(|(similarity, weight)| weight * similarity).sum()
            }
            Self::Best { positives } => {
                let positive = similarities.by_ref().take(*positives).fold(f64::NEG_INFINITY, f64::max);
                let negative = similarities.fold(f64::NEG_INFINITY, f64::max);
                if positive > negative { squashed(positive) } else { -squashed(negative) }
            }
            Self::Discover => {
                let nearness = similarities.next().map_or(0.0, squashed);
                nearness + leads(similarities).filter(|&lead| lead != 0.0).map(f64::signum).sum::<f64>()
            }
            Self::Context => {
                // As in Qdrant, a point that is equally near to both loses a little.
                let losses = leads(similarities).map(|lead| (lead - f64::from(f32::EPSILON)).min(0.0));
                losses.map(|loss| loss / (1.0 - loss)).sum()
            }
        };
        score.clamp(f32::MIN.into(), f32::MAX.into()) as f32 + 0.0
    }
}
