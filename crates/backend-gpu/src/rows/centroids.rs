//! Centroids on a card, and the kernel that finds the nearest one for each row.

use std::sync::Arc;

use bytemuck::cast_slice;
use truenear_device::{
    CellAssignment, Centre, CentroidCache, Centroids, Purpose, Result, Row, Rows, code_bytes, wait_until,
};

use super::{allocate_rows, pack_table};
use crate::Gpu;
use crate::driver::buffer::DeviceBuffer;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::slot::JobSlot;
use crate::kernels::params;

/// Room in the argument buffer for the addresses of segments. It grows if they need more.
const ADDRESS_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct CentroidSets {
    memories: CentroidCache<CentroidMemory>,
    /// For assignments, while there is any set.
    slot: Option<JobSlot>,
}

struct CentroidMemory {
    /// Their values, then their codes, then their terms.
    buffer: DeviceBuffer,
    /// The centre that the codes are relative to, once there are any.
    centre_version: Option<u64>,
}

impl CentroidSets {
    pub fn trim(&mut self) {
        self.memories.trim();
        self.slot.take_if(|_| self.memories.is_empty());
    }
}

impl CentroidMemory {
    fn upload(gpu: &mut Gpu, centroids: &Centroids) -> Result<Self> {
        let (count, width) = (centroids.count() as usize, code_bytes(&centroids.field));
        let bytes = count * (5 * width + 16);
        let buffer = allocate_rows(&mut gpu.executor, &mut gpu.sketches, bytes, Purpose::Search)?;
        let mut padded = Vec::with_capacity(count * width);
        for centroid in centroids.rows() {
            padded.extend_from_slice(centroid);
            padded.resize(padded.len().next_multiple_of(width), 0.0);
        }
        gpu.executor.write(&buffer, cast_slice(&padded))?;
        Ok(Self { buffer, centre_version: None })
    }

    fn describe(&self, centroids: &Centroids) -> params::Centroids {
        let (values, count) = (self.buffer.address(), centroids.count());
        let bytes = u64::from(count) * code_bytes(&centroids.field) as u64;
        params::Centroids { values, codes: values + 4 * bytes, terms: values + 5 * bytes, count, unused: 0 }
    }
}

impl CellAssignment<Self> for Gpu {
    fn assign(
        &mut self,
        rows: &Rows<Self>,
        centre: &Centre,
        centroids: &Arc<Centroids>,
        wanted: &[Row],
    ) -> Result<Vec<u32>> {
        self.centroids.memories.trim();
        let held = self.centroids.memories.remove(centroids);
        let mut memory = held.map_or_else(|| CentroidMemory::upload(self, centroids), Ok)?;
        let Self { executor, centroids: CentroidSets { memories, slot }, .. } = self;
        let (mirrored, input_bytes) =
            (executor.begin_with_centre(centre)?, (executor.staging_bytes() / 2).min(1 << 20));
        let new_slot = || JobSlot::new(&executor.heap, [0; 2], input_bytes + ADDRESS_BYTES, input_bytes);
        let own = slot.take().map_or_else(|| executor.mirrors.evicting(new_slot), Ok)?;
        let (slot, described) = (slot.insert(own), memory.describe(centroids));
        let job = Job { executor, rows, centre: mirrored, centroids: described };
        if memory.centre_version.replace(centre.version) != Some(centre.version) {
            job.run(slot, executor.kernels.encode_centroids, centroids.count() as usize, &[])?;
        }
        memories.insert(centroids, memory);
        let mut cells = Vec::with_capacity(wanted.len());
        for rows in wanted.chunks(input_bytes / size_of::<Row>()) {
            job.run(slot, executor.kernels.assign_rows, rows.len().div_ceil(32), rows)?;
            cells.extend(cast_slice::<_, u32>(slot.output.part(0..size_of_val(rows))));
        }
        Ok(cells)
    }
}

/// Work on a table whose centre and centroids are on the card.
struct Job<'a> {
    executor: &'a Executor,
    rows: &'a Rows<'a, Gpu>,
    centre: params::Centre,
    centroids: params::Centroids,
}

impl Job<'_> {
    /// Runs a kernel with this many warps, and waits for it.
    fn run(&self, slot: &mut JobSlot, kernel: Function, warps: usize, input: &[Row]) -> Result<()> {
        let (Executor { heap, stream, .. }, lists) = (self.executor, slot.output.address());
        let job = slot.arguments.send(heap, stream, |arguments| params::ListJob {
            table: pack_table(arguments, self.rows),
            centre: self.centre,
            centroids: self.centroids,
            input: arguments.put(input),
            lists,
            count: input.len() as u32,
            ..Default::default()
        })?;
        // SAFETY: the input names rows that the view holds, the job slot's output has room for a number for each, and
        // the centre's mirror is in sync.
        unsafe { stream.launch(kernel, Launch::warps(warps as u32), &job) }?;
        let done = slot.finish(stream, false)?;
        wait_until(heap.context.id, || Ok(done.poll()?.is_some()))
    }
}
