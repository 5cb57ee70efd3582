//! The loops that every instruction set shares. A tile is one block by a few queries, whose sums stay in registers.

use std::mem::{transmute, transmute_copy};
use std::slice;

use bytemuck::Zeroable;
use truenear_device::{LEVEL_BYTES, NARROW_BYTES_MAX};

use super::{BlockTerms, Factors, Products, Quad, Step, prefetch};

const LEVELS_MAX: usize = (NARROW_BYTES_MAX / LEVEL_BYTES) as usize;

/// Repeats a block for each query of a tile. The compiler leaves a loop that long rolled up, with its sums in memory.
macro_rules! for_each_query {
    ($at:ident < $count:ident, $body:block) => {
        const { assert!($count <= 8) };
        for_each_query!($at < $count, $body, 0 1 2 3 4 5 6 7);
    };
    ($at:ident < $count:ident, $body:block, $($number:literal)*) => {$(
        if let Some($at) = Some($number).filter(|&at: &usize| at < $count) $body
    )*};
}

/// One instruction set's way to multiply quads. Its functions may be called only where it is present.
pub(super) trait Multiplier {
    /// Lanes of 32 bits, which hold quads or sums. Any bits are a valid one.
    type Vector: Copy;

    unsafe fn splat(quad: Quad) -> Self::Vector;

    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Adds to each lane of `sums` the product of that lane's quads.
    unsafe fn add_products(sums: Self::Vector, rows: Self::Vector, query: Self::Vector) -> Self::Vector;

    /// [`Factors::reaching`], perhaps with fewer roundings.
    #[inline(always)]
    unsafe fn reaching(factors: &Factors, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
        factors.reaching(products, terms, threshold)
    }
}

/// Work on one block that is done for a few queries at a time.
pub(super) trait Tiled {
    fn queries(&self) -> usize;

    /// Takes the `Q` queries from `first` on. `N` vectors make a step.
    ///
    /// # Safety
    /// The processor must have `M`'s instructions.
    unsafe fn tile<M: Multiplier, const N: usize, const Q: usize>(&mut self, first: usize);

    /// Takes as many whole tiles as there are from query `first` on, and returns where they end.
    ///
    /// # Safety
    /// The processor must have `M`'s instructions.
    #[inline(always)]
    unsafe fn tiles<M: Multiplier, const N: usize, const Q: usize>(&mut self, mut first: usize) -> usize {
        while first + Q <= self.queries() {
            // SAFETY: the caller vouches for the instructions.
            unsafe { self.tile::<M, N, Q>(first) };
            first += Q;
        }
        first
    }
}

/// Adds the products of `steps` and of as many quads of each query to its sums.
///
/// # Safety
/// The processor must have `M`'s instructions, and no query may be shorter than `steps`.
#[inline(always)]
unsafe fn multiply<M: Multiplier, const N: usize, const Q: usize>(
    sums: &mut [[M::Vector; N]; Q],
    steps: &[Step],
    queries: [&[Quad]; Q],
) {
    for (place, step) in steps.iter().enumerate() {
        for_each_query!(at < Q, {
            // SAFETY: the caller vouches for the instructions and the query's length.
            unsafe {
                let query = M::splat(*queries[at].get_unchecked(place));
                for (sums, &rows) in sums[at].iter_mut().zip(vectors::<M, N>(step)) {
                    *sums = M::add_products(*sums, rows, query);
                }
            }
        });
    }
}

#[inline(always)]
fn vectors<M: Multiplier, const N: usize>(step: &Step) -> &[M::Vector; N] {
    const { assert!(size_of::<[M::Vector; N]>() == size_of::<Step>()) };
    const { assert!(align_of::<M::Vector>() <= align_of::<Step>()) };
    // SAFETY: they have the same size, a step is aligned for vectors, and any bits are valid in both.
    unsafe { transmute(step) }
}

#[inline(always)]
fn products<M: Multiplier, const N: usize>(sums: [M::Vector; N]) -> Products {
    const { assert!(size_of::<[M::Vector; N]>() == size_of::<Products>()) };
    // SAFETY: they have the same size, and any bits are valid in both.
    unsafe { transmute_copy(&sums) }
}

/// A query's side of a scan, for full codes or for narrow ones.
pub(crate) struct QueryCode {
    pub factors: Factors,
    pub quads: Vec<Quad>,
    /// A full code has one level.
    pub levels: [LevelStart; LEVELS_MAX],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct LevelStart {
    /// The tail of the level before, negated, which takes that tail's product out of the sums again.
    pub undoing: Quad,
    /// What makes up for the [`excess`](super::Kernel::excess) of that quad and of the level's own.
    pub offset: i32,
}

/// Multiplies a block by queries' full codes.
pub(super) struct Multiplication<'a> {
    pub steps: &'a [Step],
    pub queries: &'a [&'a QueryCode],
    pub out: &'a mut [Products],
}

