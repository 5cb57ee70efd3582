//! A collection's settings: a small text that a protocol keeps with it, and that the engine never reads.

use std::sync::Arc;

use truenear_core::RequestError;
use truenear_core::limits::SETTINGS_BYTES_MAX;

use crate::{Collection, Result, offload};

pub fn check(settings: &str) -> Result<(), RequestError> {
    RequestError::check_size("the collection's settings", settings.len(), SETTINGS_BYTES_MAX)
}

impl Collection {
    /// Empty unless some were given. They are in memory, and in snapshots.
    pub fn settings(&self) -> Result<Arc<str>> {
        Ok(self.0.log()?.settings())
    }

    /// Replaces the settings durably. No other change comes between what `edit` reads and what it gives.
    pub async fn update_settings(&self, edit: impl FnOnce(&str) -> String + Send + 'static) -> Result<()> {
        let state = self.0.clone();
        offload::blocking(move || {
            let writer = state.writer()?;
            let settings = edit(&writer.log.settings());
            check(&settings)?;
            Ok(writer.log.set_settings(&settings)?)
        })
        .await
    }
}
