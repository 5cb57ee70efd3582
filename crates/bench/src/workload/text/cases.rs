//! The requests of each case of the `text` workload, and the checks of their answers.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use prost::Message;
use qdrant_client::qdrant;
use rand::RngExt;
use rayon::prelude::*;
use serde_json::json;
use truenear_proto::v1;

use super::corpus::{Corpus, VOCABULARY, row_of, spelt, zipf};
use super::{COLLECTION, encoded};
use crate::generate::random;
use crate::load::Requests;
use crate::reference::{Expected, Hit, Verdict};
use crate::session::Session;
use crate::workload::K;

pub const TAGS: u32 = 1000;
/// A word of a lower rank is in more than 1.4% of the documents.
const COMMON_WORDS: u32 = 1000;
/// The server's defaults for a hybrid search.
const CANDIDATES: usize = 50;
const RRF_K: f64 = 60.0;
const PAGE_LEN: usize = 20;
const CASES_STREAM: u64 = 1 << 57;

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Vector,
    NewWord,
    CommonWord,
    Bm25,
    Hybrid,
    Facet,
    FilteredFacet,
    OrderedPage,
}

impl Case {
    pub const ALL: [Self; 8] = [
        Self::Vector,
        Self::NewWord,
        Self::CommonWord,
        Self::Bm25,
        Self::Hybrid,
        Self::Facet,
        Self::FilteredFacet,
        Self::OrderedPage,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Vector => "vector",
            Self::NewWord => "new_word",
            Self::CommonWord => "common_word",
            Self::Bm25 => "bm25",
            Self::Hybrid => "hybrid",
            Self::Facet => "facet",
            Self::FilteredFacet => "filtered_facet",
            Self::OrderedPage => "ordered_page",
        }
    }
}

pub struct Cases<'a, 's> {
    pub session: &'a Session<'s>,
    pub corpus: &'a Corpus,
}

impl Cases<'_, '_> {
    fn uniform(&self, number: usize) -> f64 {
        random(self.session.args.data.seed, CASES_STREAM + number as u64).random()
    }

    /// The word that a search's filter asks for.
    fn word(&self, case: Case, number: usize) -> Option<u32> {
        match case {
            Case::NewWord => Some(zipf(COMMON_WORDS..VOCABULARY, self.uniform(number))),
            Case::CommonWord => Some(zipf(1..COMMON_WORDS, self.uniform(number))),
            _ => None,
        }
    }

    /// The least `time` that a facet counts, or that a page starts from.
    fn start(&self, case: Case, number: usize) -> u32 {
        if case == Case::Facet { 0 } else { (self.uniform(number) * self.session.data.rows() as f64) as u32 }
    }

    fn times(&self, from: u32) -> impl Iterator<Item = (u32, usize)> {
        let times = (0..self.corpus.rows()).map(|row| (self.session.data.attributes.rank(row), row));
        times.filter(move |&(time, _)| time >= from)
    }

    pub fn requests(&self, case: Case, count: usize) -> Arc<Requests> {
        let (path, request): (_, fn(&Self, Case, usize) -> Bytes) = match case {
            Case::Facet | Case::FilteredFacet => ("/truenear.v1.Truenear/Facet", Self::facet),
            Case::OrderedPage => ("/qdrant.Points/Scroll", Self::page),
            _ => ("/truenear.v1.Truenear/Search", Self::search),
        };
        Requests::grpc(path, (0..count).map(|number| request(self, case, number)).collect())
    }

    fn search(&self, case: Case, number: usize) -> Bytes {
        let filter = |word| json!({"must": {"key": "text", "match": {"text": spelt(&[word])}}}).to_string();
        encoded(v1::SearchRequest {
            collection: COLLECTION.into(),
            vector: if case == Case::Bm25 { Vec::new() } else { self.session.data.query(number).into() },
            text: matches!(case, Case::Bm25 | Case::Hybrid).then(|| spelt(&self.corpus.query(number))),
            filter: self.word(case, number).map(filter).unwrap_or_default(),
            k: Some(K as u32),
            with_payload: Some(case == Case::Hybrid),
            ..Default::default()
        })
    }

    fn facet(&self, case: Case, number: usize) -> Bytes {
        let filter =
            || json!({"must": {"key": "time", "range": {"gte": self.start(case, number)}}}).to_string();
        let filter = if case == Case::Facet { String::new() } else { filter() };
        encoded(v1::FacetRequest {
            collection: COLLECTION.into(),
            key: "tag".into(),
            filter,
            limit: Some(TAGS),
        })
    }

