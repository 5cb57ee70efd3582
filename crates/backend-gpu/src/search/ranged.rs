//! Queues a batch in which each query brings its own table and ranges. `kernels/search/ranged.cuh` has its kernels.

use std::iter::zip;
use std::ops::Range;

use truenear_device::{
    Hit, Input, Mask, Outcome, POOLED_BYTES_MAX, RangedLimits, RangedPart, RangedSearch, RangedSize, Result,
    TILE_ROWS, code_bytes,
};

use super::hits_start;
use super::masks::{MaskAddresses, Masks, STACK_BYTES_MAX};
use super::steps::RUN_KEYS;
use crate::Gpu;
use crate::driver::Launch;
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::job::slot::{Completion, JobSlot};
use crate::kernels::params;
use crate::rows::pack_table;
use crate::rows::pool::{pack_pool, run_pool};

/// One block selects among all of a query's rows, and beyond this many a scan with a threshold is quicker.
const ROWS_MAX: u32 = 1 << 17;
/// The codes that one batch reads. A fast card takes a millisecond or two, and a slow one under a second to rescore every row.
const CODE_BYTES_MAX: usize = 4 << 30;
/// Every array in the workspace starts at a multiple of this.
const ALIGNMENT: usize = 128;
/// Bounds a query's scratch space, but for the arrays that grow with its dimension or its rows.
const QUERY_SCRATCH_BYTES: usize = 10 * ALIGNMENT;

/// Its values in float64, its code, its pooled vector, and two keys for each row.
fn scratch_bytes(size: &RangedSize) -> usize {
    size.queries * QUERY_SCRATCH_BYTES + (8 + 1 + 4) * size.query_bytes + 2 * 8 * size.rows
}

impl RangedSearch<Gpu> for Gpu {
    fn ranged_limits(&self) -> RangedLimits {
        RangedLimits { rows_max: ROWS_MAX, k_max: RUN_KEYS }
    }

    fn fits_ranged(&self, size: &RangedSize) -> bool {
        let executor = &self.executor;
        4 * size.query_bytes <= executor.staging_bytes()
            && size.list_bytes <= executor.staging_bytes() / 4
            && hits_start(size.queries) + size.hits * size_of::<Hit>() <= POOLED_BYTES_MAX
            && scratch_bytes(size) <= executor.workspace_bytes
            && size.code_bytes <= CODE_BYTES_MAX
    }

    fn search_ranged(
        &mut self,
        slot: &mut JobSlot,
        parts: &[RangedPart<Gpu>],
        size: &RangedSize,
    ) -> Result<Completion> {
        // A failed job's slot is used again at once, so nothing queued may still be reading it.
        self.queue_ranged(slot, parts, size).inspect_err(|_| self.executor.heap.context.drain())
    }
}

impl Gpu {
    fn queue_ranged(
        &mut self,
        slot: &mut JobSlot,
        parts: &[RangedPart<Gpu>],
        size: &RangedSize,
    ) -> Result<Completion> {
        let executor = &mut self.executor;
        let pieces: Vec<&[u8]> = parts.iter().flat_map(|part| &part.batch.vectors).copied().collect();
        // The dimensions differ, so only the address of the vectors counts.
        let vectors = slot.stage_queries(0, &pieces, &self.query_copies, &executor.stream)?.address;
        let all_masks: Vec<Mask> = parts.iter().flat_map(|part| &part.batch.masks).copied().collect();
        let masks = Masks::new(&all_masks)?;

        // Take all the memory first, so that no address changes once it is packed.
        executor.begin_job(scratch_bytes(size))?;
        let centres = || parts.iter().map(|part| &part.batch.centre.components);
        masks.words().chain(centres()).try_for_each(|words| executor.reserve(words))?;
        slot.output_split = size.queries * size_of::<Outcome>();
        slot.output_end = hits_start(size.queries) + size.hits * size_of::<Hit>();
        executor.heap.fit_pinned(&mut slot.output, slot.output_end)?;
        slot.table = None;

        executor.stream.record(&slot.events.start)?;
        let layout = Layout { parts, size, vectors, output: slot.output.address() };
        let packed = loop {
            let packed = slot
                .arguments
                .send(&executor.heap, &executor.stream, |arguments| layout.pack(executor, arguments, &masks));
            if !executor.mirrors.evicts_for(&packed) {
                break packed?;
            }
        };
        centres().try_for_each(|words| executor.sync(words))?;
        packed.launch(executor, &masks)?;
        executor.stream.record(&slot.events.stop)?;
        Ok(Completion { events: slot.events.clone(), is_timed: true, has_finish_event: false })
    }
}

/// Where a batch's input and output are.
struct Layout<'a> {
    parts: &'a [RangedPart<'a, Gpu>],
    size: &'a RangedSize,
    vectors: u64,
    output: u64,
}

struct Packed {
    job: params::Ranged,
    lists: Vec<params::RangeList>,
    pools: Vec<params::Pool>,
    masks: MaskAddresses,
}

