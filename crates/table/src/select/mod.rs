//! Decides which devices to use.

mod probe;

use std::sync::Arc;

use truenear_backend_gpu::{Vendor, card_count};
use truenear_device::{
    Backing, DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Host, Result, pci_address,
};

use self::probe::open;
use crate::device::{Device, Devices};
use crate::placement::HostMemory;

/// A device that was tried and is not used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    pub id: DeviceChoice,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub struct Selection {
    pub devices: Devices,
    /// Those that `auto` passed over, and second names for a card that is in use.
    pub rejected: Vec<Rejected>,
}

/// A device that a back end may be able to open.
struct Candidate {
    id: DeviceChoice,
    /// Why `auto` does not take it, though it can be named.
    passed_over: Option<&'static str>,
}

/// Each back end's devices, best first.
const BACK_ENDS: &[fn() -> Vec<Candidate>] = &[
    || numbered(DeviceChoice::Cuda, card_count(Vendor::Nvidia)),
    || numbered(DeviceChoice::Hip, card_count(Vendor::Amd)),
    wgpu_adapters,
    || vec![Candidate { id: DeviceChoice::Cpu, passed_over: None }],
];

/// The first is named even when there is none, so that opening it gives the reason.
fn numbered(id: fn(u32) -> DeviceChoice, count: u32) -> Vec<Candidate> {
    (0..count.max(1)).map(|ordinal| Candidate { id: id(ordinal), passed_over: None }).collect()
}

fn wgpu_adapters() -> Vec<Candidate> {
    let is_software = truenear_backend_wgpu::software_flags();
    let mut candidates = numbered(DeviceChoice::Wgpu, is_software.len() as u32);
    for (candidate, is_software) in candidates.iter_mut().zip(is_software) {
        candidate.passed_over = is_software.then_some("it is a software renderer, and slower than `cpu`");
    }
    candidates
}

impl Device {
    /// Opens a device, which must pass a probe. [`DeviceChoice::Auto`] takes the best one that does.
    pub fn open(choice: DeviceChoice, config: &DeviceConfig) -> Result<Self> {
        select(&[choice], config).map(|selection| selection.devices[0].clone())
    }
}

/// Opens the devices named. `auto`, like an empty list, stands for every working device of the best back
/// end that has one. A named device never falls back, and a card is used once however it is named.
pub fn select(choices: &[DeviceChoice], config: &DeviceConfig) -> Result<Selection> {
    let mut chooser = Chooser::new(config);
    for &choice in if choices.is_empty() { &[DeviceChoice::Auto] } else { choices } {
        match choice {
            DeviceChoice::Auto => chooser.take_best()?,
            id => chooser.take(id)?,
        }
    }
    chooser.divide_host_memory();
    let Chooser { devices, mut rejected, .. } = chooser;
    rejected.retain(|rejected| devices.iter().all(|device| device.info().id != rejected.id));
    Ok(Selection { devices: Devices::new(devices).expect("each choice gave a device"), rejected })
}

/// Tries every device of every back end, best first.
pub fn probe_all(config: &DeviceConfig) -> (Vec<Device>, Vec<Rejected>) {
    let mut chooser = Chooser::new(config);
    for Candidate { id, .. } in BACK_ENDS.iter().flat_map(|candidates| candidates()) {
        if let Err(error) = chooser.take(id) {
            chooser.reject(id, error.reason());
        }
    }
    (chooser.devices, chooser.rejected)
}

struct Chooser<'a> {
    config: &'a DeviceConfig,
    host: Option<Arc<HostMemory>>,
    devices: Vec<Device>,
    rejected: Vec<Rejected>,
}

impl<'a> Chooser<'a> {
    fn new(config: &'a DeviceConfig) -> Self {
        Self { config, host: HostMemory::new(config), devices: Vec::new(), rejected: Vec::new() }
    }

    /// Succeeds once the card is in use, by this name or by an earlier one.
    fn take(&mut self, id: DeviceChoice) -> Result<()> {
        if self.devices.iter().any(|device| device.info().id == id) {
            return Ok(());
        }
        let device = open(id, self.config, self.host.as_ref())?;
        match self.devices.iter().find(|other| is_same_card(other.info(), device.info())) {
            Some(other) => self.reject(id, format!("it is the same card as {}", other.info().id)),
            None => self.devices.push(device),
        }
        Ok(())
    }

