//! The schemas of filters and of formulas, whose parsers are in `truenear_core`.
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
        slice: Option<Slice>,
        nested: Option<Nested>,
        is_empty: Option<Key>,
        is_null: Option<Key>
    }
    Key { key: String }
    /// One of `total` disjoint parts of all ids.
    Slice { total: u32, index: u32 }
    Nested { key: String, filter: Box<Filter> }
    /// Exactly one of its members.
    Match {
        value: Option<Term>,
        any: Option<Vec<Term>>,
        except: Option<Vec<Term>>,
        prefix: Option<String>,
        substring: Option<String>,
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

    /// Exactly one of its members.
    Operation {
        sum: Option<Vec<Expression>>,
        mult: Option<Vec<Expression>>,
        max: Option<Vec<Expression>>,
        min: Option<Vec<Expression>>,
        neg: Option<Expression>,
        abs: Option<Expression>,
        sqrt: Option<Expression>,
        exp: Option<Expression>,
        log10: Option<Expression>,
        ln: Option<Expression>,
        acosh: Option<Expression>,
        pow: Option<Power>,
        div: Option<Quotient>,
        lin_decay: Option<Decay>,
        exp_decay: Option<Decay>,
        gauss_decay: Option<Decay>,
        geo_distance: Option<GeoDistance>,
        datetime: Option<String>,
        datetime_key: Option<String>
    }
    Power { base: Expression, exponent: Expression }
    Quotient { left: Expression, right: Expression, by_zero_default: Option<f64> }
    /// 1 where `x` is at `target`, and `midpoint` where it is `scale` away.
    Decay { x: Expression, target: Option<Expression>, scale: Option<f64>, midpoint: Option<f64> }
    /// In metres, to the nearest place under the key `to`.
    GeoDistance { origin: GeoPoint, to: String }
}

choices! {
    Conditions = Many(Vec<Condition>) | One(Box<Condition>);
    Condition = Key(Box<KeyCondition>) | Point(PointCondition) | Filter(Filter);
    Term = Text(String) | Integer(serde_json::Number) | Boolean(bool);
    Expression = Constant(f64) | Variable(String) | Operation(Box<Operation>) | Condition(Box<Condition>);
    Bound = Number(f64) | Datetime(String);
}
