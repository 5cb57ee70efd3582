//! An IVF index on a card: its memory, and the kernels that fill it.

mod plan;
mod search;

use std::sync::Arc;

use bytemuck::{NoUninit, cast_slice};
use truenear_core::DenseField;

pub(super) use self::plan::ProbePlan;
pub(super) use self::search::PackedProbes;
use super::buffer::DeviceBuffer;
use super::driver::{Function, Launch};
use super::kernels::Kernels;
use super::lane::Lane;
use super::parcel::Parcel;
use super::search::pack_table;
use super::{Gpu, params};
use crate::backend::{Rows, TILE_ROWS, code_bytes, sieve_bytes};
use crate::error::Result;
use crate::ivf::{Cabinet, Cabinets, Chore, Task};
use crate::memory::Purpose;
use crate::table::Centre;

/// Room in a chore's parcel for the addresses of segments and parts. More than that only makes it grow.
const ADDRESS_BYTES: usize = 64 << 10;

pub(super) struct Ivf {
    kernels: IvfKernels,
    cabinets: Cabinets<Memory>,
    /// For chores, while there is any cabinet.
    lane: Option<Lane>,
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
        Ok(Self { kernels, cabinets: Cabinets::default(), lane: None })
    }

    pub fn trim(&mut self) {
        self.cabinets.trim();
        self.lane.take_if(|_| self.cabinets.is_empty());
    }
}

impl Memory {
    fn pack(
        &self,
        parcel: &mut Parcel,
        cabinet: &Cabinet,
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

/// What every kernel of a chore works on.
struct Site<'a> {
    rows: &'a Rows<'a, Gpu>,
    centre: &'a Centre,
    cabinet: &'a Arc<Cabinet>,
}

impl Gpu {
    /// Returns once the card has done it.
    pub(super) fn do_chore(&mut self, rows: &Rows<Self>, centre: &Centre, chore: &Chore) -> Result<Vec<u32>> {
        self.ivf.cabinets.trim();
        self.mirrors.begin_job();
        self.mirrors.reserve(&self.heap, &centre.components)?;
        self.mirrors.sync(&centre.components, &self.ring, &self.compute)?;
        let bytes = self.chore_bytes();
        let open = || Lane::new(&self.heap, [0; 2], bytes + ADDRESS_BYTES, bytes);
        let mut lane = self.ivf.lane.take().map_or_else(|| self.mirrors.evicting(open), Ok)?;
        let done = self.run_task(&mut lane, &Site { rows, centre, cabinet: &chore.cabinet }, &chore.task);
        self.ivf.lane = Some(lane);
        done
    }

    /// The most input that one kernel of a chore takes.
    fn chore_bytes(&self) -> usize {
        (self.inlet_bytes() / 2).min(1 << 20)
    }

    fn run_task(&mut self, lane: &mut Lane, site: &Site, task: &Task) -> Result<Vec<u32>> {
        let (kernels, field, mut lists) = (self.ivf.kernels, &site.rows.field, Vec::new());
        if !self.ivf.cabinets.has(site.cabinet) {
            self.open_cabinet(lane, site).inspect_err(|_| self.ivf.cabinets.remove(site.cabinet))?;
        }
        match task {
            Task::Assign(rows) => {
                for rows in rows.chunks(self.chore_bytes() / 4) {
                    let launch = Launch::warps(rows.len().div_ceil(32) as u32);
                    self.run_filing(lane, site, (kernels.assign_rows, launch), rows)?;
                    lists.extend(cast_slice::<_, u32>(lane.output.part(0..size_of_val(rows))));
                }
            }
            Task::File { tiles, entries } => {
                let part_bytes = (TILE_ROWS as usize * sieve_bytes(field)) << site.cabinet.shift;
                while (self.ivf.cabinets.get(site.cabinet)?.parts.len() as u32) << site.cabinet.shift < *tiles
                {
                    let part = self.list_memory(part_bytes)?;
                    self.ivf.cabinets.get_mut(site.cabinet)?.parts.push(part);
                }
                for entries in entries.chunks(self.chore_bytes() / size_of::<crate::ivf::Entry>()) {
                    self.run_filing(
                        lane,
                        site,
                        (kernels.file_rows, Launch::warps(entries.len() as u32)),
                        entries,
                    )?;
                }
            }
        }
        Ok(lists)
    }

    fn list_memory(&mut self, bytes: usize) -> Result<DeviceBuffer> {
        self.heap.ledger.check_growth(bytes as u64, Purpose::Growth)?;
        self.sketches.make_way(&self.heap, bytes as u64);
        self.mirrors.evicting(|| self.heap.device(bytes, Purpose::Growth))
    }

    fn open_cabinet(&mut self, lane: &mut Lane, site: &Site) -> Result<()> {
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
        self.run_filing::<u32>(lane, site, encode, &[])
    }

    /// Runs one of the kernels of `kernels/filing.cuh`, and waits for it.
    fn run_filing<T: NoUninit>(
        &self,
        lane: &mut Lane,
        site: &Site,
        (kernel, launch): (Function, Launch),
        input: &[T],
    ) -> Result<()> {
        let (memory, lists) = (self.ivf.cabinets.get(site.cabinet)?, lane.output.address());
        let job = lane.parcel.send(&self.heap, &self.compute, |parcel| {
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
        // lane's output has room for a number for each, and the centre's mirror is in sync.
        unsafe { self.compute.launch(kernel, launch, &job) }?;
        let done = lane.deliver(&self.compute, false)?;
        crate::worker::wait_until(self.info.id, || Ok(done.poll()?.is_some()))
    }
}
