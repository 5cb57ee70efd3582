//! The devices that one engine searches on.

use std::ops::Deref;
use std::sync::Arc;

use truenear_device::Result;

use crate::device::Device;

/// One or more devices, in order of preference. A clone is cheap.
#[derive(Debug, Clone)]
pub struct Devices(Arc<[Device]>);

impl Devices {
    /// `None` if there is no device.
    pub fn new(devices: impl IntoIterator<Item = Device>) -> Option<Self> {
        Some(Self(devices.into_iter().collect())).filter(|devices| !devices.is_empty())
    }

    /// Fails from the moment that any of them is lost.
    pub fn health(&self) -> Result<()> {
        self.iter().try_for_each(Device::health)
    }

    /// Blocks until the memory of every table and view dropped so far is free.
    pub fn wait_until_freed(&self) -> Result<()> {
        self.iter().try_for_each(Device::wait_until_freed)
    }
}

impl From<Device> for Devices {
    fn from(device: Device) -> Self {
        Self(Arc::new([device]))
    }
}

impl Deref for Devices {
    type Target = [Device];

    fn deref(&self) -> &[Device] {
        &self.0
    }
}
