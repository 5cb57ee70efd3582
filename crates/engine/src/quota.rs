//! The most that a collection may hold. Its own limits are the member `quota` of its settings.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub points_max: Option<u64>,
    /// Of its points' vectors and payloads, as they are stored.
    pub bytes_max: Option<u64>,
}

impl Quota {
    /// The limits that a collection's settings give.
    pub(crate) fn of_settings(settings: &str) -> Self {
        #[derive(Deserialize)]
        struct Settings {
            quota: Quota,
        }
        serde_json::from_str(settings).map_or_else(|_| Self::default(), |Settings { quota }| quota)
    }

    /// These limits, with those of `other` where there is none.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            points_max: self.points_max.or(other.points_max),
            bytes_max: self.bytes_max.or(other.bytes_max),
        }
    }

    /// Puts the limits that are given into `settings`, where 0 removes one.
    pub(crate) fn change(self, settings: &str) -> serde_json::Result<String> {
        let Self { points_max, bytes_max } = self.or(Self::of_settings(settings));
        let [points_max, bytes_max] = [points_max, bytes_max].map(|limit| limit.filter(|&limit| limit > 0));
        let mut members: Map<String, Value> =
            serde_json::from_str(if settings.is_empty() { "{}" } else { settings })?;
        match (Self { points_max, bytes_max }) {
            none if none == Self::default() => members.remove("quota"),
            quota => members.insert("quota".to_owned(), serde_json::to_value(quota)?),
        };
        serde_json::to_string(&members)
    }
}
