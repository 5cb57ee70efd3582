//! The column behind exact matches and facets: each keyword, integer and boolean as a 32-bit code.

use std::cmp::Reverse;

use truenear_core::filter::{Json, Term, Terms, Test};
use truenear_core::work::{self, Stop};
use truenear_core::{Label, Predicate, Words};

use super::codes::CodeColumn;
use super::dictionary::Dictionary;
use crate::bits::{self, LabelSet};
use crate::scan::Passing;
use crate::work::WorkLimit;

/// Stands for every float, object and inner array: they match no term, and so pass `except`.
const OTHER: u32 = 1;
const FALSE: u32 = 2;
const DICTIONARY_START: u32 = 4;
/// Integers from zero to `i32::MAX` count up from here, and need no dictionary.
const INTEGER_START: u32 = 1 << 31;
/// Up to this many entries, the codes of those with a prefix or a substring go to the device.
const FEW_ENTRIES: usize = 4096;
/// Of a string that is searched, in one step of a `WorkLimit`.
const BYTES_A_STEP: usize = 256;

#[derive(Clone)]
pub(crate) struct TermColumn {
    column: CodeColumn,
    dictionary: Dictionary,
    /// The codes held, over all labels, that are not the dictionary's.
    fixed_codes: usize,
}

impl TermColumn {
    pub fn new(label_end: usize) -> Self {
        Self { column: CodeColumn::new(false, label_end), dictionary: Dictionary::default(), fixed_codes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.column.is_empty()
    }

    pub fn layers(&self) -> impl Iterator<Item = &Words> {
        self.column.layers()
    }

    pub fn bytes(&self) -> usize {
        self.column.bytes() + self.dictionary.bytes()
    }

    /// `spell` gives the term that is kept for each.
    pub fn set(&mut self, label: Label, values: &[&Json], spell: fn(Term) -> Term) {
        let dictionary = &mut self.dictionary;
        let mut code = |term| fixed_code(&term).unwrap_or_else(|| DICTIONARY_START + dictionary.enter(term));
        let present = values.iter().filter(|value| !value.is_null());
        let mut codes: Vec<u64> =
            present.map(|value| value.as_term().map(spell).map_or(OTHER, &mut code).into()).collect();
        codes.sort_unstable();
        codes.dedup();
        codes.iter().filter_map(|&code| entry_of(code)).for_each(|entry| dictionary.hold(entry));
        self.column.codes(label).filter_map(entry_of).for_each(|entry| dictionary.release(entry));
        self.fixed_codes += codes.iter().filter(|&&code| entry_of(code).is_none()).count();
        self.fixed_codes -= self.column.codes(label).filter(|&code| entry_of(code).is_none()).count();
        self.column.set(label, &codes);
    }

    /// The commonest terms among the points that pass, and of equally common ones the lowest first.
    pub fn commonest(
        &self,
        filter: &Predicate,
        live: &Words,
        limit: usize,
    ) -> Result<Vec<(Term, u64)>, Stop> {
        let mut counts = if matches!(filter, Predicate::Const(true)) && self.fixed_codes == 0 {
            self.dictionary.holders().map(|(entry, holders)| (DICTIONARY_START + entry, holders)).collect()
        } else {
            self.column.tally(&Passing::of(filter, live)?)?
        };
        counts.retain(|&(code, _)| code != OTHER);
        if limit < counts.len() {
            let (_, &mut (_, least), _) =
                counts.select_nth_unstable_by_key(limit, |&(_, count)| Reverse(count));
            counts.retain(|&(_, count)| count >= least);
        }
        let _held = work::hold(counts.len() * size_of::<(u32, Term)>())?;
        let spelt = counts.into_iter().filter_map(|(code, count)| Some((Reverse(count), self.term(code)?)));
        let mut terms: Vec<_> = spelt.collect();
        if limit < terms.len() {
            terms.select_nth_unstable(limit);
            terms.truncate(limit);
        }
        terms.sort_unstable();
        Ok(terms.into_iter().map(|(Reverse(count), term)| (term, count.into())).collect())
    }

    /// The label's term, if it has that value and no other but nulls.
    pub fn sole(&self, label: Label) -> Option<Term> {
        let mut codes = self.column.codes(label);
        self.term(codes.next().filter(|_| codes.next().is_none())? as u32)
    }

    fn term(&self, code: u32) -> Option<Term> {
        match code {
            INTEGER_START.. => Some(Term::Int((code - INTEGER_START).into())),
            DICTIONARY_START.. => self.dictionary.term(code - DICTIONARY_START).cloned(),
            _ => (code >= FALSE).then_some(Term::Bool(code > FALSE)),
        }
    }

    pub fn any_of(&self, terms: &Terms, limit: &mut WorkLimit) -> Option<Predicate> {
        self.column.any_of(self.codes(terms, limit)?.into(), limit)
    }

    pub fn except(&self, terms: &Terms, limit: &mut WorkLimit) -> Option<Predicate> {
        self.column.any_except(&self.codes(terms, limit)?, limit)
    }

    pub fn has_few_strings(&self) -> bool {
        self.dictionary.entry_end() <= FEW_ENTRIES
    }

    /// Passes the labels with a string that has a prefix or a substring.
    pub fn with_part(&self, part: &Test, limit: &mut WorkLimit) -> Option<Predicate> {
        let codes = bits::ones(&self.entries_with_part(part, limit)?)
            .map(|at| DICTIONARY_START + at as u32)
            .collect();
        self.column.any_of(codes, limit)
    }

    /// The same labels, found on the host.
    pub fn labels_with_part(&self, part: &Test, limit: &mut WorkLimit) -> Option<LabelSet> {
        let entries = self.entries_with_part(part, limit)?;
        self.column
            .labels_with(|code| entry_of(code).is_some_and(|at| bits::has(&entries, at as usize)), limit)
    }

    /// A bit for each entry of the dictionary.
    fn entries_with_part(&self, part: &Test, limit: &mut WorkLimit) -> Option<Vec<u32>> {
        let mut entries = vec![0; self.dictionary.entry_end().div_ceil(32)];
        for (entry, text) in self.dictionary.strings() {
            limit.spend(1 + text.len() / BYTES_A_STEP)?;
            if part.is_part_of(text) {
                bits::set(&mut entries, entry);
            }
        }
        Some(entries)
    }

    /// The ascending codes of those `terms` that some label may hold.
    fn codes(&self, terms: &Terms, limit: &mut WorkLimit) -> Option<Vec<u32>> {
        limit.spend(4 * terms.as_slice().len())?;
        let code = |term| fixed_code(term).or_else(|| Some(DICTIONARY_START + self.dictionary.find(term)?));
        let mut codes: Vec<u32> = terms.as_slice().iter().filter_map(code).collect();
        codes.sort_unstable();
        Some(codes)
    }
}

fn fixed_code(term: &Term) -> Option<u32> {
    match *term {
        Term::Bool(value) => Some(FALSE + u32::from(value)),
        Term::Int(value) => INTEGER_START.checked_add(value.try_into().ok()?),
        Term::Keyword(_) => None,
    }
}

fn entry_of(code: u64) -> Option<u32> {
    let code = code as u32;
    (DICTIONARY_START..INTEGER_START).contains(&code).then(|| code - DICTIONARY_START)
}
