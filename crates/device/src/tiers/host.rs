//! The host memory that cards spill into, and the CPU device that scans what they have no room for.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cpu::{Cpu, host_total_bytes};
use crate::error::Result;
use crate::memory::Ledger;
use crate::{Device, DeviceChoice, DeviceConfig};

/// One budget, for all the cards that were selected together.
#[derive(Debug)]
pub(crate) struct HostMemory {
    pub ledger: Arc<Ledger>,
    config: DeviceConfig,
    cpu: Mutex<Option<Device>>,
}

impl HostMemory {
    /// `None` if there is to be none. A CPU that is a device in its own right has most of the memory already.
    pub fn new(config: &DeviceConfig, beside_cpu: bool) -> Option<Arc<Self>> {
        let by_default = || host_total_bytes() / if beside_cpu { 8 } else { 2 };
        let budget_bytes = config.host_memory_bytes.unwrap_or_else(by_default);
        let ledger = Ledger::new(DeviceChoice::Cpu, budget_bytes, 0);
        (budget_bytes > 0).then(|| Arc::new(Self { ledger, config: config.clone(), cpu: Mutex::default() }))
    }

    /// Its threads start when it is first needed.
    pub fn cpu(&self) -> Result<Device> {
        let mut cpu = self.cpu.lock();
        if let Some(cpu) = &*cpu {
            return Ok(cpu.clone());
        }
        let ledger = self.ledger.clone();
        let open = move |config: &DeviceConfig| Cpu::open(config).map(|cpu| cpu.drawing_on(ledger));
        Ok(cpu.insert(Device::start(DeviceChoice::Cpu, &self.config, None, open)?).clone())
    }

    pub fn started_cpu(&self) -> Option<Device> {
        self.cpu.lock().clone()
    }
}
