//! Numbers the terms that a column holds. A term's number is free again once its last holder lets go.

use std::hash::{BuildHasher, RandomState};

use truenear_core::filter::Term;
use truenear_core::{PAGE_LEN, Paged, Words};

/// A clone shares its pages, which is why the hash table is not a library's.
#[derive(Clone, Default)]
pub(super) struct Dictionary {
    /// Probed linearly. Its length is a power of two, and it is at most half full.
    table: Paged<Bucket>,
    hasher: RandomState,
    len: usize,
    /// By entry.
    terms: Paged<Option<Term>>,
    /// By entry.
    holders: Words,
    /// A stack of free entries, `free_count` deep.
    free: Words,
    free_count: usize,
    text_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// Zero in an empty bucket, and in no other.
    hash: u32,
    entry: u32,
}

impl Dictionary {
    pub fn bytes(&self) -> usize {
        self.table.capacity() * size_of::<Bucket>()
            + self.terms.capacity() * size_of::<Option<Term>>()
            + (self.holders.capacity() + self.free.capacity()) * size_of::<u32>()
            + self.text_bytes
    }

    pub fn find(&self, term: &Term) -> Option<u32> {
        self.locate(term, self.hash(term)).map(|(_, bucket)| bucket.entry)
    }

    /// The term's entry, which the caller must then hold.
    pub fn enter(&mut self, term: Term) -> u32 {
        let hash = self.hash(&term);
        if let Some((_, bucket)) = self.locate(&term, hash) {
            return bucket.entry;
        }
        let entry = match self.free_count.checked_sub(1) {
            Some(top) => {
                self.free_count = top;
                self.free.word(top)
            }
            None => self.len as u32,
        };
        self.len += 1;
        if 2 * self.len > self.table.capacity() {
            self.grow();
        }
        self.insert(Bucket { hash, entry });
        self.text_bytes += text_bytes(&term);
        self.terms.set(entry as usize, Some(term));
        entry
    }

    pub fn hold(&mut self, entry: u32) {
        *self.holders.get_mut(entry as usize) += 1;
    }

    pub fn release(&mut self, entry: u32) {
        let holders = self.holders.get_mut(entry as usize);
        *holders -= 1;
        if *holders > 0 {
            return;
        }
        let term = self.term(entry).expect("a held entry has a term");
        let (at, _) = self.locate(term, self.hash(term)).expect("every term is in the table");
        self.text_bytes -= text_bytes(term);
        self.terms.set(entry as usize, None);
        self.vacate(at);
        self.free.set(self.free_count, entry);
        self.free_count += 1;
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        }
    }

    /// Each entry that is in use, with the number of its holders.
    pub fn holders(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(self.holders.iter().copied()).filter(|&(_, holders)| holders > 0)
    }

    /// Every entry is below this.
    pub fn entry_end(&self) -> usize {
        self.len + self.free_count
    }

    pub fn strings(&self) -> impl Iterator<Item = (usize, &str)> {
        let terms = self.terms.iter().enumerate();
        terms.filter_map(
            |(entry, term)| if let Some(Term::Keyword(text)) = term { Some((entry, &**text)) } else { None },
        )
    }

    pub fn term(&self, entry: u32) -> Option<&Term> {
        self.terms.get(entry as usize)?.as_ref()
    }

    fn hash(&self, term: &Term) -> u32 {
        (self.hasher.hash_one(term) as u32).max(1)
    }

    fn wrap(&self, at: usize) -> usize {
        at & self.table.capacity().wrapping_sub(1)
    }

    /// The bucket at `at`, wrapped around the table, unless it is empty.
    fn occupied(&self, at: usize) -> Option<(usize, Bucket)> {
        let at = self.wrap(at);
        self.table.get(at).filter(|bucket| bucket.hash != 0).map(|&bucket| (at, bucket))
    }

    fn locate(&self, term: &Term, hash: u32) -> Option<(usize, Bucket)> {
        let mut run = (hash as usize..).map_while(|at| self.occupied(at));
        run.find(|(_, bucket)| bucket.hash == hash && self.term(bucket.entry) == Some(term))
    }

    fn insert(&mut self, bucket: Bucket) {
        let mut at = bucket.hash as usize;
        while self.occupied(at).is_some() {
            at += 1;
        }
        self.table.set(self.wrap(at), bucket);
    }

    /// Empties a bucket, and moves up the later ones that the gap would cut off from their start.
    fn vacate(&mut self, mut gap: usize) {
        let mut next = gap + 1;
        while let Some((at, bucket)) = self.occupied(next) {
            if self.wrap(at.wrapping_sub(bucket.hash as usize)) >= self.wrap(at.wrapping_sub(gap)) {
                self.table.set(gap, bucket);
                gap = at;
            }
            next += 1;
        }
        self.table.set(gap, Bucket::default());
    }

    fn grow(&mut self) {
        let old = std::mem::take(&mut self.table);
        self.table.set((2 * old.capacity()).max(PAGE_LEN) - 1, Bucket::default());
        old.iter().filter(|bucket| bucket.hash != 0).for_each(|&bucket| self.insert(bucket));
    }
}

fn text_bytes(term: &Term) -> usize {
    if let Term::Keyword(text) = term { text.len() + 32 } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn terms_are_found_exactly_while_held() {
        let (mut dictionary, mut model) = (Dictionary::default(), HashMap::new());
        let mut rng = StdRng::seed_from_u64(1);
        for step in 0..30_000 {
            let term = Term::Int(rng.random_range(0..400 + step / 20));
            assert_eq!(dictionary.find(&term), model.get(&term).copied());
            if let Some(entry) = model.remove(&term) {
                dictionary.release(entry);
            } else {
                let entry = dictionary.enter(term.clone());
                dictionary.hold(entry);
                assert!(entry < 1200, "entries are reused");
                model.insert(term, entry);
            }
        }
        assert!(model.iter().all(|(term, &entry)| dictionary.find(term) == Some(entry)));
    }
}
