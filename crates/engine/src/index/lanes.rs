//! A set of non-zero codes for each label, laid out so that a device can test it.
//!
//! Lane `i` is a column of each label's `i`-th code, or zero. A label whose codes do not fit the lanes
//! is listed aside instead, by label and by code, and enters a predicate by name. A lane opens only once
//! many labels wait for it, so that a few odd values cost the others nothing.

use std::sync::Arc;

use immutable_chunkmap::map::Map;
use immutable_chunkmap::set::Set;
use truenear_core::{Label, Predicate, Words};

use super::combine;
use super::effort::Effort;

const LANES_MAX: usize = 16;
/// Entries in a chunk of a copy-on-write map, which an edit copies whole.
const CHUNK_LEN: usize = 64;
/// Chunks are taken to be half full.
const ASIDE_LABEL_BYTES: usize = 2 * size_of::<(Label, Arc<[u64]>)>() + 32;
const ASIDE_CODE_BYTES: usize = 2 * size_of::<(u64, Label)>() + size_of::<u64>();

type Aside = Map<Label, Arc<[u64]>, CHUNK_LEN>;

#[derive(Clone)]
pub(super) struct Lanes {
    /// Whether codes take 64 bits rather than 32.
    wide: bool,
    label_end: usize,
    lanes: Vec<Lane>,
    /// Labels that more lanes would hold.
    waiting: Aside,
    /// Labels with more codes than there can be lanes.
    long: Aside,
    by_code: Set<(u64, Label), CHUNK_LEN>,
}

#[derive(Clone, Default)]
struct Lane {
    words: Words,
    holders: usize,
}

impl Lanes {
    /// `label_end` is how many labels to expect.
    pub fn new(wide: bool, label_end: usize) -> Self {
        Self {
            wide,
            label_end,
            lanes: Vec::new(),
            waiting: Map::new(),
            long: Map::new(),
            by_code: Set::new(),
        }
    }

    pub fn has_lanes(&self) -> bool {
        !self.lanes.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.by_code.len() == 0
    }

    pub fn bytes(&self) -> usize {
        self.lanes.iter().map(|lane| lane.words.capacity() * size_of::<u32>()).sum::<usize>()
            + (self.waiting.len() + self.long.len()) * ASIDE_LABEL_BYTES
            + self.by_code.len() * ASIDE_CODE_BYTES
    }

    pub fn codes(&self, label: Label) -> impl Iterator<Item = u64> {
        let in_lanes = self.lanes.iter().map(move |lane| lane.get(self.wide, label));
        let aside = self.waiting.get(&label).or_else(|| self.long.get(&label));
        in_lanes
            .take_while(|&code| code != 0)
            .chain(aside.into_iter().flat_map(|codes| codes.iter().copied()))
    }

    /// Replaces a label's codes with these, which ascend.
    pub fn set(&mut self, label: Label, codes: &[u64]) {
        if self.codes(label).eq(codes.iter().copied()) {
            return;
        }
        self.label_end = self.label_end.max(label as usize + 1);
        self.place(label, codes);
        while self.waiting.len() > (self.label_end / 4096).max(32) {
            self.lanes.push(Lane::default());
            for (&label, codes) in &self.waiting.clone() {
                if codes.len() <= self.lanes.len() {
                    self.place(label, codes);
                }
            }
        }
        while self.lanes.pop_if(|lane| lane.holders == 0).is_some() {}
    }

    fn place(&mut self, label: Label, codes: &[u64]) {
        for aside in [&mut self.waiting, &mut self.long] {
            // Looking first spares a copy of the chunk.
            if let Some(old) = aside.get(&label).cloned() {
                aside.remove_cow(&label);
                for &code in old.iter() {
                    self.by_code.remove_cow(&(code, label));
                }
            }
        }
        let fits = codes.len() <= self.lanes.len();
        for (at, lane) in self.lanes.iter_mut().enumerate() {
            lane.set(self.wide, label, codes.get(at).copied().filter(|_| fits).unwrap_or(0));
        }
        if !fits {
            let aside = if codes.len() <= LANES_MAX { &mut self.waiting } else { &mut self.long };
            aside.insert_cow(label, codes.into());
            for &code in codes {
                self.by_code.insert_cow((code, label));
            }
        }
    }

    /// Passes labels with a code from `min`, which is not zero, to `max`.
    pub fn any_between(&self, min: u64, max: u64, effort: &mut Effort) -> Option<Predicate> {
        let has_one =
            |own: &[u64]| own.get(own.partition_point(|&code| code < min)).is_some_and(|&code| code <= max);
        let aside = self.find_aside([(min, max)], has_one, effort)?;
        let test = |column| match self.wide {
            true => Predicate::WideRange { column, min, max },
            false => Predicate::Range { column, min: min as u32, max: max as u32 },
        };
        self.in_any_lane(test, aside, effort)
    }

    /// Passes labels with one of these narrow codes, which ascend.
    pub fn any_of(&self, codes: Arc<[u32]>, effort: &mut Effort) -> Option<Predicate> {
        let has_one = |own: &[u64]| match own.len() < codes.len() {
            true => own.iter().any(|&code| codes.binary_search(&(code as u32)).is_ok()),
            false => codes.iter().any(|&code| own.binary_search(&code.into()).is_ok()),
        };
        let aside = self.find_aside(codes.iter().map(|&code| (code.into(), code.into())), has_one, effort)?;
        self.in_any_lane(|column| one_of(column, &codes), aside, effort)
    }

    /// Passes labels with a code that is none of these narrow ones, which ascend.
    pub fn any_except(&self, codes: &[u32], effort: &mut Effort) -> Option<Predicate> {
        let unlisted = |&code: &u64| codes.binary_search(&(code as u32)).is_err();
        let aside = self.scan_aside(|own| own.iter().any(unlisted), effort)?;
        let refused = [0].iter().chain(codes).copied().collect();
        self.in_any_lane(|column| combine::not(one_of(column, &refused)), aside, effort)
    }

    /// The labels aside that have a code in one of `spans`. It goes by code, until that has taken more
    /// steps than asking `has_one` of each label would.
    fn find_aside(
        &self,
        spans: impl IntoIterator<Item = (u64, u64)>,
        has_one: impl Fn(&[u64]) -> bool,
        effort: &mut Effort,
    ) -> Option<Vec<Label>> {
        let mut found = Vec::new();
        for (min, max) in spans {
            for &(_, label) in self.by_code.range((min, 0)..=(max, Label::MAX)) {
                if found.len() == self.waiting.len() + self.long.len() {
                    return self.scan_aside(has_one, effort);
                }
                effort.spend(1)?;
                found.push(label);
            }
        }
        Some(found)
    }

    fn scan_aside(&self, test: impl Fn(&[u64]) -> bool, effort: &mut Effort) -> Option<Vec<Label>> {
        effort.spend(self.waiting.len() + self.long.len())?;
        let aside = self.waiting.into_iter().chain(&self.long);
        Some(aside.filter(|(_, codes)| test(codes)).map(|(&label, _)| label).collect())
    }

    fn in_any_lane(
        &self,
        test: impl Fn(Words) -> Predicate,
        aside: Vec<Label>,
        effort: &mut Effort,
    ) -> Option<Predicate> {
        effort.spend(self.lanes.len())?;
        let in_lanes = self.lanes.iter().map(|lane| test(lane.words.clone()));
        Some(combine::any(in_lanes.chain([effort.labels(aside)?])))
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

impl Lane {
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
