//! The schema of the filter language, whose parser is `truenear_core::Filter::parse`.
#![allow(dead_code, reason = "these types are described, and never made")]

use schemars::JsonSchema;

use super::schemas::Id;

macro_rules! objects {
    ($($(#[$doc:meta])* $name:ident { $($member:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(JsonSchema)]
        #[schemars(deny_unknown_fields)]
        pub struct $name { $($member: $type),* }
    )*};
}

macro_rules! choices {
    ($($name:ident = $($variant:ident($type:ty))|*;)*) => {$(
        #[derive(JsonSchema)]
        #[schemars(untagged)]
        pub enum $name { $($variant($type)),* }
    )*};
}

objects! {
    /// Which points to consider. All of its clauses must hold.
    Filter {
        must: Option<Conditions>,
        should: Option<Conditions>,
        must_not: Option<Conditions>,
        min_should: Option<MinShould>
    }
    MinShould { conditions: Conditions, min_count: u64 }
    /// Exactly one test of the values at `key`.
    KeyCondition {
        key: String,
        r#match: Option<Match>,
        range: Option<Range>,
        values_count: Option<CountRange>,
        geo_bounding_box: Option<GeoBox>,
        geo_radius: Option<GeoCircle>,
        geo_polygon: Option<GeoPolygon>,
        is_empty: Option<bool>,
        is_null: Option<bool>
    }
    /// Exactly one test of a whole point.
    PointCondition {
        has_id: Option<Vec<Id>>,
        has_vector: Option<String>,
        nested: Option<Nested>,
        is_empty: Option<Key>,
        is_null: Option<Key>
    }
    Key { key: String }
    Nested { key: String, filter: Box<Filter> }
    /// Exactly one of its members.
    Match {
        value: Option<Term>,
        any: Option<Vec<Term>>,
        except: Option<Vec<Term>>,
        text: Option<String>,
        text_any: Option<String>,
        phrase: Option<String>
    }
    /// Bounds that are all numbers, or all datetimes.
    Range { gt: Option<Bound>, gte: Option<Bound>, lt: Option<Bound>, lte: Option<Bound> }
    CountRange { gt: Option<f64>, gte: Option<f64>, lt: Option<f64>, lte: Option<f64> }
    GeoPoint { lat: f64, lon: f64 }
    GeoBox { top_left: GeoPoint, bottom_right: GeoPoint }
    /// The radius is in metres.
    GeoCircle { center: GeoPoint, radius: f64 }
    GeoPolygon { exterior: GeoRing, interiors: Option<Vec<GeoRing>> }
    GeoRing { points: Vec<GeoPoint> }
}

choices! {
    Conditions = Many(Vec<Condition>) | One(Box<Condition>);
    Condition = Key(Box<KeyCondition>) | Point(PointCondition) | Filter(Filter);
    Term = Text(String) | Integer(serde_json::Number) | Boolean(bool);
    Bound = Number(f64) | Datetime(String);
}
