//! Makes segments of the text index: from strings, and from other segments.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashTable;
use truenear_core::Label;
use truenear_text::{Analyzer, Role};

use super::positions::{self, STRING_SHIFT};
use super::segment::{Block, GROUP_LEN, HashedTerm, LARGE_COUNT, Texts};
use crate::bits;
use crate::postings::{BLOCK_LEN, Lists, Members, Part, Segment};

/// Takes postings in their final order.
#[derive(Default)]
struct SegmentWriter {
    members: Members,
    starts: Vec<u32>,
    places: Vec<u16>,
    texts: Texts,
}

impl SegmentWriter {
    fn add_member(&mut self, ordinal: u64, label: Label, length: u32, has_several: bool) {
        let place = self.members.len();
        self.members.push(ordinal, label, length);
        if has_several {
            self.texts.has_several.resize(place / 32 + 1, 0);
            bits::set(&mut self.texts.has_several, place);
        }
    }

    /// Its positions are to begin at the byte `positions`.
    #[inline]
    fn add_posting(&mut self, place: u16, count: u32, positions: usize) {
        let (posting, texts) = (self.places.len(), &mut self.texts);
        if posting.is_multiple_of(BLOCK_LEN) {
            texts.blocks.push(Block {
                count_max: 0,
                length_a_count_min: f32::MAX,
                positions: positions as u32,
            });
        }
        let block = &mut texts.blocks[posting / BLOCK_LEN];
        let length = self.members.lengths[usize::from(place)];
        block.count_max = block.count_max.max(count);
        block.length_a_count_min = block.length_a_count_min.min(length as f32 / count as f32);
        self.places.push(place);
        texts.counts.push(count.min(LARGE_COUNT.into()) as u8);
        if count >= LARGE_COUNT.into() {
            texts.large_counts.push((posting as u32, count));
        }
    }

    /// Gives the term the postings from `first` on, unless there are none.
    fn add_term(&mut self, term: HashedTerm, first: usize) {
        if self.places.len() > first {
            self.starts.push(first as u32);
            self.texts.spellings.extend_from_slice(term.text);
            self.texts.terms.push((term.hash, self.texts.spellings.len() as u32));
        }
    }

    fn finish(self) -> Segment<Texts> {
        let Self { members, starts, places, mut texts } = self;
        for bytes in [&mut texts.spellings, &mut texts.counts, &mut texts.positions] {
            bytes.shrink_to_fit();
        }
        texts.terms.shrink_to_fit();
        texts.blocks.shrink_to_fit();
        texts.groups = texts.blocks.chunks(GROUP_LEN).map(Block::covering).collect();
        let lists = Lists::new(starts, places, members.len());
        Segment::new(members, lists, texts)
    }
}

#[derive(Clone, Copy, Default)]
struct Occurrence {
    /// In the order in which terms were first seen.
    term: u32,
    place: u16,
    position: u64,
}

/// Gathers texts for one segment, whose ordinals are given later.
#[derive(Default)]
pub struct SegmentBuilder {
    writer: SegmentWriter,
    /// Holds only the terms, in the order in which they were first seen.
    seen: Texts,
    numbers: HashTable<u32>,
    occurrences: Vec<Occurrence>,
}

impl SegmentBuilder {
    /// Strings without a word make no member.
    pub fn add(&mut self, analyzer: &Analyzer, label: Label, strings: &[&str]) {
        let (place, first, mut length) = (self.writer.members.len() as u16, self.occurrences.len(), 0);
        for (string, number) in strings.iter().zip(0_u64..) {
            length += analyzer.each_term(string, Role::Document, |text, word| {
                let (term, position) = (self.number(text), number << STRING_SHIFT | u64::from(word));
                self.occurrences.push(Occurrence { term, place, position });
            });
        }
        if length == 0 {
            return self.occurrences.truncate(first);
        }
        self.writer.add_member(0, label, length, strings.len() > 1);
    }

