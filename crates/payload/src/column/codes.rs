//! A set of non-zero codes for each label, laid out so that a device can test it.
//!
//! Layer `i` is an array of each label's `i`-th code, or zero. A label with more codes than there are layers goes
//! in an overflow list instead, by label and by code, and a predicate names it by its label. A layer is added only
//! once many labels need it, so that a few long arrays cost the other labels nothing.

use std::sync::Arc;

use immutable_chunkmap::map::Map;
use immutable_chunkmap::set::Set;
use truenear_core::work::{self, Stop};
use truenear_core::{Label, PAGE_LEN, Predicate, Words};

use super::CHUNK_LEN;
use crate::bits::LabelSet;
use crate::scan::Passing;
use crate::work::WorkLimit;
use crate::{bits, combine};

const LAYERS_MAX: usize = 16;
/// Chunks are taken to be half full.
const OVERFLOW_LABEL_BYTES: usize = 2 * size_of::<(Label, Arc<[u64]>)>() + 32;
const OVERFLOW_CODE_BYTES: usize = 2 * size_of::<(u64, Label)>() + size_of::<u64>();
/// The words of a bitmap whose labels' codes one thread counts at a time.
const COUNTED_WORDS: usize = 4096;
/// Codes that are counted in an array, rather than by sorting: the lowest of each half of their range.
const COUNTERS: usize = 1 << 14;

type Overflow = Map<Label, Arc<[u64]>, CHUNK_LEN>;

#[derive(Clone)]
pub(super) struct CodeColumn {
    /// Whether codes take 64 bits rather than 32.
    wide: bool,
    label_end: usize,
    layers: Vec<Layer>,
    /// Overflowing labels that more layers would hold.
    waiting: Overflow,
    /// Overflowing labels with more codes than there can be layers.
    long: Overflow,
    by_code: Set<(u64, Label), CHUNK_LEN>,
}

#[derive(Clone, Default)]
struct Layer {
    words: Words,
    holders: usize,
}

impl CodeColumn {
    /// `label_end` is how many labels to expect.
    pub fn new(wide: bool, label_end: usize) -> Self {
        Self {
            wide,
            label_end,
            layers: Vec::new(),
            waiting: Map::new(),
            long: Map::new(),
            by_code: Set::new(),
        }
    }

    pub fn layers(&self) -> impl Iterator<Item = &Words> {
        self.layers.iter().map(|layer| &layer.words)
    }

    pub fn has_layers(&self) -> bool {
        !self.layers.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.by_code.len() == 0
    }

