//! The column behind exact matches: each keyword, integer and boolean as a 32-bit code.

use immutable_chunkmap::map::Map;
use truenear_core::filter::{Json, Term, Terms};
use truenear_core::{Label, Paged, Predicate, Words};

use super::effort::Effort;
use super::lanes::{CHUNK_LEN, Lanes};

/// Stands for every float, object and inner array: they match no term, and so pass `except`.
const OTHER: u32 = 1;
const FALSE: u32 = 2;
const DICTIONARY_START: u32 = 4;
/// Integers from zero to `i32::MAX` count up from here, and need no dictionary.
const INTEGER_START: u32 = 1 << 31;

#[derive(Clone)]
pub(super) struct TermColumn {
    lanes: Lanes,
    dictionary: Dictionary,
}

impl TermColumn {
    pub fn new(label_end: usize) -> Self {
        Self { lanes: Lanes::new(false, label_end), dictionary: Dictionary::default() }
    }

    pub fn bytes(&self) -> usize {
        self.lanes.bytes() + self.dictionary.bytes()
    }

    pub fn set(&mut self, label: Label, values: &[&Json]) {
        let dictionary = &mut self.dictionary;
        let mut code = |term| fixed_code(&term).unwrap_or_else(|| dictionary.enter(term));
        let present = values.iter().filter(|value| !value.is_null());
        let mut codes: Vec<u64> =
            present.map(|value| value.as_term().map_or(OTHER, &mut code).into()).collect();
        codes.sort_unstable();
        codes.dedup();
        codes.iter().filter_map(|&code| entry_of(code)).for_each(|entry| dictionary.hold(entry));
        self.lanes.codes(label).filter_map(entry_of).for_each(|entry| dictionary.release(entry));
        self.lanes.set(label, &codes);
    }

    pub fn any_of(&self, terms: &Terms, effort: &mut Effort) -> Option<Predicate> {
        self.lanes.any_of(self.codes(terms, effort)?.into(), effort)
    }

    pub fn except(&self, terms: &Terms, effort: &mut Effort) -> Option<Predicate> {
        self.lanes.any_except(&self.codes(terms, effort)?, effort)
    }

    /// The ascending codes of those `terms` that some label may hold.
    fn codes(&self, terms: &Terms, effort: &mut Effort) -> Option<Vec<u32>> {
        effort.spend(4 * terms.as_slice().len())?;
        let code = |term| fixed_code(term).or_else(|| self.dictionary.codes.get(term).copied());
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

fn entry_of(code: u64) -> Option<usize> {
    let code = code as u32;
    (DICTIONARY_START..INTEGER_START).contains(&code).then(|| (code - DICTIONARY_START) as usize)
}

/// Terms that some label holds. A term's code is free for another once its last holder lets go.
#[derive(Clone, Default)]
struct Dictionary {
    codes: Map<Term, u32, CHUNK_LEN>,
    terms: Paged<Option<Term>>,
    holders: Words,
    /// A stack of free entries, `free_count` deep.
    free: Words,
    free_count: usize,
    text_bytes: usize,
}

impl Dictionary {
    fn bytes(&self) -> usize {
        // Chunks are taken to be half full.
        self.codes.len() * 2 * (size_of::<Term>() + size_of::<u32>())
            + self.terms.capacity() * size_of::<Option<Term>>()
            + (self.holders.capacity() + self.free.capacity()) * size_of::<u32>()
            + self.text_bytes
    }

    /// The term's code, which the caller must then hold.
    fn enter(&mut self, term: Term) -> u32 {
        if let Some(&code) = self.codes.get(&term) {
            return code;
        }
        let entry = match self.free_count.checked_sub(1) {
            Some(top) => {
                self.free_count = top;
                self.free.word(top)
            }
            None => self.codes.len() as u32,
        };
        self.text_bytes += text_bytes(&term);
        self.terms.set(entry as usize, Some(term.clone()));
        self.codes.insert_cow(term, DICTIONARY_START + entry);
        DICTIONARY_START + entry
    }

    fn hold(&mut self, entry: usize) {
        *self.holders.get_mut(entry) += 1;
    }

    fn release(&mut self, entry: usize) {
        *self.holders.get_mut(entry) -= 1;
        if self.holders.word(entry) == 0
            && let Some(term) = self.terms.get_mut(entry).take()
        {
            self.text_bytes -= text_bytes(&term);
            self.codes.remove_cow(&term);
            self.free.set(self.free_count, entry as u32);
            self.free_count += 1;
            if self.codes.len() == 0 {
                *self = Self::default();
            }
        }
    }
}

fn text_bytes(term: &Term) -> usize {
    if let Term::Keyword(text) = term { text.len() + 32 } else { 0 }
}
