//! Queues the kernels that turn a batch's views, filters and exclusions into bitmaps of open rows.

use std::collections::HashMap;
use std::ops::Range;

use truenear_core::Words;

use super::driver::Launch;
use super::kernels::STACK_BYTES_MAX;
use super::lane::Parcel;
use super::mirrors::Mirrors;
use super::plan::SHEET_ROWS;
use super::program::Program;
use super::{Gpu, params};
use crate::backend::{Mask, TILE_ROWS};
use crate::error::{Result, require};

/// Counts are this far apart, so that atomics on different ones do not queue behind each other.
const COUNT_BYTES: usize = 32;
const MASKS_PER_WARP: u32 = 4;

pub(super) struct Masks<'a> {
    masks: &'a [Mask<'a>],
    programs: Vec<Program<'a>>,
}

/// Where a batch's masks are on the device.
#[derive(Debug, Clone, Copy)]
pub(super) struct Placed {
    descriptions: u64,
    counts: u64,
    bits: u64,
    bits_stride: u64,
}

impl Placed {
    pub fn open(&self, mask: usize) -> u64 {
        self.bits + mask as u64 * self.bits_stride
    }

    pub fn open_count(&self, mask: usize) -> u64 {
        self.counts + (mask * COUNT_BYTES) as u64
    }
}

/// Masks that agree on the version of everything that they read, and those versions.
struct Run<'a> {
    masks: Range<usize>,
    versions: HashMap<usize, &'a Words>,
}

impl<'a> Masks<'a> {
    pub fn new(masks: &'a [Mask<'a>]) -> Result<Self> {
        let programs: Vec<_> =
            masks.iter().map(|mask| mask.filter.map(Program::compile).unwrap_or_default()).collect();
        require(
            programs.iter().all(|program| program.depth * 32 * 4 <= STACK_BYTES_MAX),
            "a filter is too deep",
        )?;
        Ok(Self { masks, programs })
    }

    fn words_of(&self, mask: usize) -> impl Iterator<Item = &'a Words> {
        self.programs[mask].steps.iter().filter_map(|step| step.column).chain([self.masks[mask].live])
    }

    pub fn words(&self) -> impl Iterator<Item = &'a Words> {
        (0..self.masks.len()).flat_map(|mask| self.words_of(mask))
    }

    pub fn pack(&self, parcel: &mut Parcel, mirrors: &Mirrors, bits: u64, bits_stride: u64) -> Placed {
        let counts = parcel.put(&vec![[0u8; COUNT_BYTES]; self.masks.len()]);
        let placed = Placed { descriptions: 0, counts, bits, bits_stride };
        let (mut descriptions, mut steps) = (Vec::with_capacity(self.masks.len()), Vec::new());
        for (index, (mask, program)) in self.masks.iter().zip(&self.programs).enumerate() {
            steps.clear();
            steps.extend(program.steps.iter().map(|step| {
                let (low, high) =
                    step.list.map_or((step.low, step.high), |list| (parcel.put(list), list.len() as u64));
                let length = step.column.map_or(step.counter_bits, |words| words.capacity() as u32);
                let column = step.column.map_or(0, |words| mirrors.address(words));
                params::Step { op: step.op as u32, length, column, low, high }
            }));
            descriptions.push(params::Mask {
                live: mirrors.address(mask.live),
                steps: parcel.put(&steps),
                excluded: parcel.put(mask.exclude),
                open: placed.open(index),
                open_count: placed.open_count(index),
                live_words: mask.live.capacity() as u32,
                step_count: steps.len() as u32,
                excluded_count: mask.exclude.len() as u32,
                unused: 0,
            });
        }
        Placed { descriptions: parcel.put(&descriptions), ..placed }
    }

    /// A mirror holds one version at a time, so masks of different views are built one view after another.
    fn runs(&self) -> Result<Vec<Run<'a>>> {
        let mut runs = Vec::<Run>::new();
        for mask in 0..self.masks.len() {
            let agrees = |run: &Run| {
                let held = |words: &Words| run.versions.get(&words.lineage().key()).copied();
                self.words_of(mask).all(|words| held(words).is_none_or(|held| held.same_version(words)))
            };
            if !runs.last().is_some_and(agrees) {
                runs.push(Run { masks: mask..mask, versions: HashMap::new() });
            }
            let run = runs.last_mut().expect("just pushed");
            run.masks.end += 1;
            for words in self.words_of(mask) {
                let held = *run.versions.entry(words.lineage().key()).or_insert(words);
                require(held.same_version(words), "a filter reads two versions of one column")?;
            }
        }
        Ok(runs)
    }
}

impl Gpu {
    pub(super) fn build_masks(&mut self, masks: &Masks, placed: &Placed, table: params::Table) -> Result<()> {
        let job = |run: Range<usize>| params::Masks {
            table,
            masks: placed.descriptions + (run.start * size_of::<params::Mask>()) as u64,
            count: run.len() as u32,
            has_filters: masks.programs[run].iter().any(|program| program.depth > 0).into(),
        };
        for run in masks.runs()? {
            run.versions.values().try_for_each(|words| self.mirrors.sync(words, &self.compute))?;
            let depth =
                masks.programs[run.masks.clone()].iter().map(|program| program.depth).max().unwrap_or(0);
            let warps =
                (STACK_BYTES_MAX / (depth.max(1) * 32 * 4)).min(if run.masks.len() > 4 { 8 } else { 4 });
            let teams = (run.masks.len() as u32).div_ceil(warps * MASKS_PER_WARP);
            let blocks = [(table.tiles * TILE_ROWS).div_ceil(SHEET_ROWS), teams];
            let launch = Launch { blocks, threads: 32 * warps, shared_bytes: depth * 32 * warps * 4 };
            // SAFETY: the parcel holds these masks, their mirrors were reserved and are now in sync, and each
            // has whole sheets of the workspace to write.
            unsafe { self.compute.launch(self.kernels.open_rows, launch, &job(run.masks)) }?;
        }
        let longest = masks.masks.iter().map(|mask| mask.exclude.len() as u32).max().unwrap_or(0);
        let launch = Launch::new([longest.div_ceil(1024).min(64), masks.masks.len() as u32], 256);
        // SAFETY: as above, and the kernel ignores rows beyond the table.
        unsafe { self.compute.launch(self.kernels.exclude_rows, launch, &job(0..masks.masks.len())) }
    }
}