impl Tiled for Multiplication<'_> {
    fn queries(&self) -> usize {
        self.queries.len()
    }

    #[inline(always)]
    unsafe fn tile<M: Multiplier, const N: usize, const Q: usize>(&mut self, first: usize) {
        let (queries, out) = (&self.queries[first..][..Q], &mut self.out[first..][..Q]);
        // SAFETY: the caller vouches for the instructions, and each query is cut to the length of the steps.
        unsafe {
            let (mut sums, mut quads) = ([[M::splat(0); N]; Q], [&[][..]; Q]);
            for_each_query!(at < Q, {
                sums[at] = [M::splat(queries[at].levels[0].offset); N];
                quads[at] = &queries[at].quads[..self.steps.len()];
            });
            multiply::<M, N, Q>(&mut sums, self.steps, quads);
            for_each_query!(at < Q, { out[at] = products::<M, N>(sums[at]) });
        }
    }
}

/// One level of one block's codes.
#[derive(Clone, Copy)]
pub(crate) struct Level<'a> {
    pub number: usize,
    pub steps: &'a [Step],
    /// Where it starts in a query's code.
    pub first_step: usize,
    /// The last step of the level before.
    pub earlier_tail: Option<&'a Step>,
    pub terms: &'a BlockTerms,
    /// Whether to ask meanwhile for as many steps again, which are the next block's.
    pub reads_ahead: bool,
}

/// A query that may want some rows of a block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader {
    /// Its place among the [`Tests`].
    pub at: u32,
    pub rows: u32,
}

/// The queries that readers stand for, and the rows of the block that any of them may have.
#[derive(Clone, Copy)]
pub(crate) struct Tests<'a> {
    pub codes: &'a [&'a QueryCode],
    pub thresholds: &'a [f32],
    pub rows: u32,
}

/// The readers that a level left some rows, with their products so far.
#[derive(Default)]
pub(crate) struct Survivors {
    readers: Vec<Reader>,
    products: Vec<Step>,
    count: usize,
}

impl Survivors {
    pub fn readers(&self) -> &[Reader] {
        &self.readers[..self.count]
    }

    pub fn products(&self) -> &[Step] {
        &self.products[..self.count]
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, room: usize) {
        self.count = 0;
        if self.readers.len() < room {
            self.readers.resize(room, Reader::default());
            self.products.resize(room, Step::zeroed());
        }
    }
}

/// Multiplies a level by its readers, and tests the bounds while the products are still in registers.
pub(super) struct Testing<'a> {
    pub level: Level<'a>,
    pub tests: Tests<'a>,
    pub readers: &'a [Reader],
    /// Each reader's products with the levels before, if there are any.
    pub earlier: &'a [Step],
    pub kept: &'a mut Survivors,
    /// The steps of the next block to ask for with each query.
    pub share: usize,
}

impl Tiled for Testing<'_> {
    fn queries(&self) -> usize {
        self.readers.len()
    }

    #[inline(always)]
    unsafe fn tile<M: Multiplier, const N: usize, const Q: usize>(&mut self, first: usize) {
        let (level, tests, readers) = (self.level, self.tests, &self.readers[first..][..Q]);
        // Spreading the requests over the tiles keeps the memory busy without holding the arithmetic up.
        for at in first * self.share..level.steps.len().min((first + Q) * self.share) {
            prefetch(level.steps.as_ptr_range().end.wrapping_add(at));
        }
        let own = level.first_step..level.first_step + level.steps.len();
        // SAFETY: the caller vouches for the instructions, and each query is cut to the length of the steps.
        unsafe {
            let (mut sums, mut quads, mut undoings) = ([[M::splat(0); N]; Q], [&[][..]; Q], [&[][..]; Q]);
            for_each_query!(at < Q, {
                let code = tests.codes[readers[at].at as usize];
                let start = &code.levels[level.number];
                sums[at] = [M::splat(start.offset); N];
                (quads[at], undoings[at]) = (&code.quads[own.clone()], slice::from_ref(&start.undoing));
            });
            if let Some(tail) = level.earlier_tail {
                let earlier = &self.earlier[first..][..Q];
                for_each_query!(at < Q, {
                    for (sums, &earlier) in sums[at].iter_mut().zip(vectors::<M, N>(&earlier[at])) {
                        *sums = M::add(*sums, earlier);
                    }
                });
                multiply::<M, N, Q>(&mut sums, slice::from_ref(tail), undoings);
            }
            multiply::<M, N, Q>(&mut sums, level.steps, quads);
            let mut left = [0; Q];
            for_each_query!(at < Q, {
                let (reader, products) = (readers[at], products::<M, N>(sums[at]));
                let (code, threshold) =
                    (tests.codes[reader.at as usize], tests.thresholds[reader.at as usize]);
                left[at] =
                    M::reaching(&code.factors, &products, level.terms, threshold) & reader.rows & tests.rows;
            });
            // Every reader is written and only survivors are counted, since a branch for each would often be mispredicted.
            let Survivors { readers: kept, products: room, count } = self.kept;
            let (kept, room, mut added) = (&mut kept[*count..][..Q], &mut room[*count..][..Q], 0);
            for_each_query!(at < Q, {
                kept[added] = Reader { rows: left[at], ..readers[at] };
                room[added] = Step(products::<M, N>(sums[at]));
                added += usize::from(left[at] != 0);
            });
            *count += added;
        }
    }
}
