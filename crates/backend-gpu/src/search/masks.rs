//! Queues the kernels that turn a batch's views, filters and exclusions into bitmaps of allowed rows.

use std::ops::Range;

use hashbrown::HashMap;
use truenear_core::Words;
use truenear_device::{Mask, Op, Program, Result, Step, TILE_ROWS, require};

use super::scratch::SHEET_ROWS;
use crate::driver::Launch;
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::kernels::{DYNAMIC_SHARED_BYTES_MAX, params};

/// Counts are this far apart, so that atomics on different ones do not queue behind each other.
const COUNT_BYTES: usize = 32;
const MASKS_PER_WARP: u32 = 8;
const PLANES_MAX: usize = 6;
const PLANE_BYTES: u32 = 32 * 36 * 4;
/// A column that this many tests read is worth gathering into shared memory.
const PLANE_USES_MIN: usize = 3;
pub(super) const STACK_BYTES_MAX: u32 = DYNAMIC_SHARED_BYTES_MAX - PLANES_MAX as u32 * PLANE_BYTES;

pub(crate) struct Masks<'a> {
    masks: &'a [Mask<'a>],
    programs: Vec<Program<'a>>,
    runs: Vec<Run<'a>>,
}

/// Masks that agree on the version of everything that they read. A mirror holds one version at a time, so
/// runs are built one after another.
struct Run<'a> {
    masks: Range<usize>,
    versions: HashMap<usize, &'a Words>,
    /// Columns to gather into shared memory: each with its words for one label, and which of those words this is.
    planes: Vec<(&'a Words, u16, u16)>,
}

/// Where a batch's masks are on the device.
pub(crate) struct MaskAddresses {
    jobs: Vec<params::Masks>,
    counts: u64,
    bits: u64,
    bits_stride: u64,
}

impl MaskAddresses {
    pub fn allowed(&self, mask: usize) -> u64 {
        self.bits + mask as u64 * self.bits_stride
    }

    pub fn allowed_count(&self, mask: usize) -> u64 {
        self.counts + (mask * COUNT_BYTES) as u64
    }
}

/// The column of a test that can read planes, and the words that a label has in it.
fn planar<'a>(step: &Step<'a>) -> Option<(&'a Words, u16)> {
    match step.op {
        Op::Range => Some((step.column?, 1)),
        Op::WideRange => Some((step.column?, 2)),
        _ => None,
    }
}

impl<'a> Run<'a> {
    fn choose_planes(&mut self, programs: &[Program<'a>]) {
        let mut uses = HashMap::new();
        for (column, stride) in programs[self.masks.clone()].iter().flat_map(|p| &p.steps).filter_map(planar)
        {
            uses.entry((column.lineage().key(), stride)).or_insert((0, column, stride)).0 += 1;
        }
        let mut uses: Vec<_> = uses.into_values().filter(|&(count, ..)| count >= PLANE_USES_MIN).collect();
        uses.sort_by_key(|&(count, ..)| std::cmp::Reverse(count));
        for (_, column, stride) in uses {
            if self.planes.len() + usize::from(stride) <= PLANES_MAX {
                self.planes.extend((0..stride).map(|offset| (column, stride, offset)));
            }
        }
    }

    fn plane_of(&self, step: &Step) -> Option<u16> {
        let (column, stride) = planar(step)?;
        self.planes
            .iter()
            .position(|plane| plane.0.same_version(column) && plane.1 == stride)
            .map(|at| at as u16)
    }
}

impl<'a> Masks<'a> {
    pub fn new(masks: &'a [Mask<'a>]) -> Result<Self> {
        let programs: Vec<_> =
            masks.iter().map(|mask| mask.filter.map(Program::compile).unwrap_or_default()).collect();
        let mut runs = Vec::<Run>::new();
        for (at, (mask, program)) in masks.iter().zip(&programs).enumerate() {
            require(program.depth * 32 * 4 <= STACK_BYTES_MAX, "a filter is too deep")?;
            let read = || program.steps.iter().filter_map(|step| step.column).chain([mask.live]);
            let agrees = |run: &Run| {
                read().all(|words| {
                    run.versions.get(&words.lineage().key()).is_none_or(|held| held.same_version(words))
                })
            };
            if !runs.last().is_some_and(agrees) {
                runs.push(Run { masks: at..at, versions: HashMap::new(), planes: Vec::new() });
            }
            let run = runs.last_mut().expect("just pushed");
            run.masks.end += 1;
            for words in read() {
                let held = *run.versions.entry(words.lineage().key()).or_insert(words);
                require(held.same_version(words), "a filter reads two versions of one column")?;
            }
        }
        runs.iter_mut().for_each(|run| run.choose_planes(&programs));
        Ok(Self { masks, programs, runs })
    }

