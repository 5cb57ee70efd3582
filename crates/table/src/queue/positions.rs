//! Finds rows that sealing has moved out of the order of their keys.
//!
//! Segments name rows by **positions**, which ascend through a table. A new row's position is its key. Sealing sorts the
//! rows of a range of positions, gives them new ones from the same range, and records each key's here.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::segment::{KeptKeys, RowKey};

/// The keys of a range and their positions, which lie in that range too. Any other key in it has no row in this table.
#[derive(Debug)]
pub(crate) struct Permutation {
    range: RangeInclusive<u64>,
    keys: KeptKeys,
    positions: Vec<u64>,
}

/// Permutations whose ranges ascend and do not overlap.
#[derive(Debug, Clone, Default)]
pub(crate) struct Positions(Arc<[Arc<Permutation>]>);

fn overlap(one: &RangeInclusive<u64>, other: &RangeInclusive<u64>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

impl Positions {
    #[inline]
    fn covering(&self, key: u64) -> Option<&Permutation> {
        let next = self.0.get(self.0.partition_point(|it| *it.range.end() < key))?;
        (*next.range.start() <= key).then_some(next)
    }

    #[inline]
    pub fn of(&self, RowKey(key): RowKey) -> Option<u64> {
        self.covering(key).map_or(Some(key), |it| Some(it.positions[it.keys.place(key)?]))
    }

    pub fn overlapping(&self, range: RangeInclusive<u64>) -> impl Iterator<Item = &Arc<Permutation>> {
        self.0.iter().filter(move |it| overlap(&it.range, &range))
    }

    /// Holds the key of every row at these positions.
    pub fn keys_at(&self, positions: RangeInclusive<u64>) -> RangeInclusive<u64> {
        self.overlapping(positions.clone())
            .fold(positions, |keys, it| *keys.start().min(it.range.start())..=*keys.end().max(it.range.end()))
    }

    /// The permutation that holds once the rows in `range` have moved. `moved` gives the new position of the row at an
    /// old one, unless that is gone. `old` has the position of every row that is not.
    pub fn after(
        &self,
        range: RangeInclusive<u64>,
        old: &[u64],
        moved: impl Fn(u64) -> Option<u64>,
    ) -> Arc<Permutation> {
        let (whole, mut pairs) = (self.keys_at(range.clone()), Vec::with_capacity(old.len()));
        for earlier in self.overlapping(range.clone()) {
            let follow = |(&key, &position): (&u64, &u64)| {
                Some((key, if range.contains(&position) { moved(position)? } else { position }))
            };
            pairs.extend(earlier.keys.iter().zip(&earlier.positions).filter_map(follow));
        }
        let unmoved = old.iter().filter(|&&position| self.covering(position).is_none());
        pairs.extend(unmoved.filter_map(|&key| Some((key, moved(key)?))));
        pairs.sort();
        let (keys, positions) = pairs.into_iter().unzip();
        Arc::new(Permutation { range: whole, keys: KeptKeys::new(keys), positions })
    }

    /// It replaces those that it overlaps.
    pub fn insert(&mut self, new: &Arc<Permutation>) {
        let mut all: Vec<_> = self.0.iter().filter(|it| !overlap(&it.range, &new.range)).cloned().collect();
        all.insert(all.partition_point(|it| it.range.end() < new.range.start()), new.clone());
        self.0 = all.into();
    }

    /// Drops the permutations that touch none of these ranges.
    pub fn retain(&mut self, used: &[RangeInclusive<u64>]) {
        self.0 =
            self.0.iter().filter(|it| used.iter().any(|used| overlap(&it.range, used))).cloned().collect();
    }
}
