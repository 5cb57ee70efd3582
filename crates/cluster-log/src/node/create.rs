//! Creating a slot, and learning whether that happened.

use std::time::Duration;

use crate::env::sleep;
use crate::slot::SealedSlot;
use crate::{Condition, Env, Head, Key, LogError, Result};

/// How long a node tries to learn whether its slot was created.
const DECIDE_LIMIT: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

impl SealedSlot {
    /// Creates its object. Gives false if another node's is there, and ours never was.
    pub async fn create(&self, env: &impl Env) -> Result<bool> {
        let deadline = env.now() + DECIDE_LIMIT;
        loop {
            match self.try_to_create(env).await {
                Ok(is_ours) => return Ok(is_ours),
                Err(LogError::Bucket(_)) if env.now() < deadline => sleep(env, RETRY_PAUSE).await,
                Err(error) => return Err(LogError::OutcomeUnknown(error.to_string())),
            }
        }
    }

    async fn try_to_create(&self, env: &impl Env) -> Result<bool> {
        let key = Key::Slot(self.slot.number);
        let failure = match env.put(key, self.bytes.clone(), Condition::Absent).await {
            Ok(true) => return Ok(true),
            Ok(false) => LogError::Bucket(format!("{key} could be neither created nor read")),
            Err(error) => error,
        };
        if env.get(key).await?.ok_or(failure)?.bytes == self.bytes {
            return Ok(true);
        }
        // Below the floor, ours may have been there and been deleted.
        Head::check_kept(env, self.slot.number).await.map(|()| false)
    }
}
