//! Values kept in memory for the tests that no device runs, so that a new constant reads no payload.

use std::sync::Arc;

use truenear_core::filter::{GeoPoint, Json, Key, Test, TextQuery};
use truenear_core::{Label, Paged};

/// What one label holds under a key.
#[derive(Clone, Default, PartialEq)]
pub(super) enum HostValue {
    #[default]
    Nothing,
    /// Folded strings, one a line.
    Texts(Arc<str>),
    Place(GeoPoint),
    Places(Arc<[GeoPoint]>),
    /// A JSON array of objects, as text, which is several times smaller than a tree.
    Objects(Arc<[u8]>),
}

impl HostValue {
    pub fn texts(values: &[&Json]) -> Self {
        let folded: Vec<_> = values.iter().filter_map(|value| value.as_text()).map(TextQuery::fold).collect();
        if folded.is_empty() { Self::Nothing } else { Self::Texts(folded.join("\n").into()) }
    }

    pub fn places(values: &[&Json]) -> Self {
        let places: Vec<_> = values.iter().filter_map(|value| value.as_geo_point()).collect();
        match places[..] {
            [] => Self::Nothing,
            [only] => Self::Place(only),
            _ => Self::Places(places.into()),
        }
    }

    pub fn objects(key: &Key, payload: &Json) -> Self {
        let mut objects = Vec::new();
        key.each_object(payload, |object| objects.push(object));
        match serde_json::to_vec(&objects) {
            Ok(text) if !objects.is_empty() => Self::Objects(text.into()),
            _ => Self::Nothing,
        }
    }

    fn passes(&self, test: &Test) -> bool {
        match (self, test) {
            (Self::Texts(lines), Test::Text(query)) => {
                lines.split('\n').any(|line| query.matches_folded(line))
            }
            (Self::Place(place), Test::Geo(shape)) => shape.contains(*place),
            (Self::Places(places), Test::Geo(shape)) => places.iter().any(|&place| shape.contains(place)),
            (Self::Objects(text), Test::Nested(filter)) => {
                Json::of_stored(text, &|_| true).elements().iter().any(|object| filter.matches_object(object))
            }
            _ => false,
        }
    }

    fn heap_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 32;
        match self {
            Self::Nothing | Self::Place(_) => 0,
            Self::Texts(lines) => OVERHEAD_BYTES + lines.len(),
            Self::Places(places) => OVERHEAD_BYTES + size_of_val(&**places),
            Self::Objects(text) => OVERHEAD_BYTES + text.len(),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct HostColumn {
    values: Paged<HostValue>,
    heap_bytes: usize,
}

impl HostColumn {
    pub fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<HostValue>() + self.heap_bytes
    }

    pub(super) fn set(&mut self, label: Label, value: HostValue) {
        let old = self.values.get(label as usize).unwrap_or(&HostValue::Nothing);
        if *old != value {
            self.heap_bytes = self.heap_bytes + value.heap_bytes() - old.heap_bytes();
            self.values.set(label as usize, value);
        }
    }

    pub fn passes(&self, label: Label, test: &Test) -> bool {
        self.values.get(label as usize).is_some_and(|value| value.passes(test))
    }
}
