//! A segment's posting lists: for each term, the places of the members that have it.

use std::ops::Range;

use crate::bits;

/// Postings that share a bound on their scores. Blocks run through all of a segment's lists, end to end.
pub const BLOCK_LEN: usize = 64;
/// A list with one member in this many also has a bitmap, which then takes at most three times its memory.
const DENSE_SHARE: usize = 32;
const DENSE_LEN_MIN: usize = 16;

/// Terms are known by their numbers, from zero.
pub struct Lists {
    /// Where each list begins, and where the last one ends.
    starts: Box<[u32]>,
    places: Box<[u16]>,
    /// The terms that have bitmaps, ascending.
    dense: Box<[u32]>,
    bitmaps: Box<[Bitmap]>,
    dense_len: usize,
}

struct Bitmap {
    bits: Box<[u32]>,
    /// For each word, the bits that are set before it.
    ranks: Box<[u16]>,
}

#[derive(Clone, Copy, Default)]
pub struct List<'a> {
    /// The number of its first posting, among those of the segment.
    pub first: usize,
    /// Ascending.
    pub places: &'a [u16],
    pub bits: Option<&'a [u32]>,
    ranks: &'a [u16],
}

impl Lists {
    /// `starts` has where each term's list begins in `places`.
    pub fn new(mut starts: Vec<u32>, places: Vec<u16>, members: usize) -> Self {
        starts.push(places.len() as u32);
        let dense_len = DENSE_LEN_MIN.max(members / DENSE_SHARE);
        let bitmap = |(term, ends): (u32, &[u32])| {
            let list =
                Some(&places[ends[0] as usize..ends[1] as usize]).filter(|it| it.len() >= dense_len)?;
            let mut bitmap = vec![0; members.div_ceil(32)];
            list.iter().for_each(|&place| bits::set(&mut bitmap, place.into()));
            let before = |total: &mut u32, word: &u32| {
                Some(std::mem::replace(total, *total + word.count_ones()) as u16)
            };
            Some((term, Bitmap { ranks: bitmap.iter().scan(0, before).collect(), bits: bitmap.into() }))
        };
        let (dense, bitmaps): (Vec<_>, Vec<_>) = (0..).zip(starts.windows(2)).filter_map(bitmap).collect();
        Self {
            starts: starts.into(),
            places: places.into(),
            dense: dense.into(),
            bitmaps: bitmaps.into(),
            dense_len,
        }
    }

    pub fn bytes(&self) -> usize {
        let bitmap_bytes = self
            .bitmaps
            .first()
            .map_or(0, |entry| size_of_val(entry) + size_of_val(&*entry.bits) + size_of_val(&*entry.ranks));
        size_of_val(&*self.starts) + size_of_val(&*self.places) + self.bitmaps.len() * bitmap_bytes
    }

    pub fn places(&self) -> &[u16] {
        &self.places
    }

    /// The numbers of a term's postings.
    pub fn postings(&self, term: usize) -> Range<usize> {
        self.starts[term] as usize..self.starts[term + 1] as usize
    }

    pub fn get(&self, term: usize) -> List<'_> {
        let postings = self.postings(term);
        let bitmap = || &self.bitmaps[self.dense.partition_point(|&other| (other as usize) < term)];
        let bitmap = (postings.len() >= self.dense_len).then(bitmap);
        let (bits, ranks) = (bitmap.map(|it| &*it.bits), bitmap.map_or(&[][..], |it| &it.ranks));
        List { first: postings.start, places: &self.places[postings], bits, ranks }
    }
}

impl List<'_> {
    /// The blocks that it has postings in.
    pub fn blocks(&self) -> Range<usize> {
        self.first / BLOCK_LEN..(self.first + self.places.len()).div_ceil(BLOCK_LEN)
    }

    /// The first of its postings from `from` on whose place is at least `place`, or its length.
    #[inline]
    pub fn seek(&self, from: usize, place: usize) -> usize {
        if let Some(bits) = self.bits {
            return self.rank(bits, place).max(from);
        }
        let (rest, mut reach) = (&self.places[from..], 8);
        while reach < rest.len() && usize::from(rest[reach - 1]) < place {
            reach *= 4;
        }
        from + rest[..reach.min(rest.len())].partition_point(|&other| usize::from(other) < place)
    }

    /// The number of its postings before a place. `bits` is its bitmap.
    #[inline]
    pub fn rank(&self, bits: &[u32], place: usize) -> usize {
        let Some((word, &before)) = bits.get(place / 32).zip(self.ranks.get(place / 32)) else {
            return self.places.len();
        };
        usize::from(before) + (word & !(!0 << (place % 32))).count_ones() as usize
    }

    /// Moves `cursor` on to a place that is not before it, and says whether the list has that place. The cursor is
    /// then at its posting.
    #[inline]
    pub fn advance_to(&self, cursor: &mut usize, place: u16) -> bool {
        if self.bits.is_some_and(|bits| !bits::has(bits, place.into())) {
            return false;
        }
        *cursor = self.seek(*cursor, place.into());
        self.places.get(*cursor) == Some(&place)
    }

    /// How many of its places have their bit set.
    pub fn count_among(&self, places: &[u32]) -> usize {
        match self.bits {
            _ if places.is_empty() => 0,
            Some(own) => own.iter().zip(places).map(|(a, b)| (a & b).count_ones() as usize).sum(),
            None => self.places.iter().filter(|&&place| bits::has(places, place.into())).count(),
        }
    }
}
