//! Filters lowered to tests on columns, which any device can evaluate.

use std::sync::Arc;

use crate::Words;

/// The small integer that stands for a point in columns, bitmaps and a device's results.
pub type Label = u32;

/// A test on a label. Devices mirror each [`Words`] by its lineage and upload only changed pages.
#[derive(Debug, Clone)]
pub enum Predicate {
    Const(bool),
    /// The label's bit is set.
    Bit(Words),
    /// `min <= column.word(label) <= max`.
    Range {
        column: Words,
        min: u32,
        max: u32,
    },
    /// `min <= column.wide(label) <= max`.
    WideRange {
        column: Words,
        min: u64,
        max: u64,
    },
    /// `column.word(label)` is among `values`, which ascend.
    OneOf {
        column: Words,
        values: Arc<[u32]>,
    },
    /// The label is among these, which ascend.
    Labels(Arc<[Label]>),
    /// A test that others hold too, such as a query's filter within those of its prefetches.
    Shared(Arc<Predicate>),
    Not(Box<Predicate>),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    AtLeast {
        count: u32,
        of: Vec<Predicate>,
    },
}

impl Predicate {
    /// Tests `labels[i]` for each bit `i` of `among`, and returns the bits that pass.
    pub fn passing(&self, labels: &[Label; 32], among: u32) -> u32 {
        match self {
            _ if among == 0 => 0,
            Self::Const(value) => among * u32::from(*value),
            Self::Bit(bits) => each(labels, among, |label| bits.bit(label)),
            Self::Range { column, min, max } => {
                each(labels, among, |label| (*min..=*max).contains(&column.word(label)))
            }
            Self::WideRange { column, min, max } => {
                each(labels, among, |label| (*min..=*max).contains(&column.wide(label)))
            }
            Self::OneOf { column, values } => {
                each(labels, among, |label| values.binary_search(&column.word(label)).is_ok())
            }
            Self::Labels(set) => each(labels, among, |label| set.binary_search(&(label as Label)).is_ok()),
            Self::Shared(inner) => inner.passing(labels, among),
            Self::Not(inner) => among & !inner.passing(labels, among),
            Self::All(parts) => parts.iter().fold(among, |left, part| part.passing(labels, left)),
            Self::Any(parts) => {
                parts.iter().fold(0, |found, part| found | part.passing(labels, among & !found))
            }
            Self::AtLeast { count, of } => {
                let mut tally = [0; 32];
                for part in of {
                    let bits = part.passing(labels, among);
                    (0..32).for_each(|i| tally[i] += bits >> i & 1);
                }
                each(&tally, among, |passed| passed >= *count as usize)
            }
        }
    }

    /// The most work that testing one label takes, in comparisons.
    pub fn cost(&self) -> usize {
        let search = |list: &[u32]| 1 + list.len().checked_ilog2().unwrap_or(0) as usize;
        match self {
            Self::Const(_) | Self::Bit(_) | Self::Range { .. } | Self::WideRange { .. } => 1,
            Self::OneOf { values: list, .. } | Self::Labels(list) => search(list),
            Self::Shared(inner) => inner.cost(),
            Self::Not(inner) => inner.cost(),
            Self::All(parts) | Self::Any(parts) | Self::AtLeast { of: parts, .. } => {
                parts.iter().map(Self::cost).sum()
            }
        }
    }

    pub fn passes(&self, label: Label) -> bool {
        self.passing(&[label; 32], 1) == 1
    }
}

#[inline]
fn each(values: &[u32; 32], among: u32, test: impl Fn(usize) -> bool) -> u32 {
    let (mut left, mut passed) = (among, 0);
    while left != 0 {
        let i = left.trailing_zeros();
        passed |= u32::from(test(values[i as usize] as usize)) << i;
        left &= left - 1;
    }
    passed
}
