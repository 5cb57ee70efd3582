//! The statistics of BM25, counted exactly over the live members, or over those that pass a filter.

use truenear_core::work::{self, Held, Stop};
use truenear_core::{Predicate, Words};

use super::{Part, QueryTerms, Segments};
use crate::bits;
use crate::scan::Passing;

pub struct Corpus<'a, C> {
    parts: &'a [Part<C>],
    /// For each part, the places that count, unless all the live ones do.
    places: Option<(Vec<Vec<u32>>, Held)>,
    /// As in Qdrant, an empty text or vector is no document.
    documents: usize,
    length: usize,
}

impl<'a, C> Corpus<'a, C> {
    /// `labels` must have those of all live members.
    pub fn new(segments: &'a Segments<C>, filter: Option<&Predicate>, labels: &Words) -> Result<Self, Stop> {
        let Segments { ref parts, documents, length } = *segments;
        let Some(filter) = filter else { return Ok(Self { parts, places: None, documents, length }) };
        let (passing, mut all, mut documents, mut length) = (Passing::of(filter, labels)?, Vec::new(), 0, 0);
        for part in parts {
            work::check()?;
            let places = part.places_among(&passing.0);
            for own in bits::ones(&places).map(|place| part.segment.members.lengths[place] as usize) {
                (documents, length) = (documents + usize::from(own > 0), length + own);
            }
            all.push(places);
        }
        Ok(Self { parts, places: Some((all, passing.1)), documents, length })
    }

    pub fn is_empty(&self) -> bool {
        self.documents == 0
    }

    /// It is 1 if there are no documents.
    pub fn mean_length(&self) -> f64 {
        if self.is_empty() { 1.0 } else { self.length as f64 / self.documents as f64 }
    }

    /// The inverse document frequency of each term.
    pub fn idfs(&self, terms: &QueryTerms<C>) -> Result<Vec<f64>, Stop> {
        let idf = |term| {
            let having = |(at, part): (usize, &Part<C>)| match (terms.list(term, at), &self.places) {
                (None, _) => 0,
                (Some(list), Some((places, _))) => list.count_among(&places[at]),
                (Some(list), None) => list.places.len() - list.count_among(&part.dead),
            };
            let having = self.parts.iter().enumerate().map(having).sum::<usize>() as f64;
            work::check().map(|()| ((self.documents as f64 - having + 0.5) / (having + 0.5)).ln_1p())
        };
        (0..terms.len()).map(idf).collect()
    }
}
