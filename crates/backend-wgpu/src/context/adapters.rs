//! The adapters that wgpu finds, in the order that `wgpu:N` numbers them.

use std::sync::LazyLock;

use truenear_device::{Backing, DeviceMemory};
use wgpu::{Adapter, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags};

/// Unloading a driver while another thread uses it is not safe everywhere, so the instance is never dropped.
static INSTANCE: LazyLock<Instance> = LazyLock::new(|| {
    let defaults = InstanceDescriptor::new_without_display_handle();
    Instance::new(InstanceDescriptor {
        backends: Backends::PRIMARY,
        flags: InstanceFlags::empty(),
        ..defaults
    })
});

/// Best first, and software renderers last. A card that two graphics APIs offer is listed under the first.
pub(crate) fn list() -> Vec<Adapter> {
    let mut adapters = Vec::<Adapter>::new();
    for adapter in pollster::block_on(INSTANCE.enumerate_adapters(Backends::PRIMARY)) {
        let info = adapter.get_info();
        let is_same = |other: wgpu::AdapterInfo| {
            other.backend != info.backend && (other.vendor, other.device) == (info.vendor, info.device)
        };
        if !adapters.iter().map(Adapter::get_info).any(is_same) {
            adapters.push(adapter);
        }
    }
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    adapters
}

pub(crate) fn is_software(adapter: &Adapter) -> bool {
    adapter.get_info().device_type == DeviceType::Cpu
}

/// For each adapter, whether it only imitates a GPU on the host's processor.
pub fn software_flags() -> Vec<bool> {
    list().iter().map(is_software).collect()
}

pub(crate) fn backing(adapter: &Adapter) -> Backing {
    match adapter.get_info().device_type {
        DeviceType::IntegratedGpu | DeviceType::Cpu => Backing::Host,
        _ => Backing::Own,
    }
}

/// The size of the largest heap on the card. Only Vulkan tells.
#[cfg(not(target_vendor = "apple"))]
pub(crate) fn memory(adapter: &Adapter) -> Option<DeviceMemory> {
    use ash::vk;

    let backing = backing(adapter);
    // SAFETY: the handles are used only to read properties, while the adapter lives.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, card) = (adapter.shared_instance(), adapter.raw_physical_device());
    // SAFETY: the card belongs to this instance.
    let heaps = unsafe { instance.raw_instance().get_physical_device_memory_properties(card) };
    let own = heaps.memory_heaps_as_slice().iter().enumerate();
    let own = own.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (at, heap) = own.max_by_key(|(_, heap)| heap.size)?;

    let mut free_bytes = heap.size;
    if instance.instance_api_version() >= vk::API_VERSION_1_1
        && adapter.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME)
    {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut query = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: Vulkan 1.1 has this call, and the card knows the chained structure.
        unsafe { instance.raw_instance().get_physical_device_memory_properties2(card, &mut query) };
        free_bytes = budget.heap_budget[at].saturating_sub(budget.heap_usage[at]);
    }
    Some(DeviceMemory { backing, total_bytes: heap.size, free_bytes })
}

#[cfg(target_vendor = "apple")]
pub(crate) fn memory(_: &Adapter) -> Option<DeviceMemory> {
    None
}
