//! Finds the labels that pass a text condition, in time that grows with the lists of its words alone.

use truenear_text::{Pattern, Run};

use super::TextColumn;
use super::positions::STRING_SHIFT;
use super::segment::{HashedTerm, Texts};
use crate::bits::{self, LabelSet};
use crate::postings::{List, Part};
use crate::work::WorkLimit;

/// In steps of a `WorkLimit`: looking a term up in a segment, and reading one posting's positions.
const LOOKUP_STEPS: usize = 8;
const POSITIONS_STEPS: usize = 4;
/// Places or words of a bitmap that take one step.
const PLACES_A_STEP: usize = 16;

/// A term of a run, in one segment.
struct Wanted<'a> {
    list: List<'a>,
    /// Its distance from the run's first term.
    offset: u64,
    cursor: usize,
}

impl TextColumn {
    /// `None` if that takes more work than `limit` allows.
    pub fn matching(&self, pattern: &Pattern, limit: &mut WorkLimit) -> Option<LabelSet> {
        let mut found = LabelSet::new(self.ordinals.capacity() / 2);
        for runs in pattern.runs.chunks(if pattern.needs_all { pattern.runs.len().max(1) } else { 1 }) {
            for part in &self.segments.parts {
                limit.spend(LOOKUP_STEPS * runs.iter().map(Vec::len).sum::<usize>())?;
                if let Some(mut wanted) =
                    runs.iter().map(|run| look_up(part, run)).collect::<Option<Vec<_>>>()
                {
                    add_matches(part, &mut wanted, &mut found, limit)?;
                }
            }
        }
        Some(found)
    }
}

/// `None` if the segment lacks one of the terms.
fn look_up<'a>(part: &'a Part<Texts>, run: &Run) -> Option<Vec<Wanted<'a>>> {
    let wanted = |(term, offset): &(String, u32)| {
        let list = Some(part.segment.list(HashedTerm::new(term))).filter(|list| !list.places.is_empty())?;
        Some(Wanted { list, offset: (*offset).into(), cursor: 0 })
    };
    run.iter().map(wanted).collect()
}

/// Adds the live members that have all the runs in one string.
fn add_matches(
    part: &Part<Texts>,
    runs: &mut [Vec<Wanted>],
    found: &mut LabelSet,
    limit: &mut WorkLimit,
) -> Option<()> {
    let (segment, texts) = (&part.segment, &part.segment.contents);
    let mut lists: Vec<List> = runs.iter().flatten().map(|term| term.list).collect();
    lists.sort_unstable_by_key(|list| list.places.len());
    let has_sequence = lists.len() > runs.len();
    let needs_positions =
        |place: u16| has_sequence || (lists.len() > 1 && bits::has(&texts.has_several, place.into()));

    let mut places: Vec<u16> = if let Some(shortest) = lists[0].bits {
        let mut common = shortest.to_vec();
        limit.spend(lists.len() * common.len() / PLACES_A_STEP)?;
        for other in lists[1..].iter().filter_map(|list| list.bits) {
            common.iter_mut().zip(other).for_each(|(word, other)| *word &= other);
        }
        common.iter_mut().zip(part.dead.iter()).for_each(|(word, dead)| *word &= !dead);
        let is_certain = lists.len() == 1 || (!has_sequence && texts.has_several.is_empty());
        if let Some(first) = segment.first_label.filter(|_| is_certain) {
            found.add_bits(first, &common);
            return Some(());
        }
        bits::ones(&common).map(|place| place as u16).collect()
    } else {
        limit.spend((lists.len() - 1) * lists[0].places.len())?;
        let mut common = lists[0].places.to_vec();
        common.retain(|&place| !bits::has(&part.dead, place.into()));
        for other in &lists[1..] {
            let mut cursor = 0;
            common.retain(|&place| other.advance_to(&mut cursor, place));
        }
        common
    };
    limit.spend(places.len() / PLACES_A_STEP)?;

    let (mut scratch, mut is_stopped) = (Scratch::default(), false);
    places.retain(|&place| {
        if is_stopped || !needs_positions(place) {
            return true;
        }
        let passes = scratch.has_runs(texts, runs, place);
        is_stopped =
            limit.spend(POSITIONS_STEPS * lists.len() + std::mem::take(&mut scratch.read) / 4).is_none();
        passes
    });
    found.add(places.len(), places.iter().map(|&place| segment.members.labels[usize::from(place)]));
    (!is_stopped).then_some(())
}

#[derive(Default)]
struct Scratch {
    positions: Vec<u64>,
    /// Where the current run may begin.
    starts: Vec<u64>,
    /// The strings that have all the runs so far.
    strings: Vec<u64>,
    /// The number of positions read.
    read: usize,
}

impl Scratch {
    /// Whether one string has all the runs. Every list must have the place, and places must come in order.
    fn has_runs(&mut self, texts: &Texts, runs: &mut [Vec<Wanted>], place: u16) -> bool {
        runs.iter_mut().enumerate().all(|(at, run)| {
            self.find_starts(texts, run, place);
            let strings = self.starts.iter().map(|start| start >> STRING_SHIFT);
            if at == 0 {
                self.strings.clear();
                self.strings.extend(strings);
                self.strings.dedup();
            } else {
                let has =
                    |string: &u64| self.starts.binary_search_by_key(string, |it| it >> STRING_SHIFT).is_ok();
                self.strings.retain(has);
            }
            !self.strings.is_empty()
        })
    }

    fn find_starts(&mut self, texts: &Texts, run: &mut [Wanted], place: u16) {
        for (at, Wanted { list, offset, cursor }) in run.iter_mut().enumerate() {
            *cursor = list.seek(*cursor, place.into());
            texts.read_positions(list.first + *cursor, &mut self.positions);
            self.read += self.positions.len();
            if at == 0 {
                std::mem::swap(&mut self.starts, &mut self.positions);
            } else {
                self.starts.retain(|start| self.positions.binary_search(&(start + *offset)).is_ok());
            }
            if self.starts.is_empty() {
                return;
            }
        }
    }
}
