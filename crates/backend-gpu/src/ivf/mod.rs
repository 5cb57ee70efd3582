//! An IVF index on a card: its memory, and the kernels that fill it.

mod plan;
mod search;

use std::sync::Arc;

use bytemuck::{NoUninit, cast_slice};
use truenear_core::DenseField;
use truenear_device::{
    Centre, IvfLists, ListAssignment, ListEntry, ListMemories, ListStorage, Purpose, Result, Row, Rows,
    TILE_ROWS, code_bytes, scan_bytes, wait_until,
};

pub(super) use self::plan::ProbePlan;
pub(super) use self::search::PackedProbes;
use super::buffer::DeviceBuffer;
use super::driver::{Function, Launch};
use super::job_slot::JobSlot;
use super::kernels::Kernels;
use super::parcel::Parcel;
use super::search::pack_table;
use super::{Gpu, params};

/// Room in an index task's parcel for the addresses of segments and parts. More than that only makes it grow.
const ADDRESS_BYTES: usize = 64 << 10;

pub(super) struct Ivf {
    kernels: IvfKernels,
    cabinets: ListMemories<Memory>,
    /// For index tasks, while there is any index.
    slot: Option<JobSlot>,
}

#[derive(Clone, Copy)]
struct IvfKernels {
    encode_centroids: Function,
    assign_rows: Function,
    file_rows: Function,
    rank_lists: Function,
    pick_lists: Function,
    plan_lists: Function,
    scan_lists: Function,
    cut_lists: Function,
    report_probing: Function,
}

struct Memory {
    /// Their values, then their codes, then their terms.
    centroids: DeviceBuffer,
    parts: Vec<DeviceBuffer>,
}

impl Ivf {
    pub fn new(kernels: &Kernels) -> Result<Self> {
        let kernels = IvfKernels {
            encode_centroids: kernels.find(c"encode_centroids")?,
            assign_rows: kernels.find(c"assign_rows")?,
            file_rows: kernels.find(c"file_rows")?,
            rank_lists: kernels.find(c"rank_lists")?,
            pick_lists: kernels.find(c"pick_lists")?,
            plan_lists: kernels.find(c"plan_lists")?,
            scan_lists: kernels.find(c"scan_lists")?,
            cut_lists: kernels.find(c"cut_lists")?,
            report_probing: kernels.find(c"report_probing")?,
        };
        Ok(Self { kernels, cabinets: ListMemories::default(), slot: None })
    }

    pub fn trim(&mut self) {
        self.cabinets.trim();
        self.slot.take_if(|_| self.cabinets.is_empty());
    }
}

impl Memory {
    fn pack(
        &self,
        parcel: &mut Parcel,
        cabinet: &ListStorage,
        field: &DenseField,
    ) -> (params::Centroids, params::Cabinet) {
        let (values, count) = (self.centroids.address(), cabinet.centroids.count());
        let bytes = u64::from(count) * code_bytes(field) as u64;
        let parts = parcel.put(&self.parts.iter().map(DeviceBuffer::address).collect::<Vec<_>>());
        (
            params::Centroids {
                values,
                codes: values + 4 * bytes,
                terms: values + 5 * bytes,
                count,
                unused: 0,
            },
            params::Cabinet { parts, shift: cabinet.shift, unused: 0 },
        )
    }
}

/// What every kernel of an index task works on.
struct Site<'a> {
    rows: &'a Rows<'a, Gpu>,
    centre: &'a Centre,
    cabinet: &'a Arc<ListStorage>,
}

impl ListAssignment<Self> for Gpu {
    fn assign(
        &mut self,
        rows: &Rows<Self>,
        centre: &Centre,
        cabinet: &Arc<ListStorage>,
        wanted: &[Row],
    ) -> Result<Vec<u32>> {
        let (site, mut lists) = (Site { rows, centre, cabinet }, Vec::new());
        self.run_task(&site, |gpu, slot| {
            for rows in wanted.chunks(gpu.task_bytes() / 4) {
                let launch = Launch::warps(rows.len().div_ceil(32) as u32);
                gpu.run_filing(slot, &site, (gpu.ivf.kernels.assign_rows, launch), rows)?;
                lists.extend(cast_slice::<_, u32>(slot.output.part(0..size_of_val(rows))));
            }
            Ok(())
        })?;
        Ok(lists)
    }
}

