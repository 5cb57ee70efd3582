//! Places and areas on the Earth.

use std::hash::{Hash, Hasher};

use super::{FilterError, Number};

/// The mean radius of the Earth.
const EARTH_RADIUS_METRES: f64 = 6_371_008.8;

/// A latitude and a longitude, in degrees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GeoPoint {
    pub(super) lat: f64,
    pub(super) lon: f64,
}

// Neither the constructor nor JSON admits a NaN.
impl Eq for GeoPoint {}

impl Hash for GeoPoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        [self.lat, self.lon].map(Number::Float).hash(state);
    }
}

impl GeoPoint {
    pub fn new(lat: f64, lon: f64) -> Result<Self, FilterError> {
        if lat.abs() <= 90.0 && lon.abs() <= 180.0 {
            return Ok(Self { lat, lon });
        }
        Err(FilterError::invalid(format!("lat {lat:?} must lie within ±90, and lon {lon:?} within ±180")))
    }

    /// Along a great circle, by the haversine formula.
    fn metres_to(self, other: Self) -> f64 {
        let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
        let shrink = self.lat.to_radians().cos() * other.lat.to_radians().cos();
        let angle = haversine(other.lat - self.lat) + shrink * haversine(other.lon - self.lon);
        2.0 * EARTH_RADIUS_METRES * angle.sqrt().min(1.0).asin()
    }
}

/// An area, without its edge.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum GeoShape {
    /// It crosses the 180th meridian if its left side is east of its right.
    Box {
        top_left: GeoPoint,
        bottom_right: GeoPoint,
    },
    Circle {
        center: GeoPoint,
        radius_metres: Number,
    },
    /// Sides are straight in latitude and longitude. Each ring ends where it starts.
    Polygon {
        exterior: Vec<GeoPoint>,
        interiors: Vec<Vec<GeoPoint>>,
    },
}

impl GeoShape {
    pub fn contains(&self, point: GeoPoint) -> bool {
        match self {
            Self::Box { top_left, bottom_right } => {
                let (past_left, before_right) = (point.lon > top_left.lon, point.lon < bottom_right.lon);
                let wraps = top_left.lon > bottom_right.lon;
                (if wraps { past_left || before_right } else { past_left && before_right })
                    && point.lat > bottom_right.lat
                    && point.lat < top_left.lat
            }
            Self::Circle { center, radius_metres } => center.metres_to(point) < radius_metres.to_f64(),
            Self::Polygon { exterior, interiors } => {
                side_of(exterior, point) == Side::Inside
                    && interiors.iter().all(|hole| side_of(hole, point) == Side::Outside)
            }
        }
    }
}

#[derive(PartialEq)]
enum Side {
    Inside,
    Edge,
    Outside,
}

/// Counts how often `ring` winds around `point`.
fn side_of(ring: &[GeoPoint], point: GeoPoint) -> Side {
    let between = |a: f64, b: f64, value: f64| a.min(b) <= value && value <= a.max(b);
    let mut winding = 0;
    for (from, to) in ring.iter().zip(ring.iter().skip(1)) {
        if !between(from.lat, to.lat, point.lat) {
            continue;
        }
        let turn =
            (to.lon - from.lon) * (point.lat - from.lat) - (to.lat - from.lat) * (point.lon - from.lon);
        if turn == 0.0 && between(from.lon, to.lon, point.lon) {
            return Side::Edge;
        }
        winding +=
            i32::from(turn > 0.0 && point.lat < to.lat) - i32::from(turn < 0.0 && point.lat < from.lat);
    }
    if winding == 0 { Side::Outside } else { Side::Inside }
}
