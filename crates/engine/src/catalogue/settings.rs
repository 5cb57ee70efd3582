//! A collection's settings: a small text that a protocol keeps with it, and that the engine never reads.

use std::sync::Arc;

use truenear_core::limits::SETTINGS_BYTES_MAX;
use truenear_core::{RequestError, work};

use crate::{Collection, EngineError, Result};

pub fn check(settings: &str) -> Result<(), RequestError> {
    RequestError::check_size("the collection's settings", settings.len(), SETTINGS_BYTES_MAX)
}

impl Collection {
    /// Empty unless some were given. They are in memory, and in snapshots.
    pub fn settings(&self) -> Result<Arc<str>> {
        Ok(self.0.log()?.settings())
    }

    /// Replaces the settings durably, unless `edit` fails. No other change comes between what it reads and
    /// what it gives.
    pub async fn update_settings<E: From<EngineError> + Send + 'static>(
        &self,
        edit: impl FnOnce(&str) -> Result<String, E> + Send + 'static,
    ) -> Result<(), E> {
        self.rights().check_write_whole().map_err(EngineError::from)?;
        let state = self.0.clone();
        work::block(move || {
            let writer = state.writer()?;
            let edited = edit(&writer.log.settings());
            if let Ok(settings) = &edited {
                check(settings)?;
                writer.log.set_settings(settings)?;
            }
            Ok(edited.map(drop))
        })
        .await?
    }
}