impl IvfLists<Self> for Gpu {
    fn store_entries(
        &mut self,
        rows: &Rows<Self>,
        centre: &Centre,
        cabinet: &Arc<ListStorage>,
        tiles: u32,
        entries: &[ListEntry],
    ) -> Result<()> {
        let site = Site { rows, centre, cabinet };
        self.run_task(&site, |gpu, slot| {
            let part_bytes = (TILE_ROWS as usize * scan_bytes(&rows.field)) << cabinet.shift;
            while (gpu.ivf.cabinets.get(cabinet)?.parts.len() as u32) << cabinet.shift < tiles {
                let part = gpu.list_memory(part_bytes)?;
                gpu.ivf.cabinets.get_mut(cabinet)?.parts.push(part);
            }
            entries.chunks(gpu.task_bytes() / size_of::<ListEntry>()).try_for_each(|entries| {
                let launch = Launch::warps(entries.len() as u32);
                gpu.run_filing(slot, &site, (gpu.ivf.kernels.file_rows, launch), entries)
            })
        })
    }
}

impl Gpu {
    /// Runs `task` once the centre and the centroids are on the card.
    fn run_task(
        &mut self,
        site: &Site,
        task: impl FnOnce(&mut Self, &mut JobSlot) -> Result<()>,
    ) -> Result<()> {
        self.ivf.cabinets.trim();
        self.mirrors.begin_job();
        self.mirrors.reserve(&self.heap, &site.centre.components)?;
        self.mirrors.sync(&site.centre.components, &self.ring, &self.compute)?;
        let bytes = self.task_bytes();
        let open = || JobSlot::new(&self.heap, [0; 2], bytes + ADDRESS_BYTES, bytes);
        let mut slot = self.ivf.slot.take().map_or_else(|| self.mirrors.evicting(open), Ok)?;
        let opened = if self.ivf.cabinets.has(site.cabinet) {
            Ok(())
        } else {
            self.open_cabinet(&mut slot, site).inspect_err(|_| self.ivf.cabinets.remove(site.cabinet))
        };
        let done = opened.and_then(|()| task(self, &mut slot));
        self.ivf.slot = Some(slot);
        done
    }

    /// The most input that one kernel of an index task takes.
    fn task_bytes(&self) -> usize {
        (self.inlet_bytes() / 2).min(1 << 20)
    }

    fn list_memory(&mut self, bytes: usize) -> Result<DeviceBuffer> {
        self.heap.ledger.check_growth(bytes as u64, Purpose::Growth)?;
        self.sketches.make_way(&self.heap, bytes as u64);
        self.mirrors.evicting(|| self.heap.device(bytes, Purpose::Growth))
    }

    fn open_cabinet(&mut self, slot: &mut JobSlot, site: &Site) -> Result<()> {
        let (centroids, width) = (&site.cabinet.centroids, code_bytes(&site.rows.field));
        let buffer = self.list_memory(centroids.count() as usize * (5 * width + 16))?;
        let mut padded = Vec::with_capacity(centroids.count() as usize * width);
        for centroid in centroids.rows() {
            padded.extend_from_slice(centroid);
            padded.resize(padded.len().next_multiple_of(width), 0.0);
        }
        self.ring.write(&buffer, 0, cast_slice(&padded), &self.compute)?;
        self.ivf.cabinets.insert(site.cabinet, Memory { centroids: buffer, parts: Vec::new() });
        let encode = (self.ivf.kernels.encode_centroids, Launch::warps(centroids.count()));
        self.run_filing::<u32>(slot, site, encode, &[])
    }

    /// Runs one of the kernels of `kernels/filing.cuh`, and waits for it.
    fn run_filing<T: NoUninit>(
        &self,
        slot: &mut JobSlot,
        site: &Site,
        (kernel, launch): (Function, Launch),
        input: &[T],
    ) -> Result<()> {
        let (memory, lists) = (self.ivf.cabinets.get(site.cabinet)?, slot.output.address());
        let job = slot.parcel.send(&self.heap, &self.compute, |parcel| {
            let (centroids, cabinet) = memory.pack(parcel, site.cabinet, &site.rows.field);
            params::Filing {
                table: pack_table(parcel, site.rows),
                centre: self.centre(site.centre),
                centroids,
                cabinet,
                input: parcel.put(input),
                lists,
                count: input.len() as u32,
                unused: 0,
            }
        })?;
        // SAFETY: the input names rows that the view holds, and lists and slots that the cabinet has memory for. The
        // job slot's output has room for a number for each, and the centre's mirror is in sync.
        unsafe { self.compute.launch(kernel, launch, &job) }?;
        let done = slot.deliver(&self.compute, false)?;
        wait_until(self.info.id, || Ok(done.poll()?.is_some()))
    }
}
