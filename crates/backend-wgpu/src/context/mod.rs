//! An open wgpu device: its features, its queue, and its faults, which become errors rather than panics.

pub(crate) mod adapters;
pub(crate) mod compute;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use truenear_device::{DeviceChoice, DeviceError, DeviceInfo, Result, WgpuTuning};
use wgpu::wgt::PollType;
use wgpu::{Adapter, BufferUsages, Features, Limits};

/// One tile of the widest rows must fit, and the scratch space of the largest query.
const BINDING_BYTES_MIN: u64 = 16 << 20;
/// Kernels index with 32 bits, and some drivers take offsets as signed.
const BINDING_BYTES_MAX: u64 = (2 << 30) - (1 << 20);
/// The most submissions in flight. Beyond it the worker waits, so that encoding a whole table cannot queue without
/// limit.
pub(crate) const SUBMISSIONS_MAX: u64 = 16;
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// The features and limits in use: those that the adapter has and the tuning allows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Capabilities {
    pub f16: bool,
    pub subgroups: bool,
    pub timestamps: bool,
    pub is_software: bool,
    /// Whether kernels take the shapes that suit a processor rather than a card.
    pub software_shapes: bool,
    /// The largest buffer that can be bound whole.
    pub binding_bytes: u64,
    pub dispatch_groups: u32,
}

impl Capabilities {
    /// As `truenear devices` shows them.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let flags = [
            (DeviceInfo::SOFTWARE, self.is_software),
            ("f16", self.f16),
            ("subgroups", self.subgroups),
            // Where the hardware has none, wgpu supplies the instruction itself.
            ("packed_dot", true),
        ];
        let limits = [
            format!("binding_{}MiB", self.binding_bytes >> 20),
            format!("dispatch_{}", self.dispatch_groups),
        ];
        flags.into_iter().filter(|&(_, is_on)| is_on).map(|(name, _)| name.into()).chain(limits)
    }
}

pub(crate) struct Context {
    pub id: DeviceChoice,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub capabilities: Capabilities,
    /// The first error that no scope caught, or why the device was lost.
    fault: Arc<OnceLock<String>>,
    pub submitted: u64,
    finished: Arc<AtomicU64>,
}

