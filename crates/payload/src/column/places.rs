//! The column behind geo conditions: each label's places, and an index of them by band of latitude and by longitude.

use std::sync::Arc;

use immutable_chunkmap::set::Set;
use truenear_core::filter::{GeoBounds, GeoPoint, GeoShape, Json};
use truenear_core::{Label, Paged};

use super::CHUNK_LEN;
use crate::bits::LabelSet;
use crate::work::WorkLimit;

/// A band is about 1.7 km high.
const BANDS_A_DEGREE: f64 = 64.0;
/// The band of the places that are not on the Earth, which no bounds rule out.
const ODD_BAND: u32 = 0;
/// An area that may hold more than one label in this many is left to a pass over all, on several cores.
const CANDIDATE_SHARE: usize = 32;
const CANDIDATES_MIN: usize = 1024;

/// A band, a longitude within it, and a label with a place there.
type Entry = (u32, u32, Label);

#[derive(Clone, Default, PartialEq)]
enum Held {
    #[default]
    Nothing,
    One(GeoPoint),
    Several(Arc<[GeoPoint]>),
}

impl Held {
    fn places(&self) -> &[GeoPoint] {
        match self {
            Self::Nothing => &[],
            Self::One(place) => std::slice::from_ref(place),
            Self::Several(places) => places,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct PlaceColumn {
    by_label: Paged<Held>,
    sorted: Set<Entry, CHUNK_LEN>,
}

fn band(lat: f64) -> u32 {
    1 + ((lat.clamp(-90.0, 90.0) + 90.0) * BANDS_A_DEGREE) as u32
}

fn longitude_code(lon: f64) -> u32 {
    ((lon + 180.0) / 360.0 * f64::from(u32::MAX)) as u32
}

fn entry(place: &GeoPoint, label: Label) -> Entry {
    let is_on_earth = place.lat.abs() <= 90.0 && place.lon.abs() <= 180.0;
    if is_on_earth { (band(place.lat), longitude_code(place.lon), label) } else { (ODD_BAND, 0, label) }
}

impl PlaceColumn {
    pub fn is_empty(&self) -> bool {
        self.sorted.len() == 0
    }

    /// Chunks are taken to be half full.
    pub fn bytes(&self) -> usize {
        self.by_label.capacity() * size_of::<Held>()
            + self.sorted.len() * (2 * size_of::<Entry>() + size_of::<GeoPoint>())
    }

    fn places(&self, label: Label) -> &[GeoPoint] {
        self.by_label.get(label as usize).map_or(&[], Held::places)
    }

    pub(super) fn set(&mut self, label: Label, values: &[&Json]) {
        let new: Vec<_> = values.iter().filter_map(|value| value.as_geo_point()).collect();
        if self.places(label) == new {
            return;
        }
        for place in self.places(label).to_vec() {
            self.sorted.remove_cow(&entry(&place, label));
        }
        for place in &new {
            self.sorted.insert_cow(entry(place, label));
        }
        let held = match new[..] {
            [] => Held::Nothing,
            [only] => Held::One(only),
            _ => Held::Several(new.into()),
        };
        self.by_label.set(label as usize, held);
    }

    pub fn passes(&self, label: Label, shape: &GeoShape) -> bool {
        self.places(label).iter().any(|&place| shape.contains(place))
    }

    /// The labels with a place near the shape, unless they are too many for the index to be of use.
    pub fn candidates(&self, shape: &GeoShape, limit: &mut WorkLimit) -> Option<Vec<Label>> {
        let GeoBounds { south, north, west, east } = shape.bounds();
        let (from, to) = (longitude_code(west), longitude_code(east));
        let spans = if west <= east { vec![(from, to)] } else { vec![(0, to), (from, u32::MAX)] };
        let bands = (band(south)..=band(north)).flat_map(|band| spans.iter().map(move |&span| (band, span)));
        let (mut found, found_max) =
            (Vec::new(), CANDIDATES_MIN.max(self.by_label.capacity() / CANDIDATE_SHARE));
        for (band, (from, to)) in bands.chain([(ODD_BAND, (0, 0))]) {
            let (before, entries) =
                (found.len(), self.sorted.range((band, from, 0)..=(band, to, Label::MAX)));
            found.extend(entries.map(|&(.., label)| label).take(found_max + 1 - before));
            limit.spend(8 + (found.len() - before) / 4).filter(|()| found.len() <= found_max)?;
        }
        found.sort_unstable();
        found.dedup();
        Some(found)
    }

    /// `None` if there are too many candidates, or if that takes more work than `limit` allows.
    pub fn matching(&self, shape: &GeoShape, limit: &mut WorkLimit) -> Option<LabelSet> {
        let corners = match shape {
            GeoShape::Polygon { exterior, interiors } => exterior.len() + interiors.iter().flatten().count(),
            _ => 0,
        };
        let mut found = LabelSet::new(self.by_label.capacity());
        for label in self.candidates(shape, limit)? {
            limit.spend(self.places(label).len() * (3 + corners / 8))?;
            if self.passes(label, shape) {
                found.add(1, [label].into_iter());
            }
        }
        Some(found)
    }
}
