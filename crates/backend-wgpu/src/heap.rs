//! Buffers, counted against the budget, and the groups through which kernels see them.

use std::sync::Arc;

use truenear_device::{DeviceError, Lease, Ledger, Purpose, Result};
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBinding, BufferUsages};

use super::context::Context;
use super::kernels::{JOB_BYTES, Kernels};

/// Dispatches in one submission.
pub(super) const JOBS_MAX: usize = 512;
pub(super) const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// wgpu keeps the buffer for as long as queued work uses it.
pub(super) struct Block {
    pub buffer: Buffer,
    _lease: Lease,
}

/// A buffer that kernels can have as their `source`.
pub(super) struct Source {
    pub block: Block,
    pub group: BindGroup,
}

pub(super) struct Heap {
    pub context: Context,
    pub kernels: Kernels,
    pub ledger: Arc<Ledger>,
    /// The parameters of one submission's dispatches.
    pub jobs: Buffer,
}

impl Heap {
    pub fn new(context: Context, ledger: Arc<Ledger>) -> Result<Self> {
        let bytes = (JOBS_MAX * JOB_BYTES) as u64;
        let jobs = context.buffer(bytes, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        Ok(Self {
            jobs: jobs.ok_or_else(|| ledger.exhausted(bytes))?,
            kernels: Kernels::new(&context),
            context,
            ledger,
        })
    }

    pub fn block(&self, bytes: u64, usage: BufferUsages, purpose: Purpose) -> Result<Block> {
        let (bytes, limit_bytes) = (bytes.max(16).next_multiple_of(16), self.context.grants.binding_bytes);
        if bytes > limit_bytes {
            let device = self.context.id;
            return Err(DeviceError::MemoryFull { device, wanted_bytes: bytes, used_bytes: 0, limit_bytes });
        }
        let lease = self.ledger.lease(bytes, purpose)?;
        let mut buffer = self.context.buffer(bytes, usage)?;
        if buffer.is_none() {
            self.context.drain()?;
            buffer = self.context.buffer(bytes, usage)?;
        }
        Ok(Block { buffer: buffer.ok_or_else(|| self.ledger.exhausted(bytes))?, _lease: lease })
    }

    pub fn source(&self, bytes: u64, purpose: Purpose) -> Result<Source> {
        let block = self.block(bytes, STORAGE, purpose)?;
        let job =
            BufferBinding { buffer: &self.jobs, offset: 0, size: wgpu::BufferSize::new(JOB_BYTES as u64) };
        let whole = block.buffer.as_entire_buffer_binding();
        Ok(Source { group: self.group(&self.kernels.source, [job, whole.clone(), whole])?, block })
    }

    pub fn group<const N: usize>(
        &self,
        layout: &BindGroupLayout,
        buffers: [BufferBinding; N],
    ) -> Result<BindGroup> {
        let entry = |(buffer, binding)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        };
        let entries: Vec<_> = buffers.into_iter().zip(0..).map(entry).collect();
        let group = self.context.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        });
        self.context.check().map(|()| group)
    }
}
