//! A fixed hash of its id puts each point in one of 128 slices, and a shard is a range of those.
//!
//! Nodes hold, store and ask for slices, so they understand one another while the number of shards changes. The hash is
//! part of the format.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use serde::{Deserialize, Serialize};
use truenear_core::PointId;

pub const SLICES: usize = u128::BITS as usize;

/// FNV-1a.
pub fn hash_of(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub fn slice_of(id: &PointId) -> u32 {
    match id {
        PointId::Int(id) => slice_of_hash(*id),
        PointId::Text(id) => slice_of_hash(hash_of(id.as_bytes())),
    }
}

/// The top bits of SplitMix64's finaliser, which spreads ids that count in steps.
pub(crate) fn slice_of_hash(hash: u64) -> u32 {
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (hash >> (u64::BITS - SLICES.ilog2())) as u32
}

/// A set of slices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Slices(u128);

impl From<Slices> for String {
    fn from(slices: Slices) -> Self {
        format!("{:x}", slices.0)
    }
}

impl TryFrom<String> for Slices {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&digits, 16).map(Self)
    }
}

impl Slices {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u128::MAX);

    /// Those of one shard among `count`.
    pub fn of_shard(shard: usize, count: usize) -> Self {
        let [first, end] = [shard, shard + 1].map(|shard| shard * SLICES / count);
        Self(u128::MAX >> (SLICES - (end - first)) << first)
    }

    pub fn contains(self, slice: u32) -> bool {
        self.0 >> slice & 1 == 1
    }

    pub fn covers(self, other: Self) -> bool {
        (other - self).is_empty()
    }

    pub fn has_id(self, id: &PointId) -> bool {
        self.contains(slice_of(id))
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (0..SLICES as u32).filter(move |&slice| self.contains(slice))
    }
}

impl FromIterator<u32> for Slices {
    fn from_iter<I: IntoIterator<Item = u32>>(slices: I) -> Self {
        Self(slices.into_iter().fold(0, |bits, slice| bits | 1 << slice))
    }
}

impl BitOr for Slices {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Slices {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Slices {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Slices {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_never_changes() {
        let ids = [PointId::Int(1), PointId::Int(u64::MAX), "a".into(), "document 7".into()];
        assert_eq!(ids.each_ref().map(slice_of), [43, 90, 1, 82]);
    }

    #[test]
    fn ids_that_count_in_steps_fill_every_slice_alike() {
        let kinds: [fn(u64) -> PointId; 3] =
            [PointId::Int, |at| PointId::Int(at << 32), |at| format!("doc-{at}").as_str().into()];
        for id in kinds {
            let mut counts = [0; SLICES];
            (0..128_000).for_each(|at| counts[slice_of(&id(at)) as usize] += 1);
            assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
        }
    }
}
