//! Centroids on a card, and what sealing asks of them. `kernels/cells/centroids.cuh` has the kernels.

use std::sync::Arc;

use bytemuck::{NoUninit, cast_slice};
use truenear_device::{
    CellAssignment, Centre, CentredCodes, CentroidCache, Centroids, Purpose, Result, Row, Rows, Span,
    code_bytes, wait_until,
};

use super::pack_table;
use super::segment::Segment;
use crate::Gpu;
use crate::driver::buffer::DeviceBuffer;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::job::slot::JobSlot;
use crate::kernels::params;

/// Room in the argument buffer for the addresses of segments. It grows if they need more.
const ADDRESS_BYTES: usize = 64 << 10;
const TASK_ROWS_MAX: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct CentroidSets {
    memories: CentroidCache<CentroidMemory>,
    /// For the tasks of sealing, while there is any set.
    slot: Option<JobSlot>,
}

struct CentroidMemory {
    _buffer: DeviceBuffer,
    parts: params::Centroids,
    /// The centre that the codes are relative to, once there are any.
    centre_version: Option<u64>,
}

impl CentroidMemory {
    fn upload(executor: &mut Executor, centroids: &Centroids) -> Result<Self> {
        let (count, width) = (centroids.count() as usize, code_bytes(&centroids.field));
        executor.mirrors.begin_job();
        let buffer = executor.allocate(count * (5 * width + 24), Purpose::Search)?;
        let mut padded = Vec::with_capacity(count * width);
        for centroid in centroids.rows() {
            padded.extend_from_slice(centroid);
            padded.resize(padded.len().next_multiple_of(width), 0.0);
        }
        executor.write(&buffer, cast_slice(&padded))?;
        let after = |bytes_each: usize| buffer.address() + (count * bytes_each) as u64;
        let parts = params::Centroids {
            values: after(0),
            codes: after(4 * width),
            terms: after(5 * width),
            squares: after(5 * width + 16),
            count: centroids.count(),
            unused: 0,
        };
        Ok(Self { _buffer: buffer, parts, centre_version: None })
    }
}

impl CentroidSets {
    pub fn trim(&mut self) {
        self.memories.trim();
        self.slot.take_if(|_| self.memories.is_empty());
    }

    /// Queues whatever it takes for the card to have the centroids, with their codes if a centre is given.
    pub fn load(
        &mut self,
        executor: &mut Executor,
        centroids: &Arc<Centroids>,
        centre: Option<&Centre>,
    ) -> Result<params::Centroids> {
        let held = self.memories.remove(centroids);
        let mut memory = held.map(Ok).unwrap_or_else(|| {
            self.memories.trim();
            CentroidMemory::upload(executor, centroids)
        })?;
        let parts = memory.parts;
        if let Some(centre) = centre.filter(|centre| memory.centre_version != Some(centre.version)) {
            let shape = (&centroids.field).into();
            let job = params::EncodeCentroids {
                shape,
                centre: executor.begin_with_centre(centre)?,
                centroids: parts,
            };
            // SAFETY: the buffer has room for every part, and the centre's mirror covers a whole code.
            unsafe {
                executor.stream.launch(executor.kernels.encode_centroids, Launch::warps(parts.count), &job)
            }?;
            memory.centre_version = Some(centre.version);
        }
        self.memories.insert(centroids, memory);
        Ok(parts)
    }

    fn task<'a>(&'a mut self, executor: &'a mut Executor) -> Result<Task<'a>> {
        let rows_max = TASK_ROWS_MAX.min(executor.staging_bytes() / 8);
        let new_slot = || JobSlot::new(&executor.heap, [0; 2], 4 * rows_max + ADDRESS_BYTES, 4 * rows_max);
        let slot = self.slot.take().map_or_else(|| executor.mirrors.evicting(new_slot), Ok)?;
        Ok(Task { executor, slot: self.slot.insert(slot), rows_max })
    }
}

/// Runs kernels that take a word for each of some rows, and give one back.
struct Task<'a> {
    executor: &'a Executor,
    slot: &'a mut JobSlot,
    rows_max: usize,
}

impl Task<'_> {
    /// Waits for the kernel, and returns its words for `rows` rows. `pack` is told where those go.
    ///
    /// # Safety
    /// As for a launch with this many warps. There must be at most `rows_max` rows.
    unsafe fn run<T: NoUninit>(
        &mut self,
        kernel: Function,
        (rows, warps): (usize, usize),
        pack: impl Fn(&mut ArgumentBuffer, u64) -> T,
    ) -> Result<&[u32]> {
        let (Executor { heap, stream, .. }, output) = (self.executor, self.slot.output.address());
        let job = self.slot.arguments.send(heap, stream, |arguments| pack(arguments, output))?;
        // SAFETY: the caller's.
        unsafe { stream.launch(kernel, Launch::warps(warps as u32), &job) }?;
        let done = self.slot.finish(stream, false)?;
        wait_until(heap.context.id, || Ok(done.poll()?.is_some()))?;
        Ok(cast_slice(self.slot.output.part(0..4 * rows)))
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
        let centroids = self.centroids.load(&mut self.executor, centroids, Some(centre))?;
        let (mut task, mut found) =
            (self.centroids.task(&mut self.executor)?, Vec::with_capacity(wanted.len()));
        for part in wanted.chunks(task.rows_max) {
            let pack = |arguments: &mut ArgumentBuffer, cells| params::AssignRows {
                table: pack_table(arguments, rows),
                centroids,
                rows: arguments.put(part),
                cells,
                count: part.len() as u32,
                unused: 0,
            };
            let kernel = task.executor.kernels.assign_rows;
            // SAFETY: the view holds these rows, and the centroids have their codes.
            found.extend(unsafe { task.run(kernel, (part.len(), part.len().div_ceil(32)), pack) }?);
        }
        Ok(found)
    }
}

impl CentredCodes<Self> for Gpu {
    fn encode_centred(
        &mut self,
        segment: &mut Segment,
        centroids: &Arc<Centroids>,
        spans: &[Span],
    ) -> Result<Vec<f32>> {
        let centroids = self.centroids.load(&mut self.executor, centroids, None)?;
        let cells: Vec<_> = spans.iter().flat_map(|span| (span.first..span.end).map(|_| span.cell)).collect();
        let (mut task, mut distances) = (self.centroids.task(&mut self.executor)?, Vec::<f32>::new());
        for part in cells.chunks(task.rows_max) {
            let first = distances.len() as u32;
            let pack = |arguments: &mut ArgumentBuffer, distances| params::EncodeCentred {
                shape: (&segment.field).into(),
                segment: segment.describe(first + part.len() as u32),
                centroids: centroids.values,
                cells: arguments.put(part),
                distances,
                first,
                unused: 0,
            };
            let kernel = task.executor.kernels.encode_centred;
            // SAFETY: the spans cover rows that have arrived in the segment, and name cells of these centroids.
            distances.extend(cast_slice(unsafe { task.run(kernel, (part.len(), part.len()), pack) }?));
        }
        let radius = |span: &Span| {
            distances[span.first as usize..span.end as usize].iter().copied().fold(0.0, f32::max)
        };
        Ok(spans.iter().map(radius).collect())
    }
}
