//! The lists of IVF indexes on a card: their memory, and the kernels of `kernels/ivf/build.cuh`, which fill them.

use std::sync::Arc;

use bytemuck::{NoUninit, cast_slice};
use truenear_core::DenseField;
use truenear_device::{
    Centre, IvfLists, ListAssignment, ListEntry, ListMemories, ListStorage, Purpose, Result, Row, Rows,
    TILE_ROWS, code_bytes, scan_bytes, wait_until,
};

use super::sketches::Sketches;
use super::{allocate_rows, pack_table};
use crate::Gpu;
use crate::driver::buffer::DeviceBuffer;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::job::slot::JobSlot;
use crate::kernels::params;

/// Room in an index task's argument buffer for the addresses of segments and parts. It grows if they need more.
const ADDRESS_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Indexes {
    pub memories: ListMemories<IndexMemory>,
    /// For index tasks, while there is any index.
    slot: Option<JobSlot>,
}

pub(crate) struct IndexMemory {
    /// Their values, then their codes, then their terms.
    centroids: DeviceBuffer,
    parts: Vec<DeviceBuffer>,
}

impl Indexes {
    pub fn trim(&mut self) {
        self.memories.trim();
        self.slot.take_if(|_| self.memories.is_empty());
    }
}

impl IndexMemory {
    pub fn pack(
        &self,
        arguments: &mut ArgumentBuffer,
        storage: &ListStorage,
        field: &DenseField,
    ) -> (params::Centroids, params::ListStorage) {
        let (values, count) = (self.centroids.address(), storage.centroids.count());
        let bytes = u64::from(count) * code_bytes(field) as u64;
        let parts = arguments.put(&self.parts.iter().map(DeviceBuffer::address).collect::<Vec<_>>());
        (
            params::Centroids {
                values,
                codes: values + 4 * bytes,
                terms: values + 5 * bytes,
                count,
                unused: 0,
            },
            params::ListStorage { parts, shift: storage.shift, unused: 0 },
        )
    }
}

impl ListAssignment<Self> for Gpu {
    fn assign(
        &mut self,
        rows: &Rows<Self>,
        centre: &Centre,
        storage: &Arc<ListStorage>,
        wanted: &[Row],
    ) -> Result<Vec<u32>> {
        let (mut task, mut lists) = (IndexTask::start(self, rows, centre, storage)?, Vec::new());
        for rows in wanted.chunks(task.input_bytes / size_of::<Row>()) {
            task.run(task.executor.kernels.assign_rows, rows.len().div_ceil(32), rows)?;
            lists.extend(cast_slice::<_, u32>(task.slot.output.part(0..size_of_val(rows))));
        }
        Ok(lists)
    }
}

impl IvfLists<Self> for Gpu {
    fn store_entries(
        &mut self,
        rows: &Rows<Self>,
        centre: &Centre,
        storage: &Arc<ListStorage>,
        tiles: u32,
        entries: &[ListEntry],
    ) -> Result<()> {
        let mut task = IndexTask::start(self, rows, centre, storage)?;
        let part_bytes = (TILE_ROWS as usize * scan_bytes(&rows.field)) << storage.shift;
        let parts = &mut task.memories.get_mut(storage)?.parts;
        while (parts.len() as u32) << storage.shift < tiles {
            parts.push(allocate_rows(task.executor, task.sketches, part_bytes, Purpose::Growth)?);
        }
        let mut pieces = entries.chunks(task.input_bytes / size_of::<ListEntry>());
        pieces.try_for_each(|entries| task.run(task.executor.kernels.store_entries, entries.len(), entries))
    }
}

/// Work on one index, whose centre and centroids are on the card.
struct IndexTask<'a> {
    executor: &'a mut Executor,
    sketches: &'a mut Sketches,
    memories: &'a mut ListMemories<IndexMemory>,
    slot: &'a mut JobSlot,
    rows: &'a Rows<'a, Gpu>,
    centre: params::Centre,
    storage: &'a Arc<ListStorage>,
    /// The most input that one kernel takes.
    input_bytes: usize,
}

impl<'a> IndexTask<'a> {
    fn start(
        gpu: &'a mut Gpu,
        rows: &'a Rows<'a, Gpu>,
        centre: &Centre,
        storage: &'a Arc<ListStorage>,
    ) -> Result<Self> {
        let Gpu { executor, sketches, indexes: Indexes { memories, slot }, .. } = gpu;
        memories.trim();
        let (centre, input_bytes) =
            (executor.begin_with_centre(centre)?, (executor.staging_bytes() / 2).min(1 << 20));
        let new_slot = || JobSlot::new(&executor.heap, [0; 2], input_bytes + ADDRESS_BYTES, input_bytes);
        let own = slot.take().map_or_else(|| executor.mirrors.evicting(new_slot), Ok)?;
        let mut task =
            Self { executor, sketches, memories, slot: slot.insert(own), rows, centre, storage, input_bytes };
        if !task.memories.has(storage) {
            task.upload_centroids().inspect_err(|_| task.memories.remove(storage))?;
        }
        Ok(task)
    }

    fn upload_centroids(&mut self) -> Result<()> {
        let (centroids, width) = (&self.storage.centroids, code_bytes(&self.rows.field));
        let count = centroids.count() as usize;
        let buffer = allocate_rows(self.executor, self.sketches, count * (5 * width + 16), Purpose::Growth)?;
        let mut padded = Vec::with_capacity(count * width);
        for centroid in centroids.rows() {
            padded.extend_from_slice(centroid);
            padded.resize(padded.len().next_multiple_of(width), 0.0);
        }
        self.executor.write(&buffer, cast_slice(&padded))?;
        self.memories.insert(self.storage, IndexMemory { centroids: buffer, parts: Vec::new() });
        self.run::<u32>(self.executor.kernels.encode_centroids, count, &[])
    }

    /// Runs a kernel with this many warps, and waits for it.
    fn run<T: NoUninit>(&mut self, kernel: Function, warps: usize, input: &[T]) -> Result<()> {
        let (Executor { heap, stream, .. }, lists) = (&*self.executor, self.slot.output.address());
        let (memory, count) = (self.memories.get(self.storage)?, input.len() as u32);
        let job = self.slot.arguments.send(heap, stream, |arguments| {
            let (centroids, storage) = memory.pack(arguments, self.storage, &self.rows.field);
            let (table, input) = (pack_table(arguments, self.rows), arguments.put(input));
            params::ListJob { table, centre: self.centre, centroids, storage, input, lists, count, unused: 0 }
        })?;
        // SAFETY: the input names rows that the view holds, and lists and slots that the index has memory for. The
        // job slot's output has room for a number for each, and the centre's mirror is in sync.
        unsafe { stream.launch(kernel, Launch::warps(warps as u32), &job) }?;
        let done = self.slot.finish(stream, false)?;
        wait_until(heap.context.id, || Ok(done.poll()?.is_some()))
    }
}
