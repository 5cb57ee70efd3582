//! Filters as nodes send them. The users' JSON would not do, since it cannot say all that the engine builds.

use serde::{Deserialize, Serialize};
use truenear_core::filter::{
    Condition, Datetime, FieldCondition, GeoPoint, GeoShape, Key, MinShould, Number, Range, Slice, Term,
    Terms, Test, TextMode, TextQuery,
};
use truenear_core::{Filter, PointId};

const MODES: [TextMode; 3] = [TextMode::All, TextMode::Any, TextMode::Phrase];

/// A filter within another is listed before it and named by its place, so the JSON is shallow however they nest.
#[derive(Default, Serialize, Deserialize)]
pub struct Filters {
    nodes: Vec<Clauses>,
    roots: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Clauses([Vec<Sent>; 3], Option<(Vec<Sent>, u32)>);

#[derive(Serialize, Deserialize)]
enum Sent {
    Field(String, SentTest),
    HasId(Vec<PointId>),
    HasVector(String),
    Slice(Slice),
    Filter(usize),
}

#[derive(Serialize, Deserialize)]
enum SentTest {
    AnyOf(Vec<SentTerm>),
    Except(Vec<SentTerm>),
    Prefix(std::sync::Arc<str>),
    Substring(std::sync::Arc<str>),
    Text(usize, String),
    Range([Option<SentNumber>; 4]),
    DatetimeRange([Option<i64>; 4]),
    ValuesCount([Option<SentNumber>; 4]),
    Box([Place; 2]),
    Circle(Place, SentNumber),
    Polygon(Vec<Place>, Vec<Vec<Place>>),
    IsEmpty,
    IsNull,
    IsNotNull,
    Nested(usize),
}

#[derive(Serialize, Deserialize)]
enum SentTerm {
    Bool(bool),
    Int(i128),
    Keyword(std::sync::Arc<str>),
}

/// Floats go as their bits.
#[derive(Serialize, Deserialize)]
enum SentNumber {
    Int(i128),
    Float(u64),
}

type Place = [u64; 2];

impl Filters {
    /// Gives its place among those that were pushed.
    pub fn push(&mut self, filter: &Filter) -> usize {
        let root = self.write(filter);
        self.roots.push(root);
        self.roots.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// Those that were pushed, unless the message is malformed.
    pub fn read(self) -> Option<Vec<Filter>> {
        let mut built = Vec::new();
        for Clauses(clauses, min_should) in self.nodes {
            let mut all = |sent: Vec<Sent>| -> Option<Vec<_>> {
                sent.into_iter().map(|one| read_condition(one, &mut built)).collect()
            };
            let [must, should, must_not] = clauses.map(&mut all);
            let min_should = match min_should {
                Some((conditions, min_count)) => Some(MinShould { conditions: all(conditions)?, min_count }),
                None => None,
            };
            built.push(Some(Filter { must: must?, should: should?, must_not: must_not?, min_should }));
        }
        self.roots.into_iter().map(|at| built.get_mut(at)?.take()).collect()
    }

    fn write(&mut self, Filter { must, should, must_not, min_should }: &Filter) -> usize {
        let mut all = |conditions: &Vec<Condition>| -> Vec<_> {
            conditions.iter().map(|one| self.write_condition(one)).collect()
        };
        let counted = min_should.as_ref().map(|clause| (all(&clause.conditions), clause.min_count));
        let clauses = Clauses([must, should, must_not].map(all), counted);
        self.nodes.push(clauses);
        self.nodes.len() - 1
    }

    fn write_condition(&mut self, condition: &Condition) -> Sent {
        match condition {
            Condition::Field(FieldCondition { key, test }) => {
                Sent::Field(key.to_string(), self.write_test(test))
            }
            Condition::HasId(ids) => Sent::HasId(ids.clone()),
            Condition::HasVector(field) => Sent::HasVector(field.clone()),
            Condition::Slice(slice) => Sent::Slice(*slice),
            Condition::Filter(inner) => Sent::Filter(self.write(inner)),
        }
    }

    fn write_test(&mut self, test: &Test) -> SentTest {
        let term = |term: &Term| match term.clone() {
            Term::Bool(value) => SentTerm::Bool(value),
            Term::Int(value) => SentTerm::Int(value),
            Term::Keyword(value) => SentTerm::Keyword(value),
        };
        let terms = |terms: &Terms| terms.as_slice().iter().map(term).collect();
        let number = |number| match number {
            Number::Int(value) => SentNumber::Int(value),
            Number::Float(value) => SentNumber::Float(value.to_bits()),
        };
        let place = |point: &GeoPoint| [point.lat, point.lon].map(f64::to_bits);
        let ring = |points: &Vec<GeoPoint>| -> Vec<_> { points.iter().map(place).collect() };
        match test {
            Test::AnyOf(all) => SentTest::AnyOf(terms(all)),
            Test::Except(all) => SentTest::Except(terms(all)),
            Test::Prefix(text) => SentTest::Prefix(text.clone()),
            Test::Substring(text) => SentTest::Substring(text.clone()),
            Test::Text(query) => {
                let mode = MODES.iter().position(|&mode| mode == query.mode()).expect("every mode is listed");
                SentTest::Text(mode, query.text().to_owned())
            }
            Test::Range(range) => SentTest::Range(write_range(range, number)),
            Test::DatetimeRange(range) => SentTest::DatetimeRange(write_range(range, |time| time.0)),
            Test::ValuesCount(range) => SentTest::ValuesCount(write_range(range, number)),
            Test::Geo(GeoShape::Box { top_left, bottom_right }) => {
                SentTest::Box([top_left, bottom_right].map(place))
            }
            Test::Geo(GeoShape::Circle { center, radius_metres }) => {
                SentTest::Circle(place(center), number(*radius_metres))
            }
            Test::Geo(GeoShape::Polygon { exterior, interiors }) => {
                SentTest::Polygon(ring(exterior), interiors.iter().map(ring).collect())
            }
            Test::IsEmpty => SentTest::IsEmpty,
            Test::IsNull => SentTest::IsNull,
            Test::IsNotNull => SentTest::IsNotNull,
            Test::Nested(inner) => SentTest::Nested(self.write(inner)),
        }
    }
}

fn write_range<T: Copy, U>(&Range { gt, gte, lt, lte }: &Range<T>, write: impl Fn(T) -> U) -> [Option<U>; 4] {
    [gt, gte, lt, lte].map(|bound| bound.map(&write))
}

fn read_range<T, U>(bounds: [Option<T>; 4], read: impl Fn(T) -> U) -> Range<U> {
    let [gt, gte, lt, lte] = bounds.map(|bound| bound.map(&read));
    Range { gt, gte, lt, lte }
}

fn read_condition(sent: Sent, built: &mut [Option<Filter>]) -> Option<Condition> {
    Some(match sent {
        Sent::Field(key, test) => Condition::field(Key::parse(&key).ok()?, read_test(test, built)?),
        Sent::HasId(ids) => Condition::HasId(ids),
        Sent::HasVector(field) => Condition::HasVector(field),
        Sent::Slice(slice) => Condition::Slice(slice),
        Sent::Filter(at) => Condition::Filter(built.get_mut(at)?.take()?),
    })
}

fn read_test(sent: SentTest, built: &mut [Option<Filter>]) -> Option<Test> {
    let term = |term| match term {
        SentTerm::Bool(value) => Term::Bool(value),
        SentTerm::Int(value) => Term::Int(value),
        SentTerm::Keyword(value) => Term::Keyword(value),
    };
    let number = |number| match number {
        SentNumber::Int(value) => Number::Int(value),
        SentNumber::Float(bits) => Number::Float(f64::from_bits(bits)),
    };
    let place = |[lat, lon]: Place| GeoPoint { lat: f64::from_bits(lat), lon: f64::from_bits(lon) };
    let ring = |places: Vec<Place>| -> Vec<_> { places.into_iter().map(place).collect() };
    Some(match sent {
        SentTest::AnyOf(all) => Test::AnyOf(all.into_iter().map(term).collect()),
        SentTest::Except(all) => Test::Except(all.into_iter().map(term).collect()),
        SentTest::Prefix(text) => Test::Prefix(text),
        SentTest::Substring(text) => Test::Substring(text),
        SentTest::Text(mode, text) => Test::Text(TextQuery::new(*MODES.get(mode)?, &text).ok()?),
        SentTest::Range(bounds) => Test::Range(read_range(bounds, number)),
        SentTest::DatetimeRange(bounds) => Test::DatetimeRange(read_range(bounds, Datetime)),
        SentTest::ValuesCount(bounds) => Test::ValuesCount(read_range(bounds, number)),
        SentTest::Box([first, last]) => {
            Test::Geo(GeoShape::Box { top_left: place(first), bottom_right: place(last) })
        }
        SentTest::Circle(center, radius) => {
            Test::Geo(GeoShape::Circle { center: place(center), radius_metres: number(radius) })
        }
        SentTest::Polygon(exterior, interiors) => Test::Geo(GeoShape::Polygon {
            exterior: ring(exterior),
            interiors: interiors.into_iter().map(ring).collect(),
        }),
        SentTest::IsEmpty => Test::IsEmpty,
        SentTest::IsNull => Test::IsNull,
        SentTest::IsNotNull => Test::IsNotNull,
        SentTest::Nested(at) => Test::Nested(built.get_mut(at)?.take()?),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shards::wire::{decode, encode};

    #[test]
    fn every_kind_of_condition_arrives_as_it_was_sent() {
        let at = |lat: f64, lon: f64| json!({"lat": lat, "lon": lon});
        let ring = |size: f64| json!({"points": [at(0.1, 0.1), at(size, 0.1), at(0.1, size), at(0.1, 0.1)]});
        let conditions = json!([
            {"key": "\"a.b\"[].c[2]", "match": {"any": [u64::MAX, -1]}},
            {"key": "a", "match": {"value": true}},
            {"key": "a", "match": {"except": ["x", "é\""]}},
            {"key": "a", "match": {"text": "red fox"}},
            {"key": "a", "match": {"text_any": "red fox"}},
            {"key": "a", "match": {"phrase": "red fox"}},
            {"key": "a", "range": {"gt": 0.1, "gte": -3, "lt": 1e300, "lte": u64::MAX}},
            {"key": "a", "range": {"gte": "2024-05-01T03:04:05.000006Z"}},
            {"key": "a", "values_count": {"lt": 2}},
            {"key": "a", "geo_bounding_box": {"top_left": at(2.3, 1.1), "bottom_right": at(0.7, 4.9)}},
            {"key": "a", "geo_radius": {"center": at(2.3, 1.1), "radius": 10.5}},
            {"key": "a", "geo_polygon": {"exterior": ring(9.0), "interiors": [ring(1.0)]}},
            {"is_empty": {"key": "a"}},
            {"is_null": {"key": "a"}},
            {"has_id": [1, "1"]},
            {"has_vector": "image"},
            {"slice": {"total": 3, "index": 1}},
            {"key": "a", "match": {"prefix": "x"}},
            {"key": "a", "match": {"substring": "x"}},
            {"nested": {"key": "a", "filter": {"should": [{"is_null": {"key": "b"}}]}}},
        ]);
        let inner = json!({"should": conditions, "min_should": {"conditions": conditions, "min_count": 2}});
        let mut all = Filter::parse(json!({"must": conditions, "must_not": [inner]}).to_string()).unwrap();
        all.should.push(Condition::field(Key::parse("a").unwrap(), Test::IsNotNull));
        let deep = (0..100).fold(Filter::default(), |inner, _| Filter {
            must: vec![Condition::Filter(inner)],
            ..Filter::default()
        });
        let mut sent = Filters::default();
        assert_eq!([sent.push(&all), sent.push(&deep)], [0, 1]);
        assert_eq!(decode::<Filters>(&encode(&sent, &[])).unwrap().0.read().unwrap(), [all, deep]);
    }
}
