//! Products of int8 codes, and everything else that depends on the processor's instructions.
//!
//! Codes lie in blocks of 32 rows, as a run of [`Step`]s. An instruction multiplies four components of
//! several rows by the same four of a query, so each row's sum stays in one lane from start to end.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::mem::{transmute, transmute_copy};

use bytemuck::{Pod, Zeroable};
use truenear_device::Instructions;

/// Rows in a block, which are those of one word of a bitmap.
pub(crate) const BLOCK_ROWS: usize = 32;
/// Queries that [`Kernel::products`] takes at once.
pub(crate) const GROUP_MAX: usize = 24;
/// How far ahead a scan that is bound by memory asks for its codes.
const PREFETCH_STEPS: usize = 32;

/// Four consecutive components of a code, first in the lowest byte. None is below -127.
pub(crate) type Quad = i32;

/// The same four components of each row of a block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Step(pub [Quad; BLOCK_ROWS]);

/// One query's product with each row of a block.
pub(crate) type Products = [i32; BLOCK_ROWS];

/// Instructions that this processor has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kernel(Instructions);

impl Kernel {
    pub fn new(instructions: Instructions) -> Option<Self> {
        let is_present = match instructions {
            Instructions::Portable => true,
            #[cfg(target_arch = "x86_64")]
            other => x86::has(other),
            #[cfg(target_arch = "aarch64")]
            other => arm::has(other),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            _ => false,
        };
        is_present.then_some(Self(instructions))
    }

    pub fn best() -> Self {
        Instructions::ALL.into_iter().find_map(Self::new).unwrap_or(Self(Instructions::Portable))
    }

    pub fn instructions(self) -> Instructions {
        self.0
    }

    /// VNNI wants one side unsigned, so there each component of a row is stored with 128 added.
    fn offsets_rows(self) -> bool {
        matches!(self.0, Instructions::Avx512Vnni | Instructions::AvxVnni)
    }

    /// A row's quad as it goes into a [`Step`].
    #[inline(always)]
    pub fn stored(self, quad: Quad) -> Quad {
        if self.offsets_rows() { quad ^ Quad::from_ne_bytes([0x80; 4]) } else { quad }
    }

    /// By how much each of this query's [`Products`] exceeds the true one.
    pub fn excess(self, query: &[i8]) -> i32 {
        if self.offsets_rows() { 128 * query.iter().copied().map(i32::from).sum::<i32>() } else { 0 }
    }

    /// Multiplies a block by each of up to [`GROUP_MAX`] queries, which have a quad for each step.
    pub fn products(self, block: &[Step], queries: &[&[Quad]], out: &mut [Products; GROUP_MAX]) {
        // SAFETY: `new` found the instructions that each arm needs, and the last needs none.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Instructions::Avx512Vnni => x86::products_avx512_vnni(block, queries, out),
                #[cfg(target_arch = "x86_64")]
                Instructions::AvxVnni => x86::products_avx_vnni(block, queries, out),
                #[cfg(target_arch = "x86_64")]
                Instructions::Avx2 => x86::products_avx2(block, queries, out),
                #[cfg(target_arch = "aarch64")]
                Instructions::NeonDotprod => arm::products_dotprod(block, queries, out),
                #[cfg(target_arch = "aarch64")]
                Instructions::Neon => arm::products_neon(block, queries, out),
                _ => drop(tiles::<Portable, 1, 1>(block, queries, out)),
            }
        }
    }

    /// Runs `work`, which is compiled for the widest vector instructions as far as it is inlined. No result depends on
    /// that, since the compiler never reorders or fuses floating-point operations.
    #[inline(always)]
    pub fn vectorised<T>(self, work: impl FnOnce() -> T) -> T {
        match self.0 {
            // SAFETY: `new` found AVX-512.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512Vnni => unsafe { x86::with_avx512(work) },
            // SAFETY: `new` found AVX2.
            #[cfg(target_arch = "x86_64")]
            Instructions::AvxVnni | Instructions::Avx2 => unsafe { x86::with_avx2(work) },
            _ => work(),
        }
    }
}

/// Asks for a step ahead of its use. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch(step: *const Step) {
    #[cfg(target_arch = "x86_64")]
    x86::prefetch(step);
    #[cfg(not(target_arch = "x86_64"))]
    let _ = step;
}

/// One instruction set's way to multiply quads. Its functions may be called only where it is present.
trait Multiplier {
    /// Lanes of 32 bits, which hold quads or sums. Any bits are a valid one.
    type Vector: Copy;

    unsafe fn splat(quad: Quad) -> Self::Vector;

    /// Adds to each lane of `sums` the product of that lane's quads.
    unsafe fn add_products(sums: Self::Vector, rows: Self::Vector, query: Self::Vector) -> Self::Vector;
}

