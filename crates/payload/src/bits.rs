//! Plain bitmaps in 32-bit words, and sets of labels that become one when they grow.

use truenear_core::{Label, PAGE_LEN, Predicate, Words};

/// A list of labels this short is never worth a bitmap, which a device must give memory to.
const SHORT_LIST_LEN: usize = 1024;
/// A longer list takes at most a bit for every two labels.
const LABELS_A_LISTED: usize = 64;

/// Bits past the end are clear.
#[inline]
pub fn has(bits: &[u32], at: usize) -> bool {
    bits.get(at / 32).is_some_and(|word| word >> (at % 32) & 1 == 1)
}

#[inline]
pub fn set(bits: &mut [u32], at: usize) {
    bits[at / 32] |= 1 << (at % 32);
}

pub fn count(bits: &[u32]) -> usize {
    bits.iter().map(|word| word.count_ones() as usize).sum()
}

/// The set bits, ascending.
pub fn ones(bits: &[u32]) -> impl Iterator<Item = usize> {
    bits.iter().enumerate().flat_map(|(at, &word)| {
        let mut left = word;
        std::iter::from_fn(move || {
            let bit = (left != 0).then(|| 32 * at + left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(bit)
        })
    })
}

/// The 32 bits from `first` on.
#[inline]
pub fn word_from(bits: &[u32], first: usize) -> u32 {
    let word = |at: usize| u64::from(bits.get(at).copied().unwrap_or(0));
    ((word(first / 32) | word(first / 32 + 1) << 32) >> (first % 32)) as u32
}

/// Makes `words` hold these bits. Pages that already do are kept, so a device is sent only the others.
pub fn overwrite(mut words: Words, bits: &[u32]) -> Words {
    for page in 0..words.page_count().max(bits.len().div_ceil(PAGE_LEN)) {
        let (mut wanted, given) = ([0; PAGE_LEN], bits.chunks(PAGE_LEN).nth(page).unwrap_or_default());
        wanted[..given.len()].copy_from_slice(given);
        if *words.page(page).unwrap_or(&[0; PAGE_LEN]) != wanted {
            *words.page_mut(page) = wanted;
        }
    }
    words
}

/// Labels, which may be added in any order and more than once.
pub struct LabelSet {
    label_end: usize,
    list: Vec<Label>,
    /// Empty until it takes the list's place.
    bits: Vec<u32>,
}

impl LabelSet {
    /// Every label must be below `label_end`.
    pub fn new(label_end: usize) -> Self {
        Self { label_end, list: Vec::new(), bits: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.list[..]) + size_of_val(&self.bits[..])
    }

    pub fn is_bitmap(&self) -> bool {
        !self.bits.is_empty()
    }

    /// Becomes a bitmap if the list has no room for `more`.
    fn expect(&mut self, more: usize) {
        if !self.is_bitmap() && self.list.len() + more > SHORT_LIST_LEN.max(self.label_end / LABELS_A_LISTED)
        {
            self.bits = vec![0; self.label_end / 32 + 2];
            std::mem::take(&mut self.list).into_iter().for_each(|label| set(&mut self.bits, label as usize));
        }
    }

    /// Adds at most `count` labels.
    pub fn add(&mut self, count: usize, labels: impl Iterator<Item = Label>) {
        self.expect(count);
        if self.is_bitmap() {
            labels.for_each(|label| set(&mut self.bits, label as usize));
        } else {
            self.list.extend(labels);
        }
    }

    /// Adds `first + i` for each set bit `i`.
    pub fn add_bits(&mut self, first: Label, bits: &[u32]) {
        self.expect(count(bits));
        if !self.is_bitmap() {
            return self.list.extend(ones(bits).map(|at| first + at as Label));
        }
        for (&word, at) in bits.iter().zip(first as usize / 32..) {
            let shifted = u64::from(word) << (first % 32);
            self.bits[at] |= shifted as u32;
            self.bits[at + 1] |= (shifted >> 32) as u32;
        }
    }

    /// A bitmap is written over `earlier`, and so keeps its lineage.
    pub fn into_predicate(mut self, earlier: Words) -> Predicate {
        if self.is_bitmap() {
            return Predicate::Bit(overwrite(earlier, &self.bits));
        }
        // The labels mostly come in a few ascending runs, which this sort merges.
        self.list.sort();
        self.list.dedup();
        if self.list.is_empty() { Predicate::Const(false) } else { Predicate::Labels(self.list.into()) }
    }
}