    /// Qdrant's scroll can start at any depth, where a native one would need the cursor of the page before.
    fn page(&self, case: Case, number: usize) -> Bytes {
        let start = qdrant::start_from::Value::Integer(self.start(case, number).into());
        let order = qdrant::OrderByBuilder::new("time").start_from(start);
        let scroll = qdrant::ScrollPointsBuilder::new(COLLECTION).order_by(order).limit(PAGE_LEN as u32);
        encoded(scroll.with_payload(true).build())
    }

    /// Checks the replies to the first requests.
    pub fn check(&self, case: Case, replies: &[Option<Bytes>]) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        for (number, reply) in replies.iter().enumerate() {
            let reply = reply.clone().context("the server refused a lone request")?;
            verdict = verdict.and(match case {
                Case::Facet | Case::FilteredFacet => self.check_facet(self.start(case, number), reply)?,
                Case::OrderedPage => self.check_page(self.start(case, number), reply)?,
                _ => self.check_search(case, number, reply)?,
            });
        }
        Ok(verdict)
    }

    fn check_search(&self, case: Case, number: usize, reply: Bytes) -> Result<Verdict> {
        let hit = |v1::Hit { id, score, .. }| match id.and_then(|id| id.kind) {
            Some(v1::point_id::Kind::Text(id)) => Ok((row_of(&id)?, score)),
            _ => bail!("a hit has no text id, and only those were written"),
        };
        let hits: Vec<_> =
            v1::SearchResponse::decode(reply)?.hits.into_iter().map(hit).collect::<Result<_>>()?;
        let (corpus, reference) = (self.corpus, self.session.reference());
        Ok(match case {
            Case::Bm25 => same(number, hits, corpus.best(&corpus.query(number), K)),
            Case::Hybrid => {
                let by_text = corpus.best(&corpus.query(number), CANDIDATES).into_iter().map(|(row, _)| row);
                let mut fused = HashMap::<usize, f64>::new();
                for ranking in [reference.best(number, corpus.rows(), CANDIDATES), by_text.collect()] {
                    for (row, place) in ranking.into_iter().zip(1..) {
                        *fused.entry(row).or_default() += 1.0 / (RRF_K + f64::from(place));
                    }
                }
                let mut scores: Vec<f32> = fused.values().map(|&score| score as f32).collect();
                scores.sort_by(|a, b| b.total_cmp(a));
                let due =
                    |((row, _), score): (&(usize, f32), f32)| (fused.get(row).map(|&it| it as f32), score);
                let given = hits.iter().map(|&(_, score)| (Some(score), score)).collect();
                same(
                    number,
                    (hits.len(), given),
                    (scores.len().min(K), Vec::from_iter(hits.iter().zip(scores).map(due))),
                )
            }
            _ => {
                let word = self.word(case, number);
                let passing: Vec<bool> = (0..corpus.rows())
                    .into_par_iter()
                    .map(|row| word.is_none_or(|word| corpus.words(row).contains(&word)))
                    .collect();
                let (present, passes) = (0..corpus.rows(), &|row: usize| passing[row]);
                let expected =
                    Expected { k: K, arriving_end: present.end, present, in_id_order: false, passes };
                let hits: Vec<_> =
                    hits.into_iter().map(|(row, score)| Hit { id: row as u64, score }).collect();
                reference.check(number, &hits, &expected)
            }
        })
    }

    fn check_facet(&self, from: u32, reply: Bytes) -> Result<Verdict> {
        let mut counts = [0_u64; TAGS as usize];
        self.times(from).for_each(|(time, _)| counts[(time % TAGS) as usize] += 1);
        let spelt = counts.into_iter().enumerate().map(|(tag, count)| (format!("\"t{tag}\""), count));
        let mut expected: Vec<_> = spelt.filter(|&(_, count)| count > 0).collect();
        expected.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        let given = v1::FacetResponse::decode(reply)?.values.into_iter().map(|it| (it.value, it.count));
        Ok(same(from, given.collect(), expected))
    }

    fn check_page(&self, from: u32, reply: Bytes) -> Result<Verdict> {
        let mut expected: Vec<_> = self.times(from).collect();
        expected.par_sort_unstable();
        let row = |point: qdrant::RetrievedPoint| match point.id.and_then(|id| id.point_id_options) {
            Some(qdrant::point_id::PointIdOptions::Uuid(id)) => row_of(&id),
            _ => bail!("a point has no UUID, and only those were written"),
        };
        let given = qdrant::ScrollResponse::decode(reply)?.result.into_iter().map(row);
        let expected = expected.into_iter().take(PAGE_LEN).map(|(_, row)| row);
        Ok(same(from, given.collect::<Result<Vec<_>>>()?, expected.collect()))
    }
}

fn same<T: PartialEq + std::fmt::Debug>(request: impl std::fmt::Display, given: T, expected: T) -> Verdict {
    let difference = || format!("request {request} gave {given:?}, where {expected:?} was due");
    Verdict::of(if given == expected { Ok(()) } else { Err(difference()) })
}
