//! Pooled lookups: weighted sums of stored rows.

use std::ops::Range;

use super::Row;

/// `Σ weights[i] · rows[i] / divisor`, summed in float64 where the device has it. The result can overflow float32.
///
/// One thread of the device sums a bag, so callers keep bags to some tens of thousands of rows.
#[derive(Debug, Clone, PartialEq)]
pub struct Bag {
    pub rows: Vec<Row>,
    /// One for each row; all 1 if absent.
    pub weights: Option<Vec<f32>>,
    /// 1 for a sum, and the sum of the weights for a mean.
    pub divisor: f32,
}

/// Many [`Bag`]s in columns. An empty bag gives zeros. A bag of one row, unweighted, gives that row bit
/// for bit, so a concatenation is a run of such bags.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bags {
    /// Where each bag ends in `rows`, ascending.
    pub ends: Vec<u32>,
    pub rows: Vec<Row>,
    /// One for each row; all 1 if absent.
    pub weights: Option<Vec<f32>>,
    /// One for each bag; all 1 if absent.
    pub divisors: Option<Vec<f32>>,
}

impl Bags {
    /// One bag for each row.
    pub fn singles(rows: Vec<Row>) -> Self {
        Self { ends: (1..=rows.len() as u32).collect(), rows, weights: None, divisors: None }
    }

    pub fn push(&mut self, bag: &Bag) {
        let before = self.rows.len();
        self.rows.extend(&bag.rows);
        if let Some(weights) = &bag.weights {
            self.weights.get_or_insert_with(|| vec![1.0; before]).extend(weights);
        } else if let Some(weights) = &mut self.weights {
            weights.resize(self.rows.len(), 1.0);
        }
        self.divisors.get_or_insert_with(|| vec![1.0; self.ends.len()]).push(bag.divisor);
        self.ends.push(self.rows.len() as u32);
    }

    /// The part of `rows` that these bags cover.
    #[inline]
    pub fn span(&self, bags: Range<usize>) -> Range<usize> {
        let edge = |bag: usize| bag.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        edge(bags.start)..edge(bags.end)
    }

    pub fn is_well_formed(&self) -> bool {
        self.ends.is_sorted()
            && self.span(0..self.ends.len()).end == self.rows.len()
            && self.weights.as_ref().is_none_or(|weights| weights.len() == self.rows.len())
            && self.divisors.as_ref().is_none_or(|divisors| divisors.len() == self.ends.len())
    }
}
