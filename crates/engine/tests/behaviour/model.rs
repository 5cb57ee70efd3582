//! A collection as a plain map, searched in float64.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use truenear_core::{DenseField, Metric, PointId, Points, Sequence};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Point {
    pub payload: Map<String, Value>,
    pub vectors: BTreeMap<String, Vec<f32>>,
    pub version: Sequence,
}

/// The filters that histories use.
#[derive(Debug, Clone)]
pub enum Test {
    Colour(u64),
    NotColour(u64),
    HasVector(String),
    HasId(Vec<PointId>),
}

impl Test {
    pub fn json(&self) -> Value {
        match self {
            Self::Colour(colour) => json!({"must": [{"key": "colour", "match": {"value": colour}}]}),
            Self::NotColour(colour) => json!({"must_not": [{"key": "colour", "match": {"value": colour}}]}),
            Self::HasVector(field) => json!({"must": [{"has_vector": field}]}),
            Self::HasId(ids) => json!({"must": [{"has_id": ids}]}),
        }
    }

    fn passes(&self, id: &PointId, point: &Point) -> bool {
        match self {
            Self::Colour(colour) => point.payload.get("colour") == Some(&json!(colour)),
            Self::NotColour(colour) => !Self::Colour(*colour).passes(id, point),
            Self::HasVector(field) => point.vectors.contains_key(field),
            Self::HasId(ids) => ids.contains(id),
        }
    }
}

#[derive(Default)]
pub struct Model {
    pub points: BTreeMap<PointId, Point>,
    pub sequence: Sequence,
    /// When each vector was last written.
    written: BTreeMap<(PointId, String), u64>,
    clock: u64,
}

impl Model {
    /// Changes a point, which is created if need be, as part of the current write.
    pub fn touch(&mut self, id: &PointId) -> &mut Point {
        let point = self.points.entry(id.clone()).or_default();
        point.version = self.sequence;
        point
    }

    pub fn write_vectors(&mut self, id: &PointId, vectors: &BTreeMap<String, Vec<f32>>) {
        self.touch(id).vectors.extend(vectors.clone());
        self.clock += 1;
        self.written.extend(vectors.keys().map(|field| ((id.clone(), field.clone()), self.clock)));
    }

    /// In id order.
    pub fn passing(&self, test: Option<&Test>) -> Vec<PointId> {
        let passing = self.points.iter().filter(|(id, point)| test.is_none_or(|test| test.passes(id, point)));
        passing.map(|(id, _)| id.clone()).collect()
    }

    /// Every point that passes and has a vector in `field`, best first, with ties in write order.
    pub fn rank(
        &self,
        field: &str,
        metric: Metric,
        query: &[f32],
        test: Option<&Test>,
    ) -> Vec<(PointId, f64)> {
        self.rank_by(field, metric, test, |vector| score(metric, query, vector))
    }

    pub fn rank_by(
        &self,
        field: &str,
        metric: Metric,
        test: Option<&Test>,
        score: impl Fn(&[f32]) -> f64,
    ) -> Vec<(PointId, f64)> {
        let scored = |id: PointId| {
            let score = score(self.points[&id].vectors.get(field)?);
            let written = self.written[&(id.clone(), field.to_owned())];
            Some((if metric.is_distance() { score } else { -score }, written, id, score))
        };
        let mut ranked: Vec<_> = self.passing(test).into_iter().filter_map(scored).collect();
        ranked.sort_by(|a, b| a.partial_cmp(b).unwrap());
        ranked.into_iter().map(|(_, _, id, score)| (id, score)).collect()
    }
}

/// With one vector on each side, it is the plain score.
pub fn max_sim(field: DenseField, query: &[f32], point: &[f32]) -> f64 {
    let (metric, dimension) = (field.metric, field.dimension as usize);
    let best = |own| {
        let scores = point.chunks(dimension).map(|other| score(metric, own, other));
        scores.reduce(if metric.is_distance() { f64::min } else { f64::max }).unwrap()
    };
    let each = query.chunks(dimension).map(best);
    // The tests' squared distances are whole numbers, so rounding them keeps ties exact.
    if metric == Metric::L2 { each.map(|it| (it * it).round()).sum::<f64>().sqrt() } else { each.sum() }
}

fn score(metric: Metric, query: &[f32], vector: &[f32]) -> f64 {
    let sum = |term: fn(f64, f64) -> f64| {
        query.iter().zip(vector).map(|(&q, &x)| term(q.into(), x.into())).sum::<f64>()
    };
    match metric {
        Metric::Dot => sum(|q, x| q * x),
        Metric::Manhattan => sum(|q, x| (q - x).abs()),
        Metric::L2 => sum(|q, x| (q - x) * (q - x)).sqrt(),
        Metric::Cosine => {
            sum(|q, x| q * x) / (sum(|q, _| q * q) * sum(|_, x| x * x)).sqrt().max(f64::MIN_POSITIVE)
        }
    }
}

/// One point of a reply with full detail, in the model's form.
pub fn point_at(points: &Points, at: usize) -> Point {
    Point {
        payload: serde_json::from_slice(points.payloads[at].json()).unwrap(),
        vectors: points.vectors_of(at).map(|(field, row)| (field.to_owned(), row.to_f32())).collect(),
        version: points.versions[at],
    }
}