impl Context {
    pub fn open(id: DeviceChoice, adapter: &Adapter, tuning: &WgpuTuning) -> Result<Self> {
        let unusable = |reason: String| DeviceError::Unusable { device: id, reason };
        let (offered, has) = (adapter.limits(), |features| adapter.features().contains(features));
        let timing = Features::TIMESTAMP_QUERY | Features::TIMESTAMP_QUERY_INSIDE_ENCODERS;
        let binding_bytes = offered.max_storage_buffer_binding_size.min(offered.max_buffer_size);
        let capabilities = Capabilities {
            f16: has(Features::SHADER_F16) && !tuning.without_f16,
            subgroups: has(Features::SUBGROUP) && !tuning.without_subgroups,
            timestamps: has(timing),
            is_software: adapters::is_software(adapter),
            software_shapes: adapters::is_software(adapter) && !tuning.hardware_shapes,
            binding_bytes: binding_bytes
                .min(tuning.binding_bytes_max.unwrap_or(u64::MAX))
                .min(BINDING_BYTES_MAX)
                & !0xfff,
            dispatch_groups: offered
                .max_compute_workgroups_per_dimension
                .min(tuning.dispatch_groups_max.unwrap_or(u32::MAX).max(1)),
        };
        if capabilities.binding_bytes < BINDING_BYTES_MIN {
            let bytes = capabilities.binding_bytes;
            return Err(unusable(format!(
                "it binds at most {bytes} bytes, and {BINDING_BYTES_MIN} are needed"
            )));
        }
        let wanted = [
            (capabilities.f16, Features::SHADER_F16),
            (capabilities.subgroups, Features::SUBGROUP),
            (capabilities.timestamps, timing),
        ];
        // Asking for no more than is used makes wgpu check that work is split as it should be.
        let descriptor = wgpu::DeviceDescriptor {
            required_features: wanted
                .into_iter()
                .filter_map(|(is_on, feature)| is_on.then_some(feature))
                .fold(Features::empty(), Features::union),
            required_limits: Limits {
                max_buffer_size: capabilities.binding_bytes,
                max_storage_buffer_binding_size: capabilities.binding_bytes,
                max_compute_workgroups_per_dimension: capabilities.dispatch_groups,
                max_storage_buffers_per_shader_stage: 8,
                ..Limits::downlevel_defaults()
            },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| unusable(error.to_string()))?;

        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| drop(on_error.set(error.to_string()))));
        device.set_device_lost_callback(move |reason, message| {
            drop(on_loss.set(format!("{reason:?} {message}")))
        });
        Ok(Self { id, device, queue, capabilities, fault, submitted: 0, finished: Arc::default() })
    }

    pub fn lost(&self, reason: impl ToString) -> DeviceError {
        DeviceError::Lost {
            device: self.id,
            reason: self.fault.get().cloned().unwrap_or_else(|| reason.to_string()),
        }
    }

    /// After any error in wgpu, queued work may have been dropped, so nothing on the device can be trusted.
    pub fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(self.lost(fault)))
    }

    /// `None` if the device has no memory for it.
    pub fn buffer(&self, bytes: u64, usage: BufferUsages) -> Result<Option<wgpu::Buffer>> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: bytes, usage, mapped_at_creation: false };
        let buffer = self.device.create_buffer(&descriptor);
        let is_allocated = pollster::block_on(scope.pop()).is_none();
        self.check().map(|()| is_allocated.then_some(buffer))
    }

    pub fn submit(&mut self, encoder: wgpu::CommandEncoder) -> Result<()> {
        let commands = encoder.finish();
        self.check()?;
        self.queue.submit([commands]);
        self.submitted += 1;
        let finished = self.finished.clone();
        self.queue.on_submitted_work_done(move || {
            finished.fetch_add(1, Ordering::Relaxed);
        });
        let start = Instant::now();
        while !self.has_finished(self.submitted.saturating_sub(SUBMISSIONS_MAX)) {
            self.wait(Duration::from_micros(200))?;
            if start.elapsed() > HANG_TIMEOUT {
                return Err(self.hung());
            }
        }
        self.check()
    }

    /// Whether the first `submissions` were done at the last poll.
    pub fn has_finished(&self, submissions: u64) -> bool {
        self.finished.load(Ordering::Relaxed) >= submissions
    }

    /// Runs the callbacks of finished work. A software device needs the processor that a busy poll would take.
    pub fn poll(&self) -> Result<()> {
        self.wait(Duration::from_millis(self.capabilities.is_software.into())).map(drop)
    }

    /// Waits for all queued work, which frees the buffers that were dropped meanwhile.
    pub fn drain(&self) -> Result<()> {
        self.wait(HANG_TIMEOUT)?.then_some(()).ok_or_else(|| self.hung())
    }

    fn hung(&self) -> DeviceError {
        self.lost(format!("it gave no answer for {} s", HANG_TIMEOUT.as_secs()))
    }

    /// False if the time ran out. It goes through wgpu's core, since `Device::poll` panics on a lost device.
    fn wait(&self, timeout: Duration) -> Result<bool> {
        let core = self.device.as_core().ok_or_else(|| self.lost("it is not a native device"))?;
        let waiting = PollType::Wait { submission_index: None, timeout: Some(timeout) };
        let is_done = match core.poll(if timeout.is_zero() { PollType::Poll } else { waiting }) {
            Ok(_) => true,
            Err(error) if error.to_poll_error().is_some() => false,
            Err(error) => return Err(self.lost(error)),
        };
        self.check().map(|()| is_done)
    }
}

/// The start of a buffer, on its way to the host.
pub(crate) struct Readback {
    buffer: wgpu::Buffer,
    bytes: u64,
    mapped: Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>,
}

impl Readback {
    /// The work that fills the buffer must have been submitted.
    pub fn start(buffer: wgpu::Buffer, bytes: u64) -> Self {
        let mapped = Arc::new(OnceLock::new());
        let on_mapped = mapped.clone();
        buffer.map_async(wgpu::MapMode::Read, ..bytes, move |result| drop(on_mapped.set(result)));
        Self { buffer, bytes, mapped }
    }

    /// Whether it had arrived, or failed, at the last poll.
    pub fn is_ready(&self) -> bool {
        self.mapped.get().is_some()
    }

    /// Call it once, when it is ready. The buffer can then be used again.
    pub fn take<T: bytemuck::Pod>(&self, context: &Context) -> Result<Vec<T>> {
        self.mapped.get().cloned().transpose().map_err(|error| context.lost(error))?;
        let view = self.buffer.get_mapped_range(..self.bytes).map_err(|error| context.lost(error))?;
        let items = bytemuck::pod_collect_to_vec(&view);
        drop(view);
        self.buffer.unmap();
        Ok(items)
    }
}
