//! Pins host memory for a card, from any thread. It takes milliseconds, which the worker cannot spare.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::ptr::null_mut;

use truenear_device::{Pinned, Pinner};

use super::api::{Api, HOST_REGISTER_MAPPED, VendorCalls};

#[derive(Clone, Copy)]
pub(crate) struct CardPinner {
    pub api: &'static Api,
    pub device: c_int,
}

impl fmt::Debug for CardPinner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "card {}", self.device)
    }
}

/// Makes a card current on this thread, and keeps its context alive.
struct ContextGuard(CardPinner);

impl ContextGuard {
    fn new(card: CardPinner) -> Option<Self> {
        // SAFETY: `context` is a valid place for the answer, and the second call gets the first one's handle.
        unsafe {
            match &card.api.vendor {
                VendorCalls::Hip(hip, _) => ((hip.device_set)(card.device) == 0).then(|| Self(card)),
                VendorCalls::Cuda(cuda) => {
                    let mut context = null_mut();
                    let guard =
                        ((cuda.context_retain)(&mut context, card.device) == 0).then(|| Self(card))?;
                    ((cuda.context_set)(context) == 0).then_some(guard)
                }
            }
        }
    }
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if let VendorCalls::Cuda(cuda) = &self.0.api.vendor {
            // SAFETY: this balances the retain in `new`.
            unsafe { (cuda.context_release)(self.0.device) };
        }
    }
}

struct Registered {
    guard: ContextGuard,
    host: usize,
    address: u64,
}

impl Pinner for CardPinner {
    unsafe fn pin(&self, memory: &mut [u8]) -> Option<Box<dyn Pinned>> {
        let (guard, host) = (ContextGuard::new(*self)?, memory.as_mut_ptr().cast::<c_void>());
        let check = |status| {
            if status != 0 {
                tracing::debug!(reason = self.api.describe(status), "host memory was not pinned");
            }
            (status == 0).then_some(())
        };
        // SAFETY: the caller keeps the memory until it is unregistered, and `address` is a valid place for the answer.
        unsafe {
            check((self.api.host_register)(host, memory.len(), HOST_REGISTER_MAPPED))?;
            let mut registered = Registered { guard, host: host.expose_provenance(), address: 0 };
            check((self.api.host_address)(&mut registered.address, host, 0))?;
            Some(Box::new(registered))
        }
    }
}

impl Pinned for Registered {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        let (card, host) = (self.guard.0, std::ptr::with_exposed_provenance_mut(self.host));
        let _here = ContextGuard::new(card);
        // SAFETY: `pin` registered this address, and no queued work reads it.
        unsafe { (card.api.host_unregister)(host) };
    }
}
