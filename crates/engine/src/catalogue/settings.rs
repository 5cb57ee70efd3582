//! A collection's settings: a small text that a protocol keeps with it.

use std::sync::Arc;

use truenear_core::limits::SETTINGS_BYTES_MAX;
use truenear_core::{Query, RequestError, work};
use truenear_store::CollectionChange;

use crate::shards::Slices;
use crate::view::recall::with_recall;
use crate::{Collection, EngineError, Layout, Quota, Result, Sharding};

pub fn check(settings: &str) -> Result<(), RequestError> {
    RequestError::check_size("the collection's settings", settings.len(), SETTINGS_BYTES_MAX)
}

impl Collection {
    /// Empty unless some were given. They are in memory, and in snapshots.
    pub fn settings(&self) -> Result<Arc<str>> {
        Ok(self.0.log()?.settings())
    }

    /// Sets, durably, the recall of the searches that give none. At 1 they are exact, as they are at first.
    pub async fn set_recall(&self, recall: f32) -> Result<()> {
        Query::check_recall(recall)?;
        let unreadable = || EngineError::Internal("the collection's settings are not a JSON object");
        self.update_settings(move |settings| with_recall(settings, recall).ok_or_else(unreadable)).await
    }

    /// Changes, durably, the limits that are given. At 0 the server's applies again.
    pub async fn change_quota(&self, changes: Quota) -> Result<()> {
        // A token that may write the whole collection still must not raise its own quota.
        self.caller().permissions.check_manage()?;
        let unreadable = |_| EngineError::Internal("the collection's settings are not a JSON object");
        self.update_settings(move |settings| changes.change(settings).map_err(unreadable)).await
    }

    /// Changes, durably, the numbers that are given. Shards then move in the background.
    pub async fn change_sharding(&self, changes: Sharding) -> Result<()> {
        self.caller().permissions.check_manage()?;
        changes.check()?;
        if self.layout()?.is_none() {
            let rule = "and `replicas` can change only in a cluster's collection that was created with them";
            return Err(RequestError::rule("shards", rule).into());
        }
        let (shared, bytes) = (&self.0.shared, self.0.view()?.dense_bytes(Slices::ALL));
        let network = shared.network("shards")?;
        shared.survey(network).await;
        let mut load = shared.load(network, network.last_statuses());
        self.update_settings(move |settings| {
            let layout = Layout::of_settings(settings).ok_or(EngineError::Internal("the layout is gone"))?;
            load.remove(&layout, bytes);
            load.place(layout.resized(changes)).put_in(settings)
        })
        .await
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
            let mut writer = state.writer()?;
            let edited = edit(&writer.log.settings());
            if let Ok(settings) = &edited {
                check(settings)?;
                writer.change(&state, CollectionChange::Settings(settings.clone()))?;
                drop(writer);
                state.prepare_columns(&[]);
            }
            Ok(edited.map(drop))
        })
        .await?
    }
}
