//! Numbers that compare exactly, and ranges of them.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

/// A JSON number. Integers and floats compare by their exact values, so `1 == 1.0`.
#[derive(Debug, Clone, Copy, serde::Serialize)]
#[serde(untagged)]
pub enum Number {
    /// From `i64::MIN` to `u64::MAX`.
    Int(i128),
    /// Finite.
    Float(f64),
}

impl Number {
    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        match (*self, *other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            // Adding zero turns -0.0 into 0.0.
            (Self::Float(a), Self::Float(b)) => (a + 0.0).total_cmp(&(b + 0.0)),
            // Rounding keeps order, so only a tie needs a second look, and then the float is whole.
            (Self::Int(a), Self::Float(b)) => {
                (a as f64).total_cmp(&(b + 0.0)).then_with(|| a.cmp(&(b as i128)))
            }
            (Self::Float(_), Self::Int(_)) => other.cmp(self).reverse(),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.to_f64() + 0.0).to_bits().hash(state);
    }
}

/// Bounds, of which all that are given must hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Range<T> {
    pub gt: Option<T>,
    pub gte: Option<T>,
    pub lt: Option<T>,
    pub lte: Option<T>,
}

impl<T: Ord + Copy> Range<T> {
    pub fn contains(&self, value: T) -> bool {
        !self.starts_above(value) && !self.ends_below(value)
    }

    /// Whether `value` fails a lower bound.
    pub fn starts_above(&self, value: T) -> bool {
        self.gt.is_some_and(|gt| value <= gt) || self.gte.is_some_and(|gte| value < gte)
    }

    /// Whether `value` fails an upper bound.
    pub fn ends_below(&self, value: T) -> bool {
        self.lt.is_some_and(|lt| value >= lt) || self.lte.is_some_and(|lte| value > lte)
    }

    pub fn map<U>(&self, convert: impl Fn(T) -> U) -> Range<U> {
        let [gt, gte, lt, lte] = self.bounds().map(|bound| bound.map(&convert));
        Range { gt, gte, lt, lte }
    }

    pub(super) fn bounds(&self) -> [Option<T>; 4] {
        [self.gt, self.gte, self.lt, self.lte]
    }
}
