//! The column behind exact matches: each keyword, integer and boolean as a 32-bit code.

use truenear_core::filter::{Json, Term, Terms};
use truenear_core::{Label, Predicate};

use super::codes::CodeColumn;
use super::dictionary::Dictionary;
use crate::work::WorkLimit;

/// Stands for every float, object and inner array: they match no term, and so pass `except`.
const OTHER: u32 = 1;
const FALSE: u32 = 2;
const DICTIONARY_START: u32 = 4;
/// Integers from zero to `i32::MAX` count up from here, and need no dictionary.
const INTEGER_START: u32 = 1 << 31;

#[derive(Clone)]
pub(super) struct TermColumn {
    column: CodeColumn,
    dictionary: Dictionary,
}

impl TermColumn {
    pub fn new(label_end: usize) -> Self {
        Self { column: CodeColumn::new(false, label_end), dictionary: Dictionary::default() }
    }

    pub fn bytes(&self) -> usize {
        self.column.bytes() + self.dictionary.bytes()
    }

    pub fn set(&mut self, label: Label, values: &[&Json]) {
        let dictionary = &mut self.dictionary;
        let mut code = |term| fixed_code(&term).unwrap_or_else(|| DICTIONARY_START + dictionary.enter(term));
        let present = values.iter().filter(|value| !value.is_null());
        let mut codes: Vec<u64> =
            present.map(|value| value.as_term().map_or(OTHER, &mut code).into()).collect();
        codes.sort_unstable();
        codes.dedup();
        codes.iter().filter_map(|&code| entry_of(code)).for_each(|entry| dictionary.hold(entry));
        self.column.codes(label).filter_map(entry_of).for_each(|entry| dictionary.release(entry));
        self.column.set(label, &codes);
    }

    pub fn any_of(&self, terms: &Terms, limit: &mut WorkLimit) -> Option<Predicate> {
        self.column.any_of(self.codes(terms, limit)?.into(), limit)
    }

    pub fn except(&self, terms: &Terms, limit: &mut WorkLimit) -> Option<Predicate> {
        self.column.any_except(&self.codes(terms, limit)?, limit)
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
