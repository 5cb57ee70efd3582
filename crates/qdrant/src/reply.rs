//! Points on their way out, as Qdrant shows them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use truenear_core::filter::{Key, Number, Term};
use truenear_core::limits::FIELDS_MAX;
use truenear_core::{
    DEFAULT_FIELD, Dense, Detail, Hits, Matrix, Metric, Outcome, Payload, PointId, Points, Projection,
    RequestError, Sequence,
};
use truenear_engine::{Collection, SHARD_KEY_MEMBER, ShardKey};

use crate::error::Result;
use crate::request::{Vector, WithPayload, WithVector};

/// The parts of a collection's points that a request asked for.
pub struct Parts {
    payload: WithPayload,
    vector: WithVector,
    /// Set if the collection has shard keys. It takes a payload's out.
    unkeying: Option<Projection>,
}

impl Parts {
    pub fn new(collection: &Collection, payload: WithPayload, vector: Option<WithVector>) -> Result<Self> {
        if let Some(WithVector::Named(names)) = &vector {
            RequestError::check_limit("the number of names in `with_vector`", names.len(), FIELDS_MAX)?;
            names.iter().try_for_each(|name| collection.schema().check_known(collection.name(), name))?;
        }
        let unkeying = match collection.has_shard_keys()? {
            true => Some(Projection::new(vec![Key::parse(SHARD_KEY_MEMBER)?], false)?),
            false => None,
        };
        Ok(Self { payload, vector: vector.unwrap_or(WithVector::All(false)), unkeying })
    }

    pub fn detail(&self) -> Detail {
        Detail {
            payload: self.payload.is_wanted() || self.unkeying.is_some(),
            vectors: !matches!(self.vector, WithVector::All(false)),
        }
    }

    /// The hits of one query.
    pub fn of_hits(self, hits: Hits) -> Found {
        Found::of_each(vec![self], hits).remove(0)
    }

    pub fn of_points(self, points: Points) -> Found {
        let whole = Outcome { hits: 0..points.len(), ..Outcome::default() };
        self.of_hits(Hits { queries: vec![whole], points, scores: Vec::new() })
    }

    fn payload<'a>(&self, stored: &'a Payload) -> Option<Cow<'a, [u8]>> {
        match (&self.payload, &self.unkeying) {
            (WithPayload::All(false), _) => None,
            (WithPayload::All(true), None) => Some(stored.json().into()),
            (WithPayload::All(true), Some(only)) | (WithPayload::Part(only), None) => {
                Some(only.text(stored).into())
            }
            (WithPayload::Part(asked), Some(unkeying)) => {
                let mut shown = [stored.clone()];
                unkeying.apply(&mut shown);
                Some(asked.text(&shown[0]).into())
            }
        }
    }

    fn shows_vector(&self, name: &str) -> bool {
        match &self.vector {
            WithVector::All(all) => *all,
            WithVector::Named(names) => names.iter().any(|wanted| wanted == name),
        }
    }
}

/// The points of a reply.
pub struct Found {
    parts: Parts,
    /// Those of the whole request.
    hits: Arc<Hits>,
    query: usize,
    /// Its share of the size of the encoded reply.
    bytes: usize,
}

/// One point of a reply. It serialises to REST's form.
#[derive(Serialize)]
pub struct Shown<'a> {
    pub id: PointId,
    #[serde(flatten)]
    pub ranked: Option<Ranked>,
    /// The text of an object.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_raw_json")]
    pub payload: Option<Cow<'a, [u8]>>,
    #[serde(rename = "vector", skip_serializing_if = "Option::is_none")]
    pub vectors: Option<ShownVectors<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_value: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_key: Option<ShardKey>,
}

