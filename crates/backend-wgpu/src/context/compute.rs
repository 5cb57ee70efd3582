//! A wgpu device for kernels that are not part of a search.

use bytemuck::Pod;
use parking_lot::Mutex;
use truenear_device::{DeviceChoice, DeviceError, DeviceInfo, Result, WgpuTuning, pci_address};
use wgpu::{Adapter, Buffer, BufferUsages, CommandEncoder};

use super::{Context, Readback, adapters};

/// It is apart from any worker's device, so its faults lose no rows. It charges no budget: callers take a
/// [`truenear_device::Reservation`]. Its methods block.
pub struct Compute {
    id: DeviceChoice,
    device: wgpu::Device,
    context: Mutex<Context>,
}

impl Compute {
    /// The most staging memory that an upload takes.
    pub const UPLOAD_BYTES_MAX: usize = 32 << 20;

    /// Opens the adapter `wgpu:ordinal`.
    pub fn open(ordinal: u32, tuning: &WgpuTuning) -> Result<Self> {
        let (id, adapters) = (DeviceChoice::Wgpu(ordinal), adapters::list());
        let missing = || DeviceError::Unusable { device: id, reason: "there is no such adapter".into() };
        Self::on(id, adapters.get(ordinal as usize).ok_or_else(missing)?, tuning)
    }

    /// Opens the card that `device` is, whichever back end drives it.
    pub fn beside(device: &DeviceInfo) -> Result<Self> {
        if let DeviceChoice::Wgpu(ordinal) = device.id {
            return Self::open(ordinal, &WgpuTuning::default());
        }
        let adapters = adapters::list();
        let addresses: Vec<_> =
            adapters.iter().map(|it| pci_address(&it.get_info().device_pci_bus_id)).collect();
        let wanted = device.pci_bus_id.as_deref().and_then(pci_address);
        let Some(at) = addresses.iter().position(|address| wanted.is_some() && *address == wanted) else {
            let reason = "no Vulkan or Metal driver offers this card".into();
            return Err(DeviceError::Unusable { device: device.id, reason });
        };
        Self::on(DeviceChoice::Wgpu(at as u32), &adapters[at], &WgpuTuning::default())
    }

    fn on(id: DeviceChoice, adapter: &Adapter, tuning: &WgpuTuning) -> Result<Self> {
        let context = Context::open(id, adapter, tuning)?;
        Ok(Self { id, device: context.device.clone(), context: Mutex::new(context) })
    }

    pub fn id(&self) -> DeviceChoice {
        self.id
    }

    /// An error in any call on it is reported by [`Self::health`], and by every method after it.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    pub fn health(&self) -> Result<()> {
        self.context.lock().check()
    }

    /// A new buffer that holds `bytes`, which are whole words.
    pub fn upload(&self, bytes: &[u8], usage: BufferUsages) -> Result<Buffer> {
        let buffer = self.buffer(bytes.len() as u64, usage | BufferUsages::COPY_DST)?;
        for (piece, offset) in bytes.chunks(Self::UPLOAD_BYTES_MAX).zip((0..).step_by(Self::UPLOAD_BYTES_MAX))
        {
            self.context.lock().queue.write_buffer(&buffer, offset, piece);
            self.run(self.device.create_command_encoder(&Default::default()))?;
        }
        Ok(buffer)
    }

    /// Returns once the device has done the commands.
    pub fn run(&self, encoder: CommandEncoder) -> Result<()> {
        let mut context = self.context.lock();
        context.submit(encoder).and_then(|()| context.drain())
    }

    pub fn download<T: Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        let download = self.buffer(buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &download, 0, buffer.size());
        self.run(encoder)?;
        let (context, readback) = (self.context.lock(), Readback::start(download, buffer.size()));
        context.drain().and_then(|()| readback.take(&context))
    }

    /// Frees the buffers that were dropped. A fault that it meets shows in [`Self::health`].
    pub fn trim(&self) {
        let _ = self.run(self.device.create_command_encoder(&Default::default()));
    }

    fn buffer(&self, wanted_bytes: u64, usage: BufferUsages) -> Result<Buffer> {
        let reason = || format!("it has no memory for a buffer of {wanted_bytes} bytes");
        let buffer = self.context.lock().buffer(wanted_bytes, usage)?;
        buffer.ok_or_else(|| DeviceError::Unusable { device: self.id, reason: reason() })
    }
}
