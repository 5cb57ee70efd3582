//! A collection's default recall, which is the member `recall` of its settings.

use std::sync::Arc;

use serde_json::{Map, Value};

const MEMBER: &str = "recall";

#[derive(Clone, Default)]
pub struct DefaultRecall {
    /// `None` if searches are exact.
    pub value: Option<f32>,
    /// The settings that it was read from.
    settings: Arc<str>,
}

impl DefaultRecall {
    pub fn follow(&mut self, settings: Arc<str>) {
        if !Arc::ptr_eq(&settings, &self.settings) {
            let stored = serde_json::from_str::<Value>(&settings).ok().and_then(|it| it[MEMBER].as_f64());
            *self = Self {
                value: stored.map(|recall| recall as f32).filter(|it| (0.5..1.0).contains(it)),
                settings,
            };
        }
    }

    /// The same settings with this recall, unless they are no JSON object.
    pub fn written(settings: &str, recall: f32) -> Option<String> {
        let mut members: Map<String, Value> =
            if settings.is_empty() { Map::new() } else { serde_json::from_str(settings).ok()? };
        members.remove(MEMBER);
        members.extend((recall < 1.0).then(|| (MEMBER.to_owned(), recall.into())));
        Some(Value::Object(members).to_string())
    }
}
