//! A text condition, as terms to look up.

use std::any::Any;
use std::collections::{HashMap, HashSet};

use truenear_core::filter::TextMode;
use truenear_core::filter::text::TextPattern;

use crate::analyzer::{Analyzer, pair};
use crate::options::Role;
use crate::split::Link;

/// About what the allocator adds to a short string or list.
const ALLOCATION_BYTES: usize = 16;

/// Terms that must stand at these distances from the first.
pub type Run = Vec<(String, u32)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    pub analyzer: Analyzer,
    /// Whether one string must have all the runs, rather than one of them. With no runs, nothing matches.
    pub needs_all: bool,
    /// Distinct, and none is empty.
    pub runs: Vec<Run>,
}

impl Pattern {
    pub fn new(analyzer: &Analyzer, mode: TextMode, text: &str) -> Self {
        let mut runs: Vec<Vec<String>> = Vec::new();
        analyzer.each_word(text, Role::Query, |word, link| match runs.last_mut() {
            _ if link == Link::Joined => {}
            Some(run) if link == Link::Touching || mode == TextMode::Phrase => run.push(word.to_owned()),
            _ => runs.push(vec![word.to_owned()]),
        });
        runs.sort_unstable();
        runs.dedup();
        let runs = runs.iter().map(|words| with_pairs(analyzer, words)).collect();
        Self { analyzer: analyzer.clone(), needs_all: mode != TextMode::Any, runs }
    }
}

/// Stands pairs in for the characters that have a neighbour.
fn with_pairs(analyzer: &Analyzer, words: &[String]) -> Run {
    let is_character = |at: usize| words.get(at).is_some_and(|word| analyzer.is_character(word));
    let term = |at: usize| match is_character(at) {
        true if is_character(at + 1) => Some(pair(&words[at], &words[at + 1])),
        true if is_character(at.wrapping_sub(1)) => None,
        _ => Some(words[at].clone()),
    };
    let mut run = Run::with_capacity(words.len());
    run.extend((0..words.len()).filter_map(|at| Some((term(at)?, at as u32))));
    run
}

impl TextPattern for Pattern {
    fn matches(&self, text: &str) -> bool {
        let mut positions: HashMap<&str, HashSet<u32>> =
            self.runs.iter().flatten().map(|(term, _)| (&**term, HashSet::new())).collect();
        self.analyzer.each_term(text, Role::Document, |term, position| {
            positions.get_mut(term).map(|found| found.insert(position));
        });
        let is_found = |run: &Run| {
            let is_at = |start: &u32| run.iter().all(|(term, at)| positions[&**term].contains(&(start + at)));
            positions[&*run[0].0].iter().any(is_at)
        };
        if self.needs_all {
            !self.runs.is_empty() && self.runs.iter().all(is_found)
        } else {
            self.runs.iter().any(is_found)
        }
    }

    fn is_same(&self, other: &dyn TextPattern) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn bytes(&self) -> usize {
        let of_run = |run: &Run| {
            let terms: usize = run.iter().map(|(term, _)| term.len() + ALLOCATION_BYTES).sum();
            size_of::<Run>() + ALLOCATION_BYTES + run.capacity() * size_of::<(String, u32)>() + terms
        };
        self.runs.iter().map(of_run).sum()
    }
}
