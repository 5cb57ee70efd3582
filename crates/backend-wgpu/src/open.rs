//! Opens an adapter: sets its memory budget, and finds out what it can do.

use truenear_device::{
    DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Host, Ledger, Purpose, Result, UPLOAD_BYTES_MAX,
};

use crate::Wgpu;
use crate::context::{Context, adapters};
use crate::job::heap::Heap;
use crate::job::mirrors::Mirrors;
use crate::job::script::Space;
use crate::job::slot::JobSlot;
use crate::job::workspace::Workspace;
use crate::kernels::{Kernel, THREADS, params};
use crate::rows::tiers::Tiers;

/// The budget on a card whose driver does not say how much memory it has.
const BUDGET_BYTES_UNKNOWN: u64 = 2 << 30;

impl Wgpu {
    pub fn open(ordinal: u32, config: &DeviceConfig) -> Result<Self> {
        let id = DeviceChoice::Wgpu(ordinal);
        let unusable = |reason: String| DeviceError::Unusable { device: id, reason };
        let adapters = adapters::list();
        let adapter = adapters.get(ordinal as usize).ok_or_else(|| match adapters.len() {
            0 => unusable("no Vulkan or Metal driver offers a device".into()),
            count => unusable(format!("the last adapter is wgpu:{}", count - 1)),
        })?;
        let host = Host::read();
        let memory = adapters::memory(adapter).map(|reported| host.correct(reported));
        let by_default = memory.map_or(BUDGET_BYTES_UNKNOWN, |memory| host.default_budget_bytes(memory));
        let budget_bytes = config.memory_bytes.unwrap_or(by_default);
        // A software device draws on the host's memory, whatever size it claims.
        let free_bytes = memory.filter(|_| !adapters::is_software(adapter)).map(|memory| memory.free_bytes);
        let context = Context::open(id, adapter, &config.tuning.wgpu)?;
        let binding_bytes = context.capabilities.binding_bytes;
        let (ledger, workspace_bytes) = Ledger::for_card(id, budget_bytes, free_bytes, binding_bytes)?;
        let heap = Heap::new(context, ledger)?;
        let about = adapter.get_info();
        let mut backend = Self {
            info: DeviceInfo {
                id,
                name: about.name,
                pci_bus_id: Some(about.device_pci_bus_id).filter(|id| !id.is_empty()),
                memory_total_bytes: memory.map_or(budget_bytes, |memory| memory.total_bytes),
                memory_backing: memory.map_or(adapters::backing(adapter), |memory| memory.backing),
                bandwidth_bytes_per_s: None,
                features: vec![
                    about.backend.to_string(),
                    format!("pci_{:04x}_{:04x}", about.vendor, about.device),
                ],
            },
            tuning: config.tuning.clone(),
            workspace_bytes,
            workspace: Workspace::new(&heap)?,
            write_space: Workspace::with_arguments(&heap, UPLOAD_BYTES_MAX as u64)?,
            mirrors: Mirrors::new(config.tuning.segment_bytes.unwrap_or(u64::MAX).min(binding_bytes)),
            tiers: Tiers::default(),
            scorers: Default::default(),
            heap,
        };
        backend.heap.context.capabilities.f16 =
            backend.heap.context.capabilities.f16 && backend.converts_halves()?;
        backend.info.features.extend(backend.heap.context.capabilities.names());
        Ok(backend)
    }

    /// Whether the device widens every positive f16 exactly.
    fn converts_halves(&mut self) -> Result<bool> {
        let halves: Vec<u32> = (0..0x7c00).step_by(2).map(|low| (low + 1) << 16 | low).collect();
        let source = self.heap.source(16 * u64::from(16 * THREADS), Purpose::Search)?;
        let mut slot = JobSlot::default();
        let done = self.launch(&mut slot, |_, script| {
            let task = params::Check { flag_at: script.take_output(1) };
            script.clear(Space::Words.at(task.flag_at), 1);
            script.write(&source.block.buffer, 0, halves);
            script.run_on(Kernel::CheckF16, 16, (&Default::default(), &task), Some(&source.group), None);
            Ok(())
        })?;
        self.heap.context.drain()?;
        Ok(done.poll(&self.heap.context)?.is_some() && slot.output() == [0])
    }
}
