//! The bound on work waiting for a device.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{DeviceError, Result};
use crate::{DeviceChoice, DeviceConfig};

#[derive(Debug)]
pub(crate) struct Admission {
    device: DeviceChoice,
    queries_max: usize,
    bytes_max: usize,
    held: Mutex<Share>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Share {
    queries: usize,
    bytes: usize,
}

/// A request's place in the queue, given up when dropped.
#[derive(Debug, Default)]
pub(crate) struct Ticket(Option<(Arc<Admission>, Share)>);

impl Admission {
    pub fn new(device: DeviceChoice, config: &DeviceConfig) -> Arc<Self> {
        let (queries_max, bytes_max) = (config.queue_queries_max, config.queue_bytes_max);
        Arc::new(Self { device, queries_max, bytes_max, held: Mutex::default() })
    }

    pub fn admit(self: &Arc<Self>, queries: usize, bytes: usize) -> Result<Ticket> {
        let mut held = self.held.lock();
        let after = Share { queries: held.queries + queries, bytes: held.bytes + bytes };
        // Refusing a request for its size alone would be refusing it for ever.
        if held.queries > 0 && (after.queries > self.queries_max || after.bytes > self.bytes_max) {
            let Self { device, queries_max, bytes_max, .. } = **self;
            return Err(DeviceError::QueueFull { device, queries_max, bytes_max });
        }
        *held = after;
        Ok(Ticket(Some((self.clone(), Share { queries, bytes }))))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some((admission, share)) = &self.0 {
            let mut held = admission.held.lock();
            held.queries -= share.queries;
            held.bytes -= share.bytes;
        }
    }
}