    /// Fails as the last back end does, if none works.
    fn take_best(&mut self) -> Result<()> {
        let mut failure = DeviceError::Unusable { device: DeviceChoice::Auto, reason: "none works".into() };
        for candidates in BACK_ENDS {
            let mut works = false;
            for Candidate { id, passed_over } in candidates() {
                match passed_over.map_or_else(|| self.take(id), |reason| Err(unusable(id, reason))) {
                    Ok(()) => works = true,
                    Err(error) => {
                        self.reject(id, error.reason());
                        failure = error;
                    }
                }
            }
            if works {
                return Ok(());
            }
        }
        Err(failure)
    }

    /// Lowers the default budgets that draw on the host's memory, so that together they fit it.
    fn divide_host_memory(&self) {
        let describe =
            |it: &Device| (it.info().memory_backing, it.info().memory_total_bytes, it.memory().budget_bytes);
        let devices: Vec<_> = self.devices.iter().map(describe).collect();
        let spills = self.devices.iter().any(|device| device.host_memory().is_some());
        let spill_bytes = if spills { self.config.host_memory_bytes } else { Some(0) };
        let shares = Host::read().divide(&devices, self.config.memory_bytes.is_some(), spill_bytes);
        for device in self.devices.iter().filter(|device| device.info().memory_backing == Backing::Host) {
            device.queue.backend.ledger.limit_to(shares.device_bytes);
        }
        self.host.iter().for_each(|host| host.ledger.limit_to(shares.spill_bytes));
    }

    fn reject(&mut self, id: DeviceChoice, reason: String) {
        if self.rejected.iter().all(|rejected| rejected.id != id) {
            self.rejected.push(Rejected { id, reason });
        }
    }
}

fn unusable(device: DeviceChoice, reason: &str) -> DeviceError {
    DeviceError::Unusable { device, reason: reason.to_owned() }
}

/// Two devices of one back end are never the same: slices of a card share its address.
fn is_same_card(a: &DeviceInfo, b: &DeviceInfo) -> bool {
    let address = |info: &DeviceInfo| info.pci_bus_id.as_deref().and_then(pci_address);
    std::mem::discriminant(&a.id) != std::mem::discriminant(&b.id)
        && address(a).is_some_and(|here| Some(here) == address(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_known_by_its_address_across_back_ends_only() {
        let cpu = open(DeviceChoice::Cpu, &DeviceConfig::default(), None).unwrap();
        let seen =
            |id, bus: Option<&str>| DeviceInfo { id, pci_bus_id: bus.map(Into::into), ..cpu.info().clone() };
        let card = seen(DeviceChoice::Cuda(0), Some("00000000:AB:00.0"));
        for (bus, same) in [("0000:ab:00.0", true), ("ab:0.0", true), ("0001:ab:00.0", false), ("", false)] {
            assert_eq!(is_same_card(&card, &seen(DeviceChoice::Cpu, Some(bus))), same, "{bus}");
        }
        assert!(!is_same_card(&card, &seen(DeviceChoice::Cuda(1), Some("0000:ab:00.0"))));
        assert!(!is_same_card(&seen(DeviceChoice::Cuda(0), None), &seen(DeviceChoice::Cpu, None)));
    }

    #[test]
    fn a_device_named_twice_is_used_once_and_one_that_fails_is_an_error() {
        let config = DeviceConfig::default();
        assert_eq!(select(&[DeviceChoice::Cpu; 2], &config).unwrap().devices.len(), 1);
        let failed = select(&[DeviceChoice::Cpu, DeviceChoice::Cuda(99)], &config);
        assert!(matches!(failed, Err(DeviceError::Unusable { device: DeviceChoice::Cuda(99), .. })));
    }

    #[test]
    #[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
    fn auto_takes_no_software_adapter_on_wgpu() {
        Device::open(DeviceChoice::Wgpu(0), &DeviceConfig::default()).unwrap();
        let selection = select(&[DeviceChoice::Auto], &DeviceConfig::default()).unwrap();
        for device in selection.devices.iter() {
            assert!(!device.info().is_software(), "{:?}", device.info());
        }
    }
}
