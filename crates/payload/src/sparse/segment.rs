//! An immutable inverted index over some vectors.

use truenear_core::{Label, SparseVector};

#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub ordinal: u64,
    pub label: Label,
}

#[derive(Debug, Clone, Copy)]
pub struct Posting {
    /// Its vector's place among the members.
    pub place: u32,
    pub value: f32,
}

pub struct Segment {
    /// By ascending ordinal. There is at least one.
    pub members: Box<[Member]>,
    pub weight: usize,
    /// Each index that occurs, ascending, with where its postings begin.
    starts: Box<[(u32, u32)]>,
    postings: Box<[Posting]>,
}

impl Segment {
    pub fn of<'a>(vectors: impl Iterator<Item = (Member, &'a SparseVector)>) -> Self {
        let (mut members, mut terms, mut weight) = (Vec::new(), Vec::new(), 0);
        for ((member, vector), place) in vectors.zip(0..) {
            members.push(member);
            terms.extend(vector.iter().map(|(index, value)| (index, Posting { place, value })));
            weight += super::weight(vector);
        }
        terms.sort_by_key(|&(index, _)| index);
        let mut starts: Vec<(u32, u32)> = terms.iter().map(|&(index, _)| index).zip(0..).collect();
        starts.dedup_by_key(|&mut (index, _)| index);
        let postings = terms.iter().map(|&(_, posting)| posting).collect();
        Self { members: members.into(), weight, starts: starts.into(), postings }
    }

    pub fn postings(&self, index: u32) -> &[Posting] {
        let Ok(at) = self.starts.binary_search_by_key(&index, |&(index, _)| index) else { return &[] };
        let end = self.starts.get(at + 1).map_or(self.postings.len(), |&(_, start)| start as usize);
        &self.postings[self.starts[at].1 as usize..end]
    }
}
