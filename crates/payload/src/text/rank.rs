//! Ranks the texts of an index by BM25.

use std::ops::Range;

use truenear_core::{Bm25, Label, PointId, Predicate, TextRank, Words};
use truenear_device::Hit;

use super::TextColumn;
use super::segment::{HashedTerm, Texts};
use crate::IndexError;
use crate::postings::{Corpus, Scorer, Search, Segment};

struct TermScorer<'a> {
    segment: &'a Segment<Texts>,
    bm25: Bm25,
    idf: f64,
    per_mean_length: f64,
}

impl TermScorer<'_> {
    #[inline]
    fn weigh(&self, count: f64, length: f64) -> f64 {
        self.idf * self.bm25.weight(count, length * self.per_mean_length)
    }
}

impl Scorer for TermScorer<'_> {
    #[inline]
    fn bound(&self, blocks: Range<usize>) -> f64 {
        let (count, length_a_count) = self.segment.contents.blocks[blocks]
            .iter()
            .fold((1, f32::MAX), |most, it| (most.0.max(it.count_max), most.1.min(it.length_a_count_min)));
        self.weigh(count.into(), f64::from(count) * f64::from(length_a_count))
    }

    #[inline]
    fn score(&self, posting: usize, place: u16) -> f64 {
        let length = self.segment.members.lengths[usize::from(place)];
        self.weigh(self.segment.contents.count(posting).into(), length.into())
    }
}

impl TextColumn {
    /// Whether one of the points that pass has a word.
    pub fn has_words(&self, among: Option<&Predicate>, live: &Words) -> Result<bool, IndexError> {
        Ok(!Corpus::new(&self.segments, among, live)?.is_empty())
    }

    /// The best of the points that have one of the text's terms. Equal scores go by id.
    pub fn rank<'a>(
        &'a self,
        rank: &TextRank,
        corpus: Option<&Predicate>,
        search: &Search,
        live: &Words,
        id: impl Fn(Label) -> PointId,
    ) -> Result<Vec<Hit>, IndexError> {
        let (texts, corpus) =
            (self.analyzer.query_terms(&rank.text), Corpus::new(&self.segments, corpus, live)?);
        let mut terms = Vec::new();
        for term in texts.iter().map(|text| HashedTerm::new(text)) {
            terms.push((term, corpus.idf(|segment| segment.list(term))?));
        }
        let (bm25, per_mean_length) = (rank.bm25, corpus.mean_length().recip());
        let lists = |segment: &'a Segment<Texts>| {
            let scorer = move |idf| TermScorer { segment, bm25, idf, per_mean_length };
            terms.iter().map(move |&(term, idf)| (segment.list(term), scorer(idf)))
        };
        search.run(&self.segments, live, lists, |members, place| id(members.labels[place]))
    }
}
