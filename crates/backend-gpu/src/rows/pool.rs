//! Pooled lookups, which sum bags of stored rows.

use std::ops::Range;

use truenear_device::{Bags, Result, Rows};

use super::pack_table;
use crate::Gpu;
use crate::driver::Launch;
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::job::slot::{Completion, JobSlot};
use crate::kernels::params;

pub(crate) fn queue_pool(
    executor: &mut Executor,
    slot: &mut JobSlot,
    rows: &Rows<Gpu>,
    bags: &Bags,
    part: Range<usize>,
) -> Result<Completion> {
    (slot.output_split, slot.output_end) = (0, part.len() * 4 * rows.field.dimension as usize);
    executor.begin_job(slot.output_end)?;
    let Executor { heap, stream, workspace, .. } = &*executor;
    let job = slot.arguments.send(heap, stream, |arguments| {
        let table = pack_table(arguments, rows);
        pack_pool(arguments, table, bags, part.clone(), workspace.address())
    })?;
    stream.record(&slot.events.start)?;
    run_pool(executor, &job)?;
    stream.record(&slot.events.stop)?;
    slot.output.receive(workspace, slot.output_end, stream)?;
    slot.finish(stream, true)
}

pub(crate) fn run_pool(executor: &Executor, job: &params::Pool) -> Result<()> {
    let mut launch = Launch::warps(job.bags);
    launch.blocks[1] = job.table.shape.dimension.div_ceil(128);
    // SAFETY: the view checked that it holds every row of these bags, and `out` has a row for each bag.
    unsafe { executor.stream.launch(executor.kernels.pool, launch, job) }
}

pub(crate) fn pack_pool(
    arguments: &mut ArgumentBuffer,
    table: params::Table,
    bags: &Bags,
    part: Range<usize>,
    out: u64,
) -> params::Pool {
    let members = bags.span(part.clone());
    params::Pool {
        table,
        ends: arguments.put(&bags.ends[part.clone()]),
        rows: arguments.put(&bags.rows[members.clone()]),
        weights: bags.weights.as_ref().map_or(0, |weights| arguments.put(&weights[members.clone()])),
        divisors: bags.divisors.as_ref().map_or(0, |divisors| arguments.put(&divisors[part.clone()])),
        out,
        bags: part.len() as u32,
        first_member: members.start as u32,
    }
}
