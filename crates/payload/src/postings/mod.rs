//! What the inverted indexes of texts and of sparse vectors have in common.
//!
//! An index is a list of immutable segments in the order of writing. A view shares them with the views before it, and
//! marks its own dead members. Small neighbours are merged, and a segment is rebuilt once a third of it is dead.

mod corpus;
mod lists;
mod query;
mod search;
mod window;

use std::sync::Arc;

use truenear_core::Label;

pub use self::corpus::Corpus;
pub use self::lists::{BLOCK_LEN, List, Lists};
pub use self::query::{QueryTerms, Scorer};
pub use self::search::Search;
use crate::bits;

/// What a kind of index keeps in a segment beside its lists: their terms, and what their postings say.
pub trait Contents {
    /// The weight at which segments stop growing. It bounds the time that one merge takes from a write.
    const WEIGHT_MAX: usize;
    /// A member's weight is its length and this, so that a place fits in 16 bits.
    const MEMBER_WEIGHT: usize = Self::WEIGHT_MAX >> 16;
}

/// Segments of like size are merged once there are this many, so a member is rewritten only a few times.
const MERGE_LEN: usize = 8;

/// What a segment knows of each text or vector in it, by place.
#[derive(Default)]
pub struct Members {
    /// They ascend through all the segments of an index.
    pub ordinals: Vec<u64>,
    pub labels: Vec<Label>,
    /// In words, or in terms.
    pub lengths: Vec<u32>,
}

impl Members {
    pub fn push(&mut self, ordinal: u64, label: Label, length: u32) {
        self.ordinals.push(ordinal);
        self.labels.push(label);
        self.lengths.push(length);
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }
}

pub struct Segment<C> {
    pub members: Members,
    /// The first label, if the others count up from it, as they do after a load.
    pub first_label: Option<Label>,
    pub lists: Lists,
    pub contents: C,
    weight: usize,
}

impl<C: Contents> Segment<C> {
    pub fn new(members: Members, lists: Lists, contents: C) -> Self {
        assert!(members.len() <= 1 << 16, "a place takes 16 bits");
        let is_run = members.labels.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let weight = members.lengths.iter().map(|&length| C::MEMBER_WEIGHT + length as usize).sum();
        Self {
            first_label: members.labels.first().copied().filter(|_| is_run),
            members,
            lists,
            contents,
            weight,
        }
    }
}

/// A segment, and which of its members this view has lost.
pub struct Part<C> {
    pub segment: Arc<Segment<C>>,
    /// A bit for each place, or empty.
    pub dead: Arc<Vec<u32>>,
    dead_weight: usize,
}

impl<C> Clone for Part<C> {
    fn clone(&self) -> Self {
        Self { segment: self.segment.clone(), dead: self.dead.clone(), dead_weight: self.dead_weight }
    }
}

impl<C> Part<C> {
    fn of(segment: Segment<C>) -> Self {
        Self { segment: Arc::new(segment), dead: Arc::default(), dead_weight: 0 }
    }

    fn live_weight(&self) -> usize {
        self.segment.weight - self.dead_weight
    }

    fn is_stale(&self) -> bool {
        3 * self.dead_weight > self.segment.weight
    }

    pub fn live_places(&self) -> impl Iterator<Item = usize> {
        (0..self.segment.members.len()).filter(|&place| !bits::has(&self.dead, place))
    }

    /// A bit for each live member whose label has its bit set.
    fn places_among(&self, labels: &[u32]) -> Vec<u32> {
        let word = |(at, own): (usize, &[Label])| {
            let passing = match self.segment.first_label {
                Some(_) => bits::word_from(labels, own[0] as usize) & (!0 >> (32 - own.len())),
                None => {
                    own.iter().rfold(0, |word, &it| word << 1 | u32::from(bits::has(labels, it as usize)))
                }
            };
            passing & !self.dead.get(at).unwrap_or(&0)
        };
        self.segment.members.labels.chunks(32).enumerate().map(word).collect()
    }
}

pub struct Segments<C> {
    pub parts: Vec<Part<C>>,
    /// The live members whose length is not zero, and the sum of their lengths.
    documents: usize,
    length: usize,
}

impl<C> Default for Segments<C> {
    fn default() -> Self {
        Self { parts: Vec::new(), documents: 0, length: 0 }
    }
}

impl<C> Clone for Segments<C> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), ..*self }
    }
}

impl<C: Contents> Segments<C> {
    /// Its ordinals must be above all others.
    pub fn push(&mut self, segment: Segment<C>) {
        if segment.members.len() > 0 {
            self.documents += segment.members.lengths.iter().filter(|&&length| length > 0).count();
            self.length += segment.weight - segment.members.len() * C::MEMBER_WEIGHT;
            self.parts.push(Part::of(segment));
        }
    }

    /// Marks a live member as dead. An ordinal that no segment has is passed over.
    pub fn remove(&mut self, ordinal: u64) {
        let after = self.parts.partition_point(|part| part.segment.members.ordinals[0] <= ordinal);
        let Some(part) = self.parts[..after].last_mut() else { return };
        let members = &part.segment.members;
        let Ok(place) = members.ordinals.binary_search(&ordinal) else { return };
        let (dead, length) = (Arc::make_mut(&mut part.dead), members.lengths[place] as usize);
        dead.resize(members.len().div_ceil(32), 0);
        bits::set(dead, place);
        part.dead_weight += C::MEMBER_WEIGHT + length;
        (self.documents, self.length) = (self.documents - usize::from(length > 0), self.length - length);
    }

    /// Has `merge` make one segment of the live members of each run that is due.
    pub fn compact<E>(
        &mut self,
        merge: impl FnOnce(&[&[Part<C>]]) -> Result<Vec<Segment<C>>, E>,
    ) -> Result<(), E> {
        self.parts.retain(|part| part.live_weight() > 0);
        let runs = plan_runs(self.parts.iter().map(Part::live_weight), C::WEIGHT_MAX);
        let is_due = |run: &&std::ops::Range<usize>| run.len() > 1 || self.parts[run.start].is_stale();
        let due: Vec<_> = runs.iter().filter(is_due).collect();
        let merged = merge(&due.iter().map(|&run| &self.parts[run.clone()]).collect::<Vec<_>>())?;
        for (run, segment) in due.into_iter().zip(merged).rev() {
            self.parts.splice(run.clone(), [Part::of(segment)]);
        }
        Ok(())
    }
}

/// Divides segments with these weights into runs that should each be one. A run takes in the ones before it that are
/// of its size class or smaller, once they are many or would make a full segment.
fn plan_runs(weights: impl Iterator<Item = usize>, weight_max: usize) -> Vec<std::ops::Range<usize>> {
    let class = |weight: usize| weight.ilog(MERGE_LEN);
    let mut runs: Vec<(usize, std::ops::Range<usize>)> = Vec::new();
    for (at, mut weight) in weights.enumerate() {
        let mut start = at;
        loop {
            let mut total = weight;
            let joins = |(before, _): &&(usize, _)| {
                let joins = class(*before) <= class(weight) && total + before <= weight_max;
                total += if joins { *before } else { 0 };
                joins
            };
            let joining = runs.iter().rev().take_while(joins).count();
            if joining == 0 || (joining + 1 < MERGE_LEN && 2 * total < weight_max) {
                break;
            }
            (weight, start) = (total, runs[runs.len() - joining].1.start);
            runs.truncate(runs.len() - joining);
        }
        runs.push((weight, start..at + 1));
    }
    runs.into_iter().map(|(_, run)| run).collect()
}
