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
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    specs: HashSet<Spec>,
    claims: usize,
}

pub(super) struct Claim<'a>(&'a Claims, Vec<Spec>);

impl Claims {
    /// Waits until no other request has claimed any of these, and fewer than `claims_max` hold a claim. The caller must
    /// hold none here.
    pub fn claim(
        &self,
        specs: Vec<Spec>,
        claims_max: usize,
        deadline: Option<Instant>,
    ) -> Result<Claim<'_>, IndexError> {
        let is_free =
            |state: &State| state.claims < claims_max && !specs.iter().any(|it| state.specs.contains(it));
        let mut state = self.state.lock();
        while !is_free(&state) {
            drop(state);
            work::idle(|| {
                self.released.wait_while_for(&mut self.state.lock(), |state| !is_free(state), CHECK_EVERY)
            });
            check_deadline(deadline)?;
            state = self.state.lock();
        }
        state.specs.extend(specs.iter().cloned());
        state.claims += 1;
        Ok(Claim(self, specs))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        self.1.iter().for_each(|spec| _ = state.specs.remove(spec));
        state.claims -= 1;
        self.0.released.notify_all();
    }
}