impl Layout<'_> {
    fn pack(&self, executor: &Executor, arguments: &mut ArgumentBuffer, masks: &Masks) -> Packed {
        let mut scratch = executor.workspace.address();
        let mut take = |bytes: usize| {
            scratch += bytes.next_multiple_of(ALIGNMENT) as u64;
            scratch - bytes.next_multiple_of(ALIGNMENT) as u64
        };
        let count = self.size.queries;
        let (mut searches, mut lists) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (mut specs, mut pools) = (Vec::with_capacity(count), Vec::new());
        let (mut vectors, mut first_mask, mut first_hit) = (self.vectors, 0, 0);
        // `prepare` reads these two. With more allowed rows than `direct_max`, no query lists its own.
        let (signals, allowed_count) = (take(ALIGNMENT), arguments.put(&[u32::MAX]));
        for RangedPart { rows, batch, ranges } in self.parts {
            let (table, centre) = (pack_table(arguments, rows), executor.centre(batch.centre));
            let (width, stride) = (code_bytes(&rows.field), 4 * rows.field.dimension as usize);
            let bags = batch.bags.ends.len();
            let pooled = take(bags * stride);
            if bags > 0 {
                pools.push(pack_pool(arguments, table, &batch.bags, 0..bags, pooled));
            }
            for (query, ranges) in zip(&batch.queries, ranges) {
                let vector = match query.input {
                    Input::Vector(index) => vectors + (index * stride) as u64,
                    Input::Bag(index) => pooled + (index * stride) as u64,
                };
                let (k, floor) = (query.k, query.floor);
                specs.push(params::QuerySpec {
                    vector,
                    allowed_count,
                    k,
                    floor,
                    first_hit,
                    ..Default::default()
                });
                first_hit += k;
                let key_bytes = 8 * ranges.iter().map(Range::len).sum::<usize>();
                searches.push(params::Search {
                    table,
                    centre,
                    signals,
                    outcomes: self.output + (searches.len() * size_of::<Outcome>()) as u64,
                    hits: self.output + hits_start(count) as u64,
                    values: take(8 * width),
                    codes: take(width),
                    prepared: take(params::PREPARED_BYTES),
                    states: take(params::STATE_BYTES),
                    survivors: take(key_bytes),
                    scored: take(key_bytes),
                    queries: 1,
                    query_tile: 1,
                    ..Default::default()
                });
                let mask = first_mask + query.mask.expect("a ranged query has a mask");
                lists.push(pack_ranges(arguments, ranges, mask));
            }
            vectors += batch.vectors.iter().map(|piece| piece.len() as u64).sum::<u64>();
            first_mask += batch.masks.len();
        }
        assert!(
            scratch - executor.workspace.address() <= executor.workspace.len() as u64,
            "the scratch space fits"
        );
        let spec_addresses = (arguments.put(&specs)..).step_by(size_of::<params::QuerySpec>());
        zip(&mut searches, spec_addresses).for_each(|(search, address)| search.specs = address);
        let (searches, listed) = (arguments.put(&searches), arguments.put(&lists));
        Packed {
            job: params::Ranged { searches, lists: listed, ..Default::default() },
            lists,
            pools,
            masks: masks.pack(arguments, params::Table::default(), executor, 0, 0),
        }
    }
}

fn pack_ranges(arguments: &mut ArgumentBuffer, ranges: &[Range<u32>], mask: usize) -> params::RangeList {
    let mut turns = 0;
    let pack = |&Range { start: first, end }: &Range<u32>| {
        let first_turn = turns;
        turns += end.div_ceil(32) - first / 32;
        params::RowRange { first, end, first_turn }
    };
    let address = arguments.put(&ranges.iter().map(pack).collect::<Vec<_>>());
    params::RangeList { ranges: address, count: ranges.len() as u32, turns, mask: mask as u32, unused: 0 }
}

impl Packed {
    fn launch(&self, executor: &mut Executor, masks: &Masks) -> Result<()> {
        let (queries, multiprocessors) = (self.lists.len() as u32, executor.multiprocessors);
        self.pools.iter().try_for_each(|pool| run_pool(executor, pool))?;
        let run = |executor: &Executor, kernel, launch, job: &params::Ranged| {
            // SAFETY: `pack` gave each query scratch space for all its rows and room for its hits, its ranges lie in its
            // table's segments, and the mirrors that it reads are in sync. Each grid is the one that its kernel describes.
            unsafe { executor.stream.launch(kernel, launch, job) }
        };
        run(executor, executor.kernels.prepare_ranged, Launch::new([queries, 1], 256), &self.job)?;
        masks.for_each_run(executor, &self.masks, |executor, own, packed, depth| {
            let is_own = |list: &params::RangeList| own.contains(&(list.mask as usize));
            let first = self.lists.iter().position(is_own).unwrap_or(0);
            let lists = &self.lists[first..=self.lists.iter().rposition(is_own).unwrap_or(0)];
            let warps = (STACK_BYTES_MAX / (depth.max(1) * 32 * 4)).min(TILE_ROWS / 32);
            // A few queries get a warp for every 32 rows. Among many, a long one takes several turns with each.
            let blocks = lists.iter().map(|list| list.turns.div_ceil(warps)).max().unwrap_or(0);
            let blocks = blocks.min((64 * multiprocessors / lists.len() as u32).max(32));
            let launch = Launch {
                blocks: [blocks, lists.len() as u32],
                threads: 32 * warps,
                shared_bytes: depth * 32 * warps * 4,
            };
            let job = params::Ranged {
                masks: packed.masks,
                first_mask: own.start as u32,
                mask_count: packed.count,
                first_query: first as u32,
                ..self.job
            };
            run(executor, executor.kernels.scan_ranges, launch, &job)
        })?;
        let threads = if queries <= multiprocessors { 512 } else { 256 };
        run(executor, executor.kernels.finish_ranged, Launch::new([queries, 1], threads), &self.job)
    }
}
