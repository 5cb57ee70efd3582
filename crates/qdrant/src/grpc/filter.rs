//! Filters from their messages.

use prost_types::Timestamp;
use qdrant_client::qdrant as pb;
use truenear_core::Filter;
use truenear_core::filter::{
    Condition, Datetime, GeoPoint, GeoShape, Key, MinShould, Number, Range, Slice, Term, Terms, Test,
    TextMode, TextQuery,
};

use super::values::{each, id, needed};
use crate::error::{Error, Result};
use crate::request::Where;

pub fn read(given: Option<pb::Filter>) -> Result<Option<Where>> {
    let Some(given) = given else { return Ok(None) };
    let filter = filter(given)?;
    filter.validate()?;
    Ok(Some(Where(filter.into())))
}

/// The decoder bounds the depth.
fn filter(pb::Filter { should, must, must_not, min_should }: pb::Filter) -> Result<Filter> {
    let min_should = min_should.map(|pb::MinShould { conditions, min_count }| {
        let min_count = min_count.try_into().unwrap_or(u32::MAX);
        each(conditions, condition).map(|conditions| MinShould { conditions, min_count })
    });
    Ok(Filter {
        must: each(must, condition)?,
        should: each(should, condition)?,
        must_not: each(must_not, condition)?,
        min_should: min_should.transpose()?,
    })
}

pub fn condition(given: pb::Condition) -> Result<Condition> {
    use pb::condition::ConditionOneOf as Kind;
    let keyed = |key: &str, test| Ok(Condition::field(Key::parse(key)?, test));
    match needed("condition", given.condition_one_of)? {
        Kind::Field(field) => field_condition(field),
        Kind::IsEmpty(empty) => keyed(&empty.key, Test::IsEmpty),
        Kind::IsNull(null) => keyed(&null.key, Test::IsNull),
        Kind::Nested(nested) => keyed(&nested.key, Test::Nested(filter(needed("filter", nested.filter)?)?)),
        Kind::HasId(ids) => each(ids.has_id, id).map(Condition::HasId),
        Kind::HasVector(name) => Ok(Condition::HasVector(name.has_vector)),
        Kind::Filter(inner) => filter(inner).map(Condition::Filter),
        Kind::Slice(pb::SliceCondition { total, index }) => Ok(Condition::Slice(Slice { total, index })),
    }
}

fn field_condition(field: pb::FieldCondition) -> Result<Condition> {
    let pb::FieldCondition {
        key,
        r#match,
        range,
        geo_bounding_box,
        geo_radius,
        values_count,
        geo_polygon,
        datetime_range,
        is_empty,
        is_null,
    } = field;
    let count = |count: u64| Ok(Number::Int(count.into()));
    let values = [
        r#match.map(matching),
        range.map(|it| bounds([it.gt, it.gte, it.lt, it.lte], number).map(Test::Range)),
        datetime_range.map(|it| bounds([it.gt, it.gte, it.lt, it.lte], datetime).map(Test::DatetimeRange)),
        geo_bounding_box.map(|area| {
            Ok(Test::Geo(GeoShape::Box {
                top_left: place(area.top_left)?,
                bottom_right: place(area.bottom_right)?,
            }))
        }),
        geo_radius.map(|circle| {
            let radius_metres = number(circle.radius.into())?;
            Ok(Test::Geo(GeoShape::Circle { center: place(circle.center)?, radius_metres }))
        }),
        geo_polygon.map(|polygon| {
            let ring = |line: pb::GeoLineString| each(line.points, |point| place(Some(point)));
            let exterior = ring(needed("exterior", polygon.exterior)?)?;
            Ok(Test::Geo(GeoShape::Polygon { exterior, interiors: each(polygon.interiors, ring)? }))
        }),
    ];
    let shapes = [
        values_count.map(|it| bounds([it.gt, it.gte, it.lt, it.lte], count).map(Test::ValuesCount)),
        is_empty.map(|wanted| Ok(Test::has_empty_value(wanted))),
        is_null.map(|wanted| Ok(if wanted { Test::IsNull } else { Test::IsNotNull })),
    ];
    let shapes = shapes.into_iter().flatten().collect::<Result<_>>()?;
    let values = values.into_iter().flatten().collect::<Result<_>>()?;
    Condition::of_several(&Key::parse(&key)?, shapes, values)
        .ok_or_else(|| Error::malformed("a field condition", "it needs a test"))
}

fn matching(given: pb::Match) -> Result<Test> {
    use pb::r#match::MatchValue as Kind;
    let keywords =
        |all: Vec<String>| all.into_iter().map(|text| Term::Keyword(text.into())).collect::<Terms>();
    let integers = |all: Vec<i64>| all.into_iter().map(|value| Term::Int(value.into())).collect::<Terms>();
    Ok(match needed("match", given.match_value)? {
        Kind::Keyword(text) => Test::AnyOf(keywords(vec![text])),
        Kind::Integer(value) => Test::AnyOf(integers(vec![value])),
        Kind::Boolean(value) => Test::AnyOf(Terms::from_iter([Term::Bool(value)])),
        Kind::Keywords(list) => Test::AnyOf(keywords(list.strings)),
        Kind::Integers(list) => Test::AnyOf(integers(list.integers)),
        Kind::ExceptKeywords(list) => Test::Except(keywords(list.strings)),
        Kind::ExceptIntegers(list) => Test::Except(integers(list.integers)),
        Kind::Text(text) => Test::Text(TextQuery::new(TextMode::All, &text)?),
        Kind::TextAny(text) => Test::Text(TextQuery::new(TextMode::Any, &text)?),
        Kind::Phrase(text) => Test::Text(TextQuery::new(TextMode::Phrase, &text)?),
        Kind::Prefix(text) => Test::Prefix(text.into()),
        Kind::Substring(text) => Test::Substring(text.into()),
    })
}

fn bounds<A, B>(given: [Option<A>; 4], convert: impl Fn(A) -> Result<B>) -> Result<Range<B>> {
    let [gt, gte, lt, lte] = given.map(|bound| bound.map(&convert).transpose());
    Ok(Range { gt: gt?, gte: gte?, lt: lt?, lte: lte? })
}

/// An infinite bound, which only gRPC can carry, is as good as the largest finite one.
pub fn number(value: f64) -> Result<Number> {
    if value.is_nan() {
        return Err(Error::malformed("a bound", "NaN is not a number"));
    }
    Ok(Number::Float(value.clamp(f64::MIN, f64::MAX)))
}

pub fn datetime(Timestamp { seconds, nanos }: Timestamp) -> Result<Datetime> {
    let micros =
        seconds.checked_mul(1_000_000).and_then(|micros| micros.checked_add(i64::from(nanos) / 1000));
    micros.map(Datetime).ok_or_else(|| Error::malformed("a timestamp", "it is out of range"))
}

pub fn place(point: Option<pb::GeoPoint>) -> Result<GeoPoint> {
    let pb::GeoPoint { lon, lat } = needed("a place", point)?;
    Ok(GeoPoint::new(lat, lon)?)
}
