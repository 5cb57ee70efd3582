//! Products of int8 codes, and everything else that depends on the processor's instructions.
//!
//! Codes lie in blocks of 32 rows, as a run of [`Step`]s. An instruction multiplies four components of
//! several rows by the same four of a query, so each row's sum stays in one lane from start to end.

#[cfg(target_arch = "aarch64")]
mod arm;
mod terms;
mod tiles;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::{Pod, Zeroable, cast_slice};
use truenear_device::Instructions;

pub(crate) use self::terms::{BlockTerms, Factors, RowTerms};
pub(crate) use self::tiles::{Level, LevelStart, QueryCode, Reader, Survivors, Tests};
use self::tiles::{Multiplication, Multiplier, Testing, Tiled};

/// Rows in a block, which are those of one word of a bitmap.
pub(crate) const BLOCK_ROWS: usize = 32;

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

    /// Makes a row's code one lane of a block.
    #[inline(always)]
    pub fn store(self, code: &[Quad], block: &mut [Step], lane: usize) {
        block.iter_mut().zip(code).for_each(|(step, &quad)| step.0[lane] = self.stored(quad));
    }

    /// By how much the instructions' product of a row and these quads of a query exceeds the true one.
    #[inline(always)]
    pub fn excess(self, query: &[Quad]) -> i32 {
        let components = cast_slice::<_, i8>(query).iter();
        if self.offsets_rows() {
            128 * components.fold(0, |sum: i32, &it| sum.wrapping_add(it.into()))
        } else {
            0
        }
    }

    /// A code of one level.
    #[inline(always)]
    pub fn code(self, quads: Vec<Quad>, factors: Factors) -> QueryCode {
        let mut code = QueryCode { factors, quads, levels: Default::default() };
        code.levels[0].offset = -self.excess(&code.quads);
        code
    }

    /// Multiplies a block by each of some queries, which have a quad for each step.
    pub fn products(self, steps: &[Step], queries: &[&QueryCode], out: &mut [Products]) {
        self.run(Multiplication { steps, queries, out });
    }

    /// Keeps the readers for which the bound of some row still reaches the threshold after this level, with those rows.
    /// Beyond the first level, `earlier` has each reader's products so far.
    #[inline(always)]
    pub fn test(
        self,
        level: Level,
        tests: Tests,
        (readers, earlier): (&[Reader], &[Step]),
        kept: &mut Survivors,
    ) {
        let ahead = if level.reads_ahead { level.steps.len() } else { 0 };
        let share = (ahead as u32).div_ceil(readers.len().max(1) as u32) as usize;
        kept.clear(readers.len());
        self.run(Testing { level, tests, readers, earlier, kept, share });
    }

    #[inline(always)]
    fn run(self, mut work: impl Tiled) {
        // SAFETY: `new` found the instructions that each arm needs, and the last needs none.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Instructions::Avx512Vnni => x86::run_avx512_vnni(work),
                #[cfg(target_arch = "x86_64")]
                Instructions::AvxVnni => x86::run_avx_vnni(work),
                #[cfg(target_arch = "x86_64")]
                Instructions::Avx2 => x86::run_avx2(work),
                #[cfg(target_arch = "aarch64")]
                Instructions::NeonDotprod => arm::run_dotprod(work),
                #[cfg(target_arch = "aarch64")]
                Instructions::Neon => arm::run_neon(work),
                _ => run_portable(&mut work),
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

/// Asks for a value ahead of its use. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    (0..size_of::<T>()).step_by(64).for_each(|at| x86::prefetch(value.cast::<i8>().wrapping_add(at)));
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

#[inline(never)]
fn run_portable(work: &mut impl Tiled) {
    // SAFETY: it needs no special instructions.
    unsafe { work.tiles::<Portable, 1, 1>(0) };
}

struct Portable;

impl Multiplier for Portable {
    type Vector = [i32; BLOCK_ROWS];

    #[inline(always)]
    unsafe fn splat(quad: Quad) -> Self::Vector {
        [quad; BLOCK_ROWS]
    }

    #[inline(always)]
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| a[lane].wrapping_add(b[lane]))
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

    const QUERIES: usize = 24;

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
                    kernel.store(&quads(row), &mut block, lane);
                }
                let queries: Vec<_> = (100..100 + QUERIES).map(code).collect();
                let product = |q: &[i8], x: &[i8]| {
                    q.iter().zip(x).map(|(&q, &x)| i32::from(q) * i32::from(x)).sum::<i32>()
                };
                let expected: Vec<Products> = queries
                    .iter()
                    .map(|query| std::array::from_fn(|lane| product(query, &rows[lane])))
                    .collect();
                let packed: Vec<_> =
                    queries.iter().map(|query| kernel.code(quads(query), Factors::default())).collect();
                let packed: Vec<_> = packed.iter().collect();
                for count in 0..=QUERIES {
                    let mut out = [[0; BLOCK_ROWS]; QUERIES];
                    kernel.products(&block, &packed[..count], &mut out);
                    assert_eq!(out[..count], expected[..count], "{kernel:?}, {count} queries of {dimension}");
                }
            }
        }
    }
}
