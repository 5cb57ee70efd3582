//! The inverted index of the strings under one payload key. It serves text conditions, and ranks by BM25.

mod build;
mod matching;
mod positions;
mod rank;
mod segment;

use truenear_core::work::{self, Stop};
use truenear_core::{Label, Words};
use truenear_text::Analyzer;

pub(crate) use self::build::SegmentBuilder;
use self::segment::Texts;
use crate::postings::{Segment, Segments};

/// A clone shares the segments.
#[derive(Clone)]
pub(crate) struct TextColumn {
    pub analyzer: Analyzer,
    segments: Segments<Texts>,
    /// By label, the ordinal of its text, in 64 bits. It is zero for a label with no terms.
    ordinals: Words,
    last_ordinal: u64,
}

impl TextColumn {
    pub fn new(analyzer: Analyzer) -> Self {
        Self { analyzer, segments: Segments::default(), ordinals: Words::default(), last_ordinal: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.segments.parts.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let parts = self.segments.parts.iter().map(|part| part.segment.bytes() + size_of_val(&part.dead[..]));
        parts.sum::<usize>() + self.ordinals.capacity() * size_of::<u32>()
    }

    /// Takes these labels' texts out, and puts in those of the new segments, whose labels are among them.
    pub fn replace(&mut self, labels: &[Label], new: Vec<Segment<Texts>>) -> Result<(), Stop> {
        for &label in labels {
            if let ordinal @ 1.. = self.ordinals.wide(label as usize) {
                self.segments.remove(ordinal);
                self.ordinals.set_wide(label as usize, 0);
            }
        }
        for mut segment in new {
            for (ordinal, &label) in segment.members.ordinals.iter_mut().zip(&segment.members.labels) {
                self.last_ordinal += 1;
                *ordinal = self.last_ordinal;
                self.ordinals.set_wide(label as usize, *ordinal);
            }
            self.segments.push(segment);
        }
        self.segments.compact(|runs| work::map(runs, |run| Ok(build::merge(run))))
    }
}
