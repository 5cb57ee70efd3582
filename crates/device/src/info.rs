//! What a device says about itself.

use crate::config::DeviceChoice;
use crate::memory::Backing;

#[derive(Debug, Clone, PartialEq)]
pub struct DeviceInfo {
    /// Never [`DeviceChoice::Auto`].
    pub id: DeviceChoice,
    pub name: String,
    /// The card's address as its driver spells it, by which two back ends know it for the same.
    pub pci_bus_id: Option<String>,
    pub memory_total_bytes: u64,
    pub memory_backing: Backing,
    /// Peak memory bandwidth from the clock and bus width, where the device reports them.
    pub bandwidth_bytes_per_s: Option<f64>,
    /// The instructions and kernels in use.
    pub features: Vec<String>,
}

impl DeviceInfo {
    pub const SOFTWARE: &str = "software";

    /// Whether it is a renderer that runs on the CPU.
    pub fn is_software(&self) -> bool {
        self.features.iter().any(|feature| feature == Self::SOFTWARE)
    }
}

/// Domain, bus, device and function. Drivers differ in case and padding, and may leave the domain out.
pub fn pci_address(text: &str) -> Option<[u32; 4]> {
    let numbers = text.trim().split([':', '.']).map(|number| u32::from_str_radix(number, 16).ok());
    match numbers.collect::<Option<Vec<_>>>()?[..] {
        [bus, device, function] => Some([0, bus, device, function]),
        [domain, bus, device, function] => Some([domain, bus, device, function]),
        _ => None,
    }
}