    pub fn bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.words.capacity() * size_of::<u32>()).sum::<usize>()
            + (self.waiting.len() + self.long.len()) * OVERFLOW_LABEL_BYTES
            + self.by_code.len() * OVERFLOW_CODE_BYTES
    }

    pub fn codes(&self, label: Label) -> impl Iterator<Item = u64> {
        let in_layers = self.layers.iter().map(move |layer| layer.get(self.wide, label));
        let overflow = self.waiting.get(&label).or_else(|| self.long.get(&label));
        in_layers
            .take_while(|&code| code != 0)
            .chain(overflow.into_iter().flat_map(|codes| codes.iter().copied()))
    }

    /// Replaces a label's codes with these, which ascend.
    pub fn set(&mut self, label: Label, codes: &[u64]) {
        if self.codes(label).eq(codes.iter().copied()) {
            return;
        }
        self.label_end = self.label_end.max(label as usize + 1);
        self.place(label, codes);
        while self.waiting.len() > (self.label_end / 4096).max(32) {
            self.layers.push(Layer::default());
            for (&label, codes) in &self.waiting.clone() {
                if codes.len() <= self.layers.len() {
                    self.place(label, codes);
                }
            }
        }
        while self.layers.pop_if(|layer| layer.holders == 0).is_some() {}
    }

    fn place(&mut self, label: Label, codes: &[u64]) {
        for overflow in [&mut self.waiting, &mut self.long] {
            // Looking first spares a copy of the chunk.
            if let Some(old) = overflow.get(&label).cloned() {
                overflow.remove_cow(&label);
                for &code in old.iter() {
                    self.by_code.remove_cow(&(code, label));
                }
            }
        }
        let fits = codes.len() <= self.layers.len();
        for (at, layer) in self.layers.iter_mut().enumerate() {
            layer.set(self.wide, label, codes.get(at).copied().filter(|_| fits).unwrap_or(0));
        }
        if !fits {
            let overflow = if codes.len() <= LAYERS_MAX { &mut self.waiting } else { &mut self.long };
            overflow.insert_cow(label, codes.into());
            for &code in codes {
                self.by_code.insert_cow((code, label));
            }
        }
    }

    /// Passes labels with a code from `min`, which is not zero, to `max`.
    pub fn any_between(&self, min: u64, max: u64, limit: &mut WorkLimit) -> Option<Predicate> {
        let has_one =
            |own: &[u64]| own.get(own.partition_point(|&code| code < min)).is_some_and(|&code| code <= max);
        let overflow = self.find_overflow([(min, max)], has_one, limit)?;
        let test = |column| match self.wide {
            true => Predicate::WideRange { column, min, max },
            false => Predicate::Range { column, min: min as u32, max: max as u32 },
        };
        self.in_any_layer(test, overflow, limit)
    }

    /// Passes labels with one of these narrow codes, which ascend.
    pub fn any_of(&self, codes: Arc<[u32]>, limit: &mut WorkLimit) -> Option<Predicate> {
        let has_one = |own: &[u64]| match own.len() < codes.len() {
            true => own.iter().any(|&code| codes.binary_search(&(code as u32)).is_ok()),
            false => codes.iter().any(|&code| own.binary_search(&code.into()).is_ok()),
        };
        let overflow =
            self.find_overflow(codes.iter().map(|&code| (code.into(), code.into())), has_one, limit)?;
        self.in_any_layer(|column| one_of(column, &codes), overflow, limit)
    }

    /// Passes labels with a code that is none of these narrow ones, which ascend.
    pub fn any_except(&self, codes: &[u32], limit: &mut WorkLimit) -> Option<Predicate> {
        let unlisted = |&code: &u64| codes.binary_search(&(code as u32)).is_err();
        let overflow = self.scan_overflow(|own| own.iter().any(unlisted), limit)?;
        let refused = [0].iter().chain(codes).copied().collect();
        self.in_any_layer(|column| combine::not(one_of(column, &refused)), overflow, limit)
    }

    /// The labels with a narrow code that passes `test`, which must fail zero.
    pub fn labels_with(&self, test: impl Fn(u64) -> bool, limit: &mut WorkLimit) -> Option<LabelSet> {
        let mut found = LabelSet::new(self.label_end);
        for words in self.layers() {
            for (page, codes) in (0..words.page_count()).filter_map(|page| Some((page, words.page(page)?))) {
                limit.spend(PAGE_LEN / 16)?;
                let mut passing = [0; PAGE_LEN / 32];
                (0..PAGE_LEN).filter(|&at| test(codes[at].into())).for_each(|at| bits::set(&mut passing, at));
                let labels = bits::ones(&passing).map(|at| (page * PAGE_LEN + at) as Label);
                found.add(bits::count(&passing), labels);
            }
        }
        let overflow = self.scan_overflow(|own| own.iter().any(|&code| test(code)), limit)?;
        found.add(overflow.len(), overflow.into_iter());
        Some(found)
    }

    /// Each narrow code, with the number of these labels that have it.
    pub fn tally(&self, passing: &Passing) -> Result<Vec<(u32, u32)>, Stop> {
        let tasks = self.layers.iter().flat_map(|layer| {
            passing
                .0
                .chunks(COUNTED_WORDS)
                .enumerate()
                .map(move |(task, words)| (layer, task * COUNTED_WORDS, words))
        });
        let tasks: Vec<_> = tasks.collect();
        let mut counts =
            work::map(tasks, |(layer, first_word, words)| layer.tally(first_word, words))?.concat();
        for (_, codes) in self.waiting.into_iter().chain(&self.long).filter(|(label, _)| passing.has(**label))
        {
            work::check().and(work::reserve(size_of_val(&**codes)))?;
            counts.extend(codes.iter().map(|&code| (code as u32, 1)));
        }
        counts.sort_unstable();
        let total = |same: &[(u32, u32)]| (same[0].0, same.iter().map(|(_, count)| count).sum());
        Ok(counts.chunk_by(|a, b| a.0 == b.0).map(total).filter(|&(code, _)| code != 0).collect())
    }

    /// The overflowing labels that have a code in one of `spans`. It goes by code, until that has taken more
    /// steps than asking `has_one` of each label would.
    fn find_overflow(
        &self,
        spans: impl IntoIterator<Item = (u64, u64)>,
        has_one: impl Fn(&[u64]) -> bool,
        limit: &mut WorkLimit,
    ) -> Option<Vec<Label>> {
        let mut found = Vec::new();
        for (min, max) in spans {
            for &(_, label) in self.by_code.range((min, 0)..=(max, Label::MAX)) {
                if found.len() == self.waiting.len() + self.long.len() {
                    return self.scan_overflow(has_one, limit);
                }
                limit.spend(1)?;
                found.push(label);
            }
        }
        Some(found)
    }

    fn scan_overflow(&self, test: impl Fn(&[u64]) -> bool, limit: &mut WorkLimit) -> Option<Vec<Label>> {
        limit.spend(self.waiting.len() + self.long.len())?;
        let overflow = self.waiting.into_iter().chain(&self.long);
        Some(overflow.filter(|(_, codes)| test(codes)).map(|(&label, _)| label).collect())
    }

    fn in_any_layer(
        &self,
        test: impl Fn(Words) -> Predicate,
        overflow: Vec<Label>,
        limit: &mut WorkLimit,
    ) -> Option<Predicate> {
        limit.spend(self.layers.len())?;
        let in_layers = self.layers.iter().map(|layer| test(layer.words.clone()));
        Some(combine::any(in_layers.chain([limit.labels(overflow)?])))
    }
}