    /// Every version of everything that the masks read.
    pub fn words(&self) -> impl Iterator<Item = &'a Words> {
        self.runs.iter().flat_map(|run| run.versions.values().copied())
    }

    pub fn pack(
        &self,
        arguments: &mut ArgumentBuffer,
        table: params::Table,
        executor: &Executor,
        bits: u64,
        bits_stride: u64,
    ) -> MaskAddresses {
        let counts = arguments.put_counters(COUNT_BYTES * self.masks.len());
        let mut addresses = MaskAddresses { jobs: Vec::new(), counts, bits, bits_stride };
        for run in &self.runs {
            let masks: Vec<_> = run
                .masks
                .clone()
                .map(|at| self.pack_mask(arguments, executor, run, at, &addresses))
                .collect();
            let plane = |&(words, stride, offset): &(&Words, _, _)| params::Plane {
                column: executor.address(words),
                length: words.capacity() as u32,
                stride,
                offset,
            };
            addresses.jobs.push(params::Masks {
                table,
                masks: arguments.put(&masks),
                planes: arguments.put(&run.planes.iter().map(plane).collect::<Vec<_>>()),
                count: masks.len() as u32,
                plane_count: run.planes.len() as u32,
                has_filters: masks.iter().any(|mask| mask.step_count > 0).into(),
                unused: 0,
            });
        }
        addresses
    }

    fn pack_mask(
        &self,
        arguments: &mut ArgumentBuffer,
        executor: &Executor,
        run: &Run,
        at: usize,
        addresses: &MaskAddresses,
    ) -> params::Mask {
        let pack_step = |step: &Step| {
            let (low, high) =
                step.list.map_or((step.low, step.high), |list| (arguments.put(list), list.len() as u64));
            params::Step {
                op: step.op as u16,
                plane: run.plane_of(step).unwrap_or(u16::MAX),
                length: step.column.map_or(step.counter_bits, |words| words.capacity() as u32),
                column: step.column.map_or(0, |words| executor.address(words)),
                low,
                high,
            }
        };
        let (mask, steps) =
            (&self.masks[at], self.programs[at].steps.iter().map(pack_step).collect::<Vec<_>>());
        params::Mask {
            live: executor.address(mask.live),
            steps: arguments.put(&steps),
            excluded: arguments.put(mask.exclude),
            allowed: addresses.allowed(at),
            allowed_count: addresses.allowed_count(at),
            live_words: mask.live.capacity() as u32,
            step_count: steps.len() as u32,
            excluded_count: mask.exclude.len() as u32,
            unused: 0,
        }
    }

    /// Brings the mirrors to the versions of each run in turn, and has `queue` launch what reads them. That gets the run's
    /// masks, their place on the device and the depth of their stacks.
    pub fn for_each_run(
        &self,
        executor: &mut Executor,
        addresses: &MaskAddresses,
        queue: impl Fn(&Executor, Range<usize>, &params::Masks, u32) -> Result<()>,
    ) -> Result<()> {
        self.runs.iter().zip(&addresses.jobs).try_for_each(|(run, job)| {
            run.versions.values().try_for_each(|words| executor.sync(words))?;
            let depth = self.programs[run.masks.clone()].iter().map(|program| program.depth).max();
            queue(executor, run.masks.clone(), job, depth.unwrap_or(0))
        })
    }

    /// Queues the kernels that fill the bitmaps. Those of multivectors get no counts.
    pub fn build(&self, executor: &mut Executor, addresses: &MaskAddresses, is_multi: bool) -> Result<()> {
        self.for_each_run(executor, addresses, |executor, masks, job, depth| {
            let warps = (STACK_BYTES_MAX / (depth.max(1) * 32 * 4)).min(if job.count > 4 { 8 } else { 4 });
            let (threads, rows, stack_bytes) =
                (32 * warps, job.table.tiles * TILE_ROWS, depth * 32 * warps * 4);
            let (build, blocks, shared_bytes) = if is_multi {
                (executor.kernels.build_sparse_masks, [rows.div_ceil(32 * threads), job.count], stack_bytes)
            } else {
                let blocks = [rows.div_ceil(SHEET_ROWS), job.count.div_ceil(warps * MASKS_PER_WARP)];
                (executor.kernels.build_masks, blocks, job.plane_count * PLANE_BYTES + stack_bytes)
            };
            let longest = self.masks[masks].iter().map(|mask| mask.exclude.len() as u32).max().unwrap_or(0);
            let excluding = Launch::new([longest.div_ceil(1024).min(64), job.count], 256);
            // SAFETY: the argument buffer holds these masks, their mirrors were reserved and are now in sync, each has
            // whole sheets of the workspace to write, and excluded rows beyond the table are ignored.
            unsafe {
                executor.stream.launch(build, Launch { blocks, threads, shared_bytes }, job)?;
                executor.stream.launch(executor.kernels.exclude_rows, excluding, job)
            }
        })
    }
}