/// Queries not yet multiplied, and the room for their products.
type Rest<'a> = (&'a [&'a [Quad]], &'a mut [Products]);

/// Multiplies a block by `Q` queries at a time, whose `Q × N` vectors of sums stay in registers, and
/// returns the queries left over. `N` vectors make a step.
///
/// # Safety
/// The processor must have `M`'s instructions.
#[inline(always)]
unsafe fn tiles<'a, M: Multiplier, const N: usize, const Q: usize>(
    block: &[Step],
    queries: &'a [&'a [Quad]],
    out: &'a mut [Products],
) -> Rest<'a> {
    const { assert!(size_of::<[M::Vector; N]>() == size_of::<Step>()) };
    const { assert!(align_of::<M::Vector>() <= align_of::<Step>()) };
    let (groups, rest) = queries.as_chunks::<Q>();
    let (out, rest_out) = out.split_at_mut(groups.len() * Q);
    for (group, out) in groups.iter().zip(out.as_chunks_mut::<Q>().0) {
        let group: [&[Quad]; Q] = std::array::from_fn(|query| &group[query][..block.len()]);
        // SAFETY: the caller vouches for the instructions. A step, `N` vectors and a query's products have
        // the same size, a step is aligned for vectors, and any bits are valid in all three.
        unsafe {
            let mut sums = [[M::splat(0); N]; Q];
            for (at, step) in block.iter().enumerate() {
                if Q * N <= 8 {
                    prefetch(std::ptr::from_ref(step).wrapping_add(PREFETCH_STEPS));
                }
                let rows = transmute::<&Step, &[M::Vector; N]>(step);
                for (sums, query) in sums.iter_mut().zip(&group) {
                    let query = M::splat(query[at]);
                    for (sums, &rows) in sums.iter_mut().zip(rows) {
                        *sums = M::add_products(*sums, rows, query);
                    }
                }
            }
            *out = transmute_copy(&sums);
        }
    }
    (rest, rest_out)
}

struct Portable;

impl Multiplier for Portable {
    type Vector = [i32; BLOCK_ROWS];

    #[inline(always)]
    unsafe fn splat(quad: Quad) -> Self::Vector {
        [quad; BLOCK_ROWS]
    }

    #[inline(always)]
    unsafe fn add_products(sums: Self::Vector, rows: Self::Vector, query: Self::Vector) -> Self::Vector {
        let term =
            |lane: usize, shift: u32| (rows[lane] << shift >> 24).wrapping_mul(query[lane] << shift >> 24);
        std::array::from_fn(|lane| {
            [0, 8, 16, 24].iter().fold(sums[lane], |sum, &by| sum.wrapping_add(term(lane, by)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The extremes are where an instruction would saturate or a sum overflow.
    #[test]
    fn every_kernel_gives_exact_products_for_every_group_size() {
        let component = |vector: usize, at: usize| match vector % 4 {
            0 => 127,
            1 => -127,
            _ => ((vector * 7919 + at * at * 31 + at) % 255).wrapping_sub(127) as i8,
        };
        let quads = |code: &[i8]| bytemuck::pod_collect_to_vec::<i8, Quad>(code);
        for kernel in Instructions::ALL.into_iter().filter_map(Kernel::new) {
            println!("checking {:?}", kernel.0);
            for dimension in [4, 36, 16_384] {
                let code = |vector| (0..dimension).map(|at| component(vector, at)).collect::<Vec<i8>>();
                let rows: Vec<_> = (0..BLOCK_ROWS).map(code).collect();
                let mut block = vec![Step::zeroed(); dimension / 4];
                for (lane, row) in rows.iter().enumerate() {
                    block
                        .iter_mut()
                        .zip(quads(row))
                        .for_each(|(step, quad)| step.0[lane] = kernel.stored(quad));
                }
                let queries: Vec<_> = (100..100 + GROUP_MAX).map(code).collect();
                let product = |q: &[i8], x: &[i8]| {
                    q.iter().zip(x).map(|(&q, &x)| i32::from(q) * i32::from(x)).sum::<i32>()
                };
                let expected: Vec<Products> = queries
                    .iter()
                    .map(|query| {
                        std::array::from_fn(|lane| product(query, &rows[lane]) + kernel.excess(query))
                    })
                    .collect();
                let packed: Vec<_> = queries.iter().map(|query| quads(query)).collect();
                let packed: Vec<&[Quad]> = packed.iter().map(Vec::as_slice).collect();
                for count in 0..=GROUP_MAX {
                    let mut out = [[0; BLOCK_ROWS]; GROUP_MAX];
                    kernel.products(&block, &packed[..count], &mut out);
                    assert_eq!(out[..count], expected[..count], "{kernel:?}, {count} queries of {dimension}");
                }
            }
        }
    }
}
