//! What a segment of the text index holds beside its lists: the terms, and each posting's count and positions.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::DefaultHashBuilder;

use super::positions;
use crate::postings::{BLOCK_LEN, Contents, List, Segment};

/// A count from this on is kept aside.
pub const LARGE_COUNT: u8 = u8::MAX;

pub const GROUP_LEN: usize = 16;

/// Terms are in the order of these, so that a lookup can guess its place and a merge seldom compares text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HashedTerm<'a> {
    pub hash: u32,
    pub text: &'a [u8],
}

impl<'a> HashedTerm<'a> {
    pub fn new(text: &'a str) -> Self {
        static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);
        Self { hash: (HASHER.hash_one(text) >> 32) as u32, text: text.as_bytes() }
    }
}

#[derive(Default)]
pub struct Texts {
    /// By term: its hash, and where it ends in `spellings`.
    pub terms: Vec<(u32, u32)>,
    pub spellings: Vec<u8>,
    /// By posting, how often the member has the term.
    pub counts: Vec<u8>,
    /// By ascending posting.
    pub large_counts: Vec<(u32, u32)>,
    pub positions: Vec<u8>,
    pub blocks: Vec<Block>,
    /// The bounds of each `GROUP_LEN` blocks together, which spare a search most blocks of a long list.
    pub groups: Vec<Block>,
    /// A bit for each member that has several strings.
    pub has_several: Vec<u32>,
}

/// Its bounds hold for any parameters of BM25, whose weight rises with the count and falls with the length over it.
#[derive(Clone, Copy)]
pub struct Block {
    pub count_max: u32,
    pub length_a_count_min: f32,
    /// Where its first posting's positions begin.
    pub positions: u32,
}

impl Block {
    /// One whose bounds hold for all of these.
    #[inline]
    pub fn covering(blocks: &[Self]) -> Self {
        blocks.iter().fold(Self { count_max: 1, length_a_count_min: f32::MAX, positions: 0 }, |all, it| {
            Self {
                count_max: all.count_max.max(it.count_max),
                length_a_count_min: all.length_a_count_min.min(it.length_a_count_min),
                positions: 0,
            }
        })
    }
}

impl Contents for Texts {
    /// About 27,000 texts of a kilobyte.
    const WEIGHT_MAX: usize = 1 << 23;
}

impl Texts {
    pub fn term(&self, at: usize) -> Option<HashedTerm<'_>> {
        let (&(hash, end), start) = (self.terms.get(at)?, at.checked_sub(1).map_or(0, |it| self.terms[it].1));
        Some(HashedTerm { hash, text: &self.spellings[start as usize..end as usize] })
    }

    pub fn find(&self, wanted: HashedTerm) -> Option<usize> {
        let terms = &self.terms;
        // Hashes are evenly spread, so each step lands about the square root of its last error away.
        let last = terms.len().checked_sub(1)?;
        let towards = |at: usize, from: u32| {
            let distance = ((i64::from(wanted.hash) - i64::from(from)) * terms.len() as i64) >> 32;
            at.saturating_add_signed(distance as isize).min(last)
        };
        let (guess, mut reach) = ((0..2).fold(towards(0, 0), |at, _| towards(at, terms[at].0)), 8);
        let is_before = |(hash, _): &(u32, u32)| *hash < wanted.hash;
        let first = loop {
            let (start, end) = (guess.saturating_sub(reach), terms.len().min(guess + reach));
            if (start == 0 || is_before(&terms[start])) && !terms.get(end).is_some_and(is_before) {
                break start + terms[start..end].partition_point(is_before);
            }
            reach *= 8;
        };
        let mut alike = (first..terms.len()).take_while(|&at| terms[at].0 == wanted.hash);
        alike.find(|&at| self.term(at) == Some(wanted))
    }

    #[inline]
    pub fn count(&self, posting: usize) -> u32 {
        match self.counts[posting] {
            LARGE_COUNT => {
                self.large_counts[self.large_counts.partition_point(|&(at, _)| (at as usize) < posting)].1
            }
            count => count.into(),
        }
    }

    /// Replaces `out` with a posting's positions, ascending.
    pub fn read_positions(&self, posting: usize, out: &mut Vec<u64>) {
        let bytes = &self.positions[self.blocks[posting / BLOCK_LEN].positions as usize..];
        let before = (posting - posting % BLOCK_LEN..posting).map(|at| self.count(at) as usize).sum();
        positions::read(&bytes[positions::span(bytes, before)..], self.count(posting) as usize, out);
    }
}

impl Segment<Texts> {
    pub fn list(&self, term: HashedTerm) -> List<'_> {
        self.contents.find(term).map_or(List::default(), |at| self.lists.get(at))
    }

    pub fn bytes(&self) -> usize {
        let Texts { terms, spellings, counts, large_counts, positions, blocks, groups, has_several } =
            &self.contents;
        size_of::<Self>()
            + self.members.len() * size_of::<(u64, u32, u32)>()
            + self.lists.bytes()
            + (spellings.len() + counts.len() + positions.len())
            + size_of_val(&terms[..])
            + size_of_val(&large_counts[..])
            + size_of_val(&blocks[..])
            + size_of_val(&groups[..])
            + size_of_val(&has_several[..])
    }
}
