//! Places and areas on the Earth.

use std::hash::{Hash, Hasher};

use super::{FilterError, Number};

/// The mean radius of the Earth.
const EARTH_RADIUS_METRES: f64 = 6_371_008.8;

/// A latitude and a longitude, in degrees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GeoPoint {
    pub lat: f64,
    pub lon: f64,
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
    pub(crate) fn metres_to(self, other: Self) -> f64 {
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

/// Degrees, with their ends. It crosses the 180th meridian if `west` is above `east`.
#[derive(Debug, Clone, Copy)]
pub struct GeoBounds {
    pub south: f64,
    pub north: f64,
    pub west: f64,
    pub east: f64,
}

impl GeoShape {
    /// Every place that it contains, of those within ±90 and ±180, is within these.
    pub fn bounds(&self) -> GeoBounds {
        match self {
            Self::Box { top_left, bottom_right } => GeoBounds {
                south: bottom_right.lat,
                north: top_left.lat,
                west: top_left.lon,
                east: bottom_right.lon,
            },
            Self::Circle { center, radius_metres } => {
                // The margin is far more than the rounding of `metres_to`.
                let reach = (radius_metres.to_f64() / EARTH_RADIUS_METRES).to_degrees() * 1.001 + 1e-6;
                let (south, north) = (center.lat - reach, center.lat + reach);
                if south <= -90.0 || north >= 90.0 {
                    return GeoBounds { south, north, west: -180.0, east: 180.0 };
                }
                let sine = reach.to_radians().sin() / center.lat.to_radians().cos();
                let width = sine.min(1.0).asin().to_degrees();
                let wrapped = |lon: f64| (lon + 180.0).rem_euclid(360.0) - 180.0;
                GeoBounds {
                    south,
                    north,
                    west: wrapped(center.lon - width),
                    east: wrapped(center.lon + width),
                }
            }
            Self::Polygon { exterior, .. } => {
                let span = |of: fn(&GeoPoint) -> f64| {
                    exterior.iter().map(of).fold((180.0, -180.0), |(min, max), it| (it.min(min), it.max(max)))
                };
                let ((south, north), (west, east)) = (span(|point| point.lat), span(|point| point.lon));
                GeoBounds { south, north, west, east }
            }
        }
    }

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
