//! What every job on a card uses: the executor that all share, and a job slot of its own.

pub(crate) mod arguments;
pub(crate) mod slot;

use truenear_core::Words;
use truenear_device::{Axes, Centre, Mirrors, Purpose, Result, Tuning};

use crate::driver::Stream;
use crate::driver::buffer::{DeviceBuffer, Heap, StagingRing};
use crate::driver::card::Card;
use crate::kernels::{Kernels, params};

/// The stream that runs every search, with the kernels, scratch space and mirrors that they share.
pub(crate) struct Executor {
    pub tuning: Tuning,
    pub multiprocessors: u32,
    pub float64_products_per_s: f64,
    pub heap: Heap,
    pub kernels: Kernels,
    pub stream: Stream,
    ring: StagingRing,
    pub workspace: DeviceBuffer,
    /// The workspace's usual size. It grows for a query that needs more.
    pub workspace_bytes: usize,
    pub mirrors: Mirrors<DeviceBuffer>,
}

impl Executor {
    pub fn new(
        heap: Heap,
        kernels: Kernels,
        card: &Card,
        workspace_bytes: usize,
        tuning: &Tuning,
    ) -> Result<Self> {
        Ok(Self {
            tuning: tuning.clone(),
            multiprocessors: tuning.multiprocessors.unwrap_or(card.multiprocessors),
            float64_products_per_s: card.float64_products_per_s(),
            kernels,
            stream: Stream::new(&heap.context)?,
            ring: StagingRing::new(&heap)?,
            workspace: heap.device(workspace_bytes, Purpose::Search)?,
            workspace_bytes,
            mirrors: Mirrors::default(),
            heap,
        })
    }

    /// The size of a search slot's staging buffer, and of its argument buffer. For two slots they add an eighth to the
    /// workspace.
    pub fn staging_bytes(&self) -> usize {
        self.workspace_bytes / 32
    }

    /// Allocates device memory, and if need be drops mirrors that the current job does not use.
    pub fn allocate(&mut self, bytes: usize, purpose: Purpose) -> Result<DeviceBuffer> {
        self.mirrors.evicting(|| self.heap.device(bytes, purpose))
    }

    /// Starts a job that needs this much of the workspace.
    pub fn begin_job(&mut self, workspace_bytes: usize) -> Result<()> {
        self.mirrors.begin_job();
        self.mirrors.evicting(|| self.heap.fit_device(&mut self.workspace, workspace_bytes))
    }

    /// Queues a copy from ordinary memory.
    pub fn write(&self, to: &DeviceBuffer, bytes: &[u8]) -> Result<()> {
        self.ring.write(to, 0, bytes, &self.stream)
    }

    /// Makes room for a mirror. Addresses hold once every version that the job uses is reserved.
    pub fn reserve(&mut self, words: &Words) -> Result<()> {
        self.mirrors.make_room(words, |bytes| self.heap.device(bytes, Purpose::Search))
    }

    /// Zero for words that are empty and have no mirror.
    pub fn address(&self, words: &Words) -> u64 {
        self.mirrors.memory(words).map_or(0, DeviceBuffer::address)
    }

    /// Queues the copies that bring a mirror to this version.
    pub fn sync(&mut self, words: &Words) -> Result<()> {
        self.mirrors
            .update(words, |to, at, run| self.ring.write(to, 4 * at, bytemuck::cast_slice(run), &self.stream))
    }

    pub fn centre(&self, centre: &Centre) -> params::Centre {
        params::Centre { components: self.address(&centre.components), norm: centre.norm }
    }

    pub fn axes(&self, axes: &Axes) -> params::Axes {
        params::Axes { weights: self.address(&axes.weights), unit: axes.unit, width: axes.width, unused: 0 }
    }

    /// Starts a job that reads no mirror but the centre's.
    pub fn begin_with_centre(&mut self, centre: &Centre) -> Result<params::Centre> {
        self.mirrors.begin_job();
        self.reserve(&centre.components)?;
        self.sync(&centre.components).map(|()| self.centre(centre))
    }

    /// Frees the mirrors of what no longer exists, and shrinks a workspace that has grown.
    pub fn trim(&mut self) {
        self.mirrors.trim();
        if self.workspace.len() > self.workspace_bytes
            && let Ok(usual) = self.heap.device(self.workspace_bytes, Purpose::Search)
        {
            self.workspace = usual;
        }
    }
}
