//! Buffers, counted against the budget, and the groups through which kernels see them.

use std::sync::Arc;

use truenear_device::{DeviceError, Lease, Ledger, Purpose, Result};
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBinding, BufferUsages};

use crate::context::{Context, Readback};
use crate::kernels::{JOB_BYTES, Kernels};

/// Dispatches in one submission.
pub(crate) const JOBS_MAX: usize = 512;
pub(crate) const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// wgpu keeps the buffer for as long as queued work uses it.
pub(crate) struct Block {
    pub buffer: Buffer,
    _lease: Lease,
}

/// A buffer that kernels can have as their `source`.
pub(crate) struct Source {
    pub block: Block,
    pub group: BindGroup,
}

pub(crate) struct Heap {
    pub context: Context,
    pub kernels: Kernels,
    pub ledger: Arc<Ledger>,
    /// The parameters of one submission's dispatches.
    pub jobs: Buffer,
    /// For [`Self::read`].
    download: Option<Buffer>,
}

impl Heap {
    pub fn new(context: Context, ledger: Arc<Ledger>) -> Result<Self> {
        let bytes = (JOBS_MAX * JOB_BYTES) as u64;
        let jobs = context.buffer(bytes, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        Ok(Self {
            jobs: jobs.ok_or_else(|| ledger.exhausted(bytes))?,
            kernels: Kernels::new(&context),
            download: None,
            context,
            ledger,
        })
    }

    pub fn block(&self, bytes: u64, usage: BufferUsages, purpose: Purpose) -> Result<Block> {
        let (bytes, limit_bytes) =
            (bytes.max(16).next_multiple_of(16), self.context.capabilities.binding_bytes);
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

    /// A buffer that kernels can have as their `source`, and the group through which they write it as their `sink`.
    pub fn source_and_sink(&self, bytes: u64, purpose: Purpose) -> Result<(Source, BindGroup)> {
        let source = self.source(bytes, purpose)?;
        let sink = self.group(&self.kernels.sink, [source.block.buffer.as_entire_buffer_binding()])?;
        Ok((source, sink))
    }

    /// A buffer in host memory, which the budget does not count: `old`, if that is large enough.
    pub fn download_buffer(&self, old: Option<Buffer>, bytes: u64) -> Result<Buffer> {
        if let Some(old) = old.filter(|old| old.size() >= bytes) {
            return Ok(old);
        }
        let roomy = bytes.next_power_of_two().min(self.context.capabilities.binding_bytes);
        let buffer = self.context.buffer(roomy, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        buffer.ok_or_else(|| self.ledger.exhausted(roomy))
    }

    /// Waits for all queued work, and returns these parts joined. Each is a buffer, its first word and a number of words.
    pub fn read(&mut self, parts: &[(&Buffer, u64, u64)]) -> Result<Vec<u32>> {
        let bytes = 4 * parts.iter().map(|&(.., words)| words).sum::<u64>();
        if bytes == 0 {
            return Ok(Vec::new());
        }
        let old = self.download.take();
        let download = self.download_buffer(old, bytes)?;
        let (mut encoder, mut at) = (self.context.device.create_command_encoder(&Default::default()), 0);
        for &(buffer, first, words) in parts.iter().filter(|&&(.., words)| words > 0) {
            encoder.copy_buffer_to_buffer(buffer, 4 * first, &download, at, 4 * words);
            at += 4 * words;
        }
        self.context.submit(encoder)?;
        let readback = Readback::start(self.download.insert(download).clone(), bytes);
        self.context.drain().and_then(|()| readback.take(&self.context))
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