fn one_of(column: Words, codes: &Arc<[u32]>) -> Predicate {
    match **codes {
        [] => Predicate::Const(false),
        [min, ..] if codes[codes.len() - 1] - min == codes.len() as u32 - 1 => {
            Predicate::Range { column, min, max: codes[codes.len() - 1] }
        }
        _ => Predicate::OneOf { column, values: codes.clone() },
    }
}

impl Layer {
    /// Counts the codes of the labels in these words of a bitmap. A code may come several times.
    fn tally(&self, first_word: usize, words: &[u32]) -> Result<Vec<(u32, u32)>, Stop> {
        let (mut counters, mut counts) = (vec![0; COUNTERS], Vec::new());
        for (words, page) in words.chunks(PAGE_LEN / 32).zip(first_word * 32 / PAGE_LEN..) {
            let Some(codes) = self.words.page(page) else { break };
            bits::ones(words).for_each(|at| match counters.get_mut(codes[at].rotate_left(1) as usize) {
                Some(counter) => *counter += 1,
                None => counts.push((codes[at], 1)),
            });
        }
        let counted = (0_u32..).zip(counters).filter(|&(_, count)| count > 0);
        counts.extend(counted.map(|(at, count)| (at.rotate_right(1), count)));
        work::reserve(3 * size_of_val(&counts[..])).map(|()| counts)
    }

    fn get(&self, wide: bool, label: Label) -> u64 {
        if wide { self.words.wide(label as usize) } else { self.words.word(label as usize).into() }
    }

    fn set(&mut self, wide: bool, label: Label, code: u64) {
        let old = self.get(wide, label);
        if old == code {
            return;
        }
        self.holders = self.holders + usize::from(code != 0) - usize::from(old != 0);
        if wide {
            self.words.set_wide(label as usize, code);
        } else {
            self.words.set(label as usize, code as u32);
        }
    }
}
