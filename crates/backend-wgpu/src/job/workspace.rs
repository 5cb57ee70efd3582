//! The argument buffer and scratch arrays, and the submission of a script that uses them.
//!
//! One queue runs everything in order, so all jobs share these buffers.

use truenear_device::{DeviceError, Purpose, Result};
use wgpu::{BindGroup, Buffer, BufferUsages, CommandEncoder, ComputePass};

use super::heap::{Block, Heap, JOBS_MAX, STORAGE, Source};
use super::script::{Command, Dispatch, Script, Space, staged_bytes};
use crate::kernels::{JOB_BYTES, Kernel};

pub(crate) struct Workspace {
    /// The argument buffer, and then each space.
    blocks: [Option<Block>; 4],
    group: Option<BindGroup>,
    /// The source of kernels that read none.
    blank: Source,
}

impl Workspace {
    pub fn new(heap: &Heap) -> Result<Self> {
        Ok(Self { blocks: Default::default(), group: None, blank: heap.source(0, Purpose::Search)? })
    }

    /// For scripts that need no scratch space.
    pub fn with_arguments(heap: &Heap, bytes: u64) -> Result<Self> {
        let mut workspace = Self::new(heap)?;
        workspace.grow(heap, [bytes, 0, 0, 0], |bytes| bytes)?;
        Ok(workspace)
    }

    /// Queues a script that fits, and that has no output.
    pub fn submit(&self, heap: &mut Heap, script: Script) -> Result<()> {
        let mut recorder = Recorder::new(heap, self);
        recorder.record(script)?;
        recorder.finish()
    }

    /// Makes room for a script. Arrays keep what they grew to, until memory is short.
    pub fn fit(&mut self, heap: &Heap, script: &Script) -> Result<()> {
        let [quads, words, counters] =
            [Space::Quads, Space::Words, Space::Counters].map(|space| script.bytes(space));
        let needs = [4 * script.arguments.len() as u64, quads, words, counters];
        let roomy = |bytes: u64| {
            (bytes + bytes / 4).clamp(64 << 10, heap.context.capabilities.binding_bytes).max(bytes)
        };
        match self.grow(heap, needs, roomy) {
            Err(DeviceError::MemoryFull { .. }) => {
                self.release();
                self.grow(heap, needs, |bytes| bytes)
            }
            other => other,
        }
    }

    pub fn release(&mut self) {
        (self.group, self.blocks) = Default::default();
    }

    fn grow(&mut self, heap: &Heap, needs: [u64; 4], size_for: impl Fn(u64) -> u64) -> Result<()> {
        for (block, bytes) in self.blocks.iter_mut().zip(needs) {
            if block.as_ref().is_none_or(|block| block.buffer.size() < bytes) {
                (self.group, *block) = (None, None);
                let usage = STORAGE | BufferUsages::QUERY_RESOLVE;
                *block = Some(heap.block(size_for(bytes), usage, Purpose::Search)?);
            }
        }
        if self.group.is_none() {
            let buffers = [0, 1, 2, 3].map(|at| self.buffer(at).as_entire_buffer_binding());
            self.group = Some(heap.group(&heap.kernels.workspace, buffers)?);
        }
        Ok(())
    }

    fn buffer(&self, at: usize) -> &Buffer {
        &self.blocks[at].as_ref().expect("the workspace was fitted").buffer
    }

    pub fn space(&self, space: Space) -> &Buffer {
        self.buffer(1 + space as usize)
    }
}

/// Turns a script into submissions: one, unless it has very many dispatches or rewrites what it has read.
pub(crate) struct Recorder<'a> {
    heap: &'a mut Heap,
    workspace: &'a Workspace,
    /// With the kernel that it has set. It ends before the encoder does.
    pass: Option<(ComputePass<'static>, Option<Kernel>)>,
    encoder: CommandEncoder,
    jobs: Vec<u8>,
    /// Buffers that this submission reads. A write takes effect before the whole of its submission.
    read: Vec<Buffer>,
}

