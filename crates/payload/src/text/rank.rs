//! Ranks the texts of an index by BM25.

use std::ops::Range;

use truenear_core::{Bm25, Label, PointId, Predicate, TextRank, Words};
use truenear_device::Hit;

use super::TextColumn;
use super::segment::{Block, GROUP_LEN, HashedTerm, Texts};
use crate::IndexError;
use crate::postings::{Corpus, QueryTerms, Scorer, Search, Segment};

struct TermScorer<'a> {
    texts: &'a Texts,
    lengths: &'a [u32],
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
        let Block { count_max, length_a_count_min, .. } =
            Block::covering(match blocks.len() > 4 * GROUP_LEN {
                true => &self.texts.groups[blocks.start / GROUP_LEN..blocks.end.div_ceil(GROUP_LEN)],
                false => &self.texts.blocks[blocks],
            });
        self.weigh(count_max.into(), f64::from(count_max) * f64::from(length_a_count_min))
    }

    #[inline]
    fn score(&self, posting: usize, place: u16) -> f64 {
        let length = self.lengths[usize::from(place)];
        self.weigh(self.texts.count(posting).into(), length.into())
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
        let hashed: Vec<_> = texts.iter().map(|text| HashedTerm::new(text)).collect();
        let terms = QueryTerms::find(&self.segments, &hashed, |segment, &term| segment.contents.find(term))?;
        let (bm25, idfs, per_mean_length) = (rank.bm25, corpus.idfs(&terms)?, corpus.mean_length().recip());
        let scorer = |segment: &'a Segment<Texts>, term: usize| TermScorer {
            texts: &segment.contents,
            lengths: &segment.members.lengths,
            bm25,
            idf: idfs[term],
            per_mean_length,
        };
        search.run(&terms, live, scorer, |members, place| id(members.labels[place]))
    }
}