    fn number(&mut self, text: &str) -> u32 {
        let (term, seen) = (HashedTerm::new(text), &mut self.seen);
        // The table reads both the highest and the lowest bits of a hash.
        let widened = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        if let Some(&at) = self.numbers.find(widened(term.hash), |&at| seen.term(at as usize) == Some(term)) {
            return at;
        }
        let at = seen.terms.len() as u32;
        seen.spellings.extend_from_slice(term.text);
        seen.terms.push((term.hash, seen.spellings.len() as u32));
        self.numbers.insert_unique(widened(term.hash), at, |&at| widened(seen.terms[at as usize].0));
        at
    }

    pub fn finish(self) -> Segment<Texts> {
        let Self { mut writer, seen, occurrences, .. } = self;
        let mut order: Vec<_> = (0..).map_while(|at| Some((seen.term(at)?, at))).collect();
        order.sort_unstable();
        // A counting sort, which keeps each term's occurrences in the order of their places and positions.
        let (mut next, mut total) = (vec![0; order.len()], 0);
        occurrences.iter().for_each(|occurrence| next[occurrence.term as usize] += 1);
        order.iter().for_each(|&(_, at)| (next[at], total) = (total, total + next[at]));
        let mut sorted = vec![Occurrence::default(); occurrences.len()];
        for occurrence in occurrences {
            let slot = &mut next[occurrence.term as usize];
            (sorted[*slot], *slot) = (occurrence, *slot + 1);
        }
        let mut start = 0;
        for (term, at) in order {
            let first = writer.places.len();
            for posting in
                sorted[std::mem::replace(&mut start, next[at])..next[at]].chunk_by(|a, b| a.place == b.place)
            {
                writer.add_posting(posting[0].place, posting.len() as u32, writer.texts.positions.len());
                posting.iter().fold(0, |previous, occurrence| {
                    positions::write(&mut writer.texts.positions, occurrence.position - previous);
                    occurrence.position
                });
            }
            writer.add_term(term, first);
        }
        writer.finish()
    }
}

/// One of the segments of a merge, read from its first term to its last.
struct Source<'a> {
    segment: &'a Segment<Texts>,
    /// Each member's place in the new segment, unless it is dead.
    new_places: Vec<Option<u16>>,
    term: usize,
    positions: &'a [u8],
}

impl Source<'_> {
    fn copy_next_list(&mut self, writer: &mut SegmentWriter) {
        let Segment { lists, contents, .. } = self.segment;
        // The bytes of `positions` that have been read, of which those from `kept` on are still to be copied.
        let (mut read, mut kept) = (0, 0);
        for posting in lists.postings(self.term) {
            let count = contents.count(posting);
            let bytes = positions::span(&self.positions[read..], count as usize);
            if let Some(place) = self.new_places[usize::from(lists.places()[posting])] {
                writer.add_posting(place, count, writer.texts.positions.len() + read - kept);
            } else {
                writer.texts.positions.extend_from_slice(&self.positions[kept..read]);
                kept = read + bytes;
            }
            read += bytes;
        }
        writer.texts.positions.extend_from_slice(&self.positions[kept..read]);
        (self.term, self.positions) = (self.term + 1, &self.positions[read..]);
    }
}

/// One segment of the live members of these, in the same order.
pub fn merge(parts: &[Part<Texts>]) -> Segment<Texts> {
    let (mut writer, mut sources) = (SegmentWriter::default(), Vec::new());
    for part in parts {
        let (segment, members) = (&*part.segment, &part.segment.members);
        let mut new_places = vec![None; members.len()];
        for place in part.live_places() {
            new_places[place] = Some(writer.members.len() as u16);
            let has_several = bits::has(&segment.contents.has_several, place);
            writer.add_member(
                members.ordinals[place],
                members.labels[place],
                members.lengths[place],
                has_several,
            );
        }
        sources.push(Source { segment, new_places, term: 0, positions: &segment.contents.positions });
    }
    let head = |at: usize, term: usize| Some(Reverse((parts[at].segment.contents.term(term)?, at)));
    let mut heads: BinaryHeap<_> = (0..parts.len()).filter_map(|at| head(at, 0)).collect();
    let mut first = 0;
    while let Some(Reverse((term, at))) = heads.pop() {
        sources[at].copy_next_list(&mut writer);
        heads.extend(head(at, sources[at].term));
        if heads.peek().is_none_or(|Reverse((next, _))| *next != term) {
            writer.add_term(term, first);
            first = writer.places.len();
        }
    }
    writer.finish()
}
