//! The host memory that cards spill into, and the CPU device that scans what they have no room for.

use std::sync::Arc;

use parking_lot::Mutex;
use truenear_backend_cpu::Cpu;
use truenear_device::{DeviceChoice, DeviceConfig, Host, Ledger, Result};

use crate::queue::Queue;

/// One budget, for all the cards that were selected together.
#[derive(Debug)]
pub(crate) struct HostMemory {
    pub ledger: Arc<Ledger>,
    config: DeviceConfig,
    cpu: Mutex<Option<Arc<Queue>>>,
}

impl HostMemory {
    /// `None` if there is to be none. A default budget is lowered once it is known which devices draw on the host too.
    pub fn new(config: &DeviceConfig) -> Option<Arc<Self>> {
        let budget_bytes = config.host_memory_bytes.unwrap_or_else(|| Host::read().limit_bytes / 2);
        let ledger = Ledger::new(DeviceChoice::Cpu, budget_bytes, 0);
        (budget_bytes > 0).then(|| Arc::new(Self { ledger, config: config.clone(), cpu: Mutex::default() }))
    }

    /// Its threads start when it is first needed.
    pub fn cpu(&self) -> Result<Arc<Queue>> {
        let mut cpu = self.cpu.lock();
        if let Some(cpu) = &*cpu {
            return Ok(cpu.clone());
        }
        let ledger = self.ledger.clone();
        let open = move |config: &DeviceConfig| Cpu::open(config).map(|cpu| cpu.drawing_on(ledger));
        Ok(cpu.insert(crate::worker::start(DeviceChoice::Cpu, &self.config, open)?).clone())
    }

    pub fn started_cpu(&self) -> Option<Arc<Queue>> {
        self.cpu.lock().clone()
    }
}