/// A point that was written natively may have none.
fn shard_key_in(payload: &Payload) -> Option<ShardKey> {
    let members: HashMap<Cow<str>, &RawValue> = serde_json::from_slice(payload.json()).ok()?;
    serde_json::from_str(members.get(SHARD_KEY_MEMBER)?.get()).ok()
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Ranked {
    pub version: Sequence,
    pub score: f32,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ShownVectors<'a> {
    Bare(Vector),
    #[serde(serialize_with = "as_object")]
    Named(Vec<(&'a str, Vector)>),
}

fn as_raw_json<S: Serializer>(json: &Option<Cow<[u8]>>, out: S) -> Result<S::Ok, S::Error> {
    // SAFETY: this is a payload or some of its members. Those are checked and made compact when they are written.
    unsafe { truenear_guard::rest::json::write_stored(json.as_deref().unwrap_or(b"null"), out) }
}

fn as_object<S: Serializer>(named: &[(&str, Vector)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(named.iter().map(|(name, vector)| (name, vector)))
}

impl Serialize for Found {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.iter())
    }
}

impl Found {
    /// One for each query of a request, given the parts that each asked for.
    pub fn of_each(parts: Vec<Parts>, hits: Hits) -> Vec<Self> {
        let (bytes, hits) = (hits.points.encoded_bytes() / parts.len().max(1), Arc::new(hits));
        parts
            .into_iter()
            .zip(0..)
            .map(|(parts, query)| Self { parts, hits: hits.clone(), query, bytes })
            .collect()
    }

    fn outcome(&self) -> &Outcome {
        &self.hits.queries[self.query]
    }

    pub fn len(&self) -> usize {
        self.outcome().hits.len()
    }

    /// Roughly the cost of encoding them.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn ids(&self) -> impl Iterator<Item = PointId> {
        self.outcome().hits.clone().map(|at| self.hits.points.ids.at(at))
    }

    pub fn iter(&self) -> impl Iterator<Item = Shown<'_>> {
        (0..self.len()).map(|at| self.show(at))
    }

    pub fn show(&self, place: usize) -> Shown<'_> {
        let (Hits { points, scores, .. }, at) = (&*self.hits, self.outcome().hits.start + place);
        Shown {
            id: points.ids.at(at),
            ranked: scores.get(at).map(|&score| Ranked { score, version: points.versions[at] }),
            payload: points.payloads.get(at).and_then(|stored| self.parts.payload(stored)),
            shard_key: self.parts.unkeying.as_ref().and_then(|_| shard_key_in(&points.payloads[at])),
            vectors: self.parts.detail().vectors.then(|| self.vectors(at)),
            order_value: self.outcome().order_values.get(place).copied(),
        }
    }

    fn vectors(&self, at: usize) -> ShownVectors<'_> {
        let points = &self.hits.points;
        let dense = points.dense_of(at).filter(|(name, _)| self.parts.shows_vector(name));
        let dense = dense.map(|(name, vector)| {
            let field = points.schema.as_ref().and_then(|schema| schema.dense.get(name));
            let is_unit = field.is_some_and(|field| field.metric == Metric::Cosine && !field.uint8);
            (name, Vector::Dense(if is_unit { normalised(vector) } else { vector }))
        });
        let sparse = points.sparse_of(at).filter(|(name, _)| self.parts.shows_vector(name));
        let sparse = sparse.map(|(name, vector)| {
            (name, Vector::Sparse { indices: vector.indices().collect(), values: vector.values().collect() })
        });
        let mut named: Vec<_> = dense.chain(sparse).collect();
        match named[..] {
            [(DEFAULT_FIELD, Vector::Dense(_))] => ShownVectors::Bare(named.remove(0).1),
            _ => ShownVectors::Named(named),
        }
    }
}

/// Qdrant stores a cosine vector at unit length, unless it is `uint8`, so that is how its clients expect to read it.
fn normalised(dense: Dense) -> Dense {
    match dense {
        Dense::Single(mut values) => {
            normalise(&mut values);
            Dense::Single(values)
        }
        Dense::Multi(rows) => {
            let mut values = rows.to_f32();
            values.chunks_mut(rows.dimension() as usize).for_each(normalise);
            Dense::Multi(Matrix::from_f32(rows.dimension(), values).expect("it has the same shape"))
        }
    }
}

fn normalise(vector: &mut [f32]) {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 {
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
}

/// The answer to a grouped query.
pub struct Grouped {
    pub groups: Vec<Group>,
    pub hits: Found,
    pub lookups: Option<Found>,
}

pub struct Group {
    pub id: Term,
    /// Its place in [`Grouped::hits`].
    pub hits: Range<usize>,
    /// Its place in [`Grouped::lookups`], if its id names a point there.
    pub lookup: Option<usize>,
}

impl Grouped {
    pub fn bytes(&self) -> usize {
        self.hits.bytes().saturating_add(self.lookups.as_ref().map_or(0, Found::bytes))
    }

    pub fn lookup(&self, group: &Group) -> Option<Shown<'_>> {
        Some(self.lookups.as_ref()?.show(group.lookup?))
    }
}
