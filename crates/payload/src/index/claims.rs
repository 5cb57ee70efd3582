//! Lets the requests that need the same column make it once, while those that need others go on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use truenear_core::work;

use crate::column::Spec;
use crate::error::{IndexError, check_deadline};

/// How often a request that waits looks whether it is still wanted.
const CHECK_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Claims {
    claimed: Mutex<HashSet<Spec>>,
    released: Condvar,
}

pub(super) struct Claim<'a>(&'a Claims, Vec<Spec>);

impl Claims {
    /// Waits until no other request has claimed any of these. The caller must hold no claim here.
    pub fn claim(&self, specs: Vec<Spec>, deadline: Option<Instant>) -> Result<Claim<'_>, IndexError> {
        let is_free = |claimed: &HashSet<Spec>| !specs.iter().any(|spec| claimed.contains(spec));
        let mut claimed = self.claimed.lock();
        while !is_free(&claimed) {
            drop(claimed);
            work::idle(|| {
                let mut claimed = self.claimed.lock();
                self.released.wait_while_for(&mut claimed, |claimed| !is_free(claimed), CHECK_EVERY);
            });
            check_deadline(deadline)?;
            claimed = self.claimed.lock();
        }
        claimed.extend(specs.iter().cloned());
        Ok(Claim(self, specs))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut claimed = self.0.claimed.lock();
        self.1.iter().for_each(|spec| _ = claimed.remove(spec));
        self.0.released.notify_all();
    }
}