impl<'a> Recorder<'a> {
    pub fn new(heap: &'a mut Heap, workspace: &'a Workspace) -> Self {
        let encoder = heap.context.device.create_command_encoder(&Default::default());
        Self { heap, workspace, pass: None, encoder, jobs: Vec::new(), read: Vec::new() }
    }

    pub fn encoder(&mut self) -> &mut CommandEncoder {
        self.pass = None;
        &mut self.encoder
    }

    /// The workspace must have been fitted to the script.
    pub fn record(&mut self, script: Script) -> Result<()> {
        let workspace = self.workspace;
        if !script.arguments.is_empty() {
            self.write(workspace.buffer(0), 0, bytemuck::cast_slice(&script.arguments))?;
        }
        if let bytes @ 1.. = script.bytes(Space::Counters) {
            self.encoder().clear_buffer(workspace.space(Space::Counters), 0, Some(bytes));
        }
        for command in script.commands {
            match command {
                Command::Dispatch(dispatch) => self.dispatch(&dispatch)?,
                Command::Copy { from, offset, to, bytes } => {
                    let from = from.unwrap_or_else(|| workspace.buffer(0).clone());
                    self.encoder().copy_buffer_to_buffer(
                        &from,
                        offset,
                        workspace.space(to.space),
                        to.offset,
                        bytes,
                    );
                    self.read.push(from);
                }
                Command::Clear { at, bytes } => {
                    self.encoder().clear_buffer(workspace.space(at.space), at.offset, Some(bytes))
                }
                Command::Write { to, offset, words } => {
                    self.write(&to, offset, bytemuck::cast_slice(&words))?
                }
                Command::Stage { to, runs } => self.write(&to, 0, &staged_bytes(&runs))?,
            }
        }
        Ok(())
    }

    fn write(&mut self, to: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        if !self.jobs.is_empty() || self.read.contains(to) {
            self.submit()?;
        }
        self.heap.context.queue.write_buffer(to, offset, bytes);
        Ok(())
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        let groups_max = self.heap.context.capabilities.dispatch_groups;
        for first_group in (0..dispatch.groups).step_by(groups_max as usize) {
            if self.jobs.len() == JOBS_MAX * JOB_BYTES {
                self.submit()?;
            }
            let (pass, kernel) = self.pass.get_or_insert_with(|| {
                let mut pass = self.encoder.begin_compute_pass(&Default::default()).forget_lifetime();
                pass.set_bind_group(0, self.workspace.group.as_ref(), &[]);
                (pass, None)
            });
            if kernel.replace(dispatch.kernel) != Some(dispatch.kernel) {
                pass.set_pipeline(self.heap.kernels.get(&self.heap.context, dispatch.kernel)?);
            }
            let source = dispatch.source.as_ref().unwrap_or(&self.workspace.blank.group);
            pass.set_bind_group(1, source, &[self.jobs.len() as u32]);
            if let Some(sink) = &dispatch.sink {
                pass.set_bind_group(2, sink, &[]);
            }
            pass.dispatch_workgroups(groups_max.min(dispatch.groups - first_group), 1, 1);
            // A frame starts with its first group.
            self.jobs.extend(first_group.to_ne_bytes());
            self.jobs.extend(&dispatch.job[4..]);
        }
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        let next = self.heap.context.device.create_command_encoder(&Default::default());
        self.send_jobs();
        let full = std::mem::replace(self.encoder(), next);
        self.read.clear();
        self.heap.context.submit(full)
    }

    pub fn finish(mut self) -> Result<()> {
        self.pass = None;
        self.send_jobs();
        self.heap.context.submit(self.encoder)
    }

    fn send_jobs(&mut self) {
        if !self.jobs.is_empty() {
            self.heap.context.queue.write_buffer(&self.heap.jobs, 0, &self.jobs);
            self.jobs.clear();
        }
    }
}
