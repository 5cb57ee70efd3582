//! A collection's default recall, which is the member `recall` of its settings.

use serde_json::{Map, Value};

const MEMBER: &str = "recall";

/// `None` if searches are exact.
pub fn recall_in(settings: &str) -> Option<f32> {
    let stored = serde_json::from_str::<Value>(settings).ok()?[MEMBER].as_f64()? as f32;
    (0.5..1.0).contains(&stored).then_some(stored)
}

/// The same settings with this recall, unless they are no JSON object.
pub fn with_recall(settings: &str, recall: f32) -> Option<String> {
    let mut members: Map<String, Value> =
        if settings.is_empty() { Map::new() } else { serde_json::from_str(settings).ok()? };
    members.remove(MEMBER);
    members.extend((recall < 1.0).then(|| (MEMBER.to_owned(), recall.into())));
    Some(Value::Object(members).to_string())
}
