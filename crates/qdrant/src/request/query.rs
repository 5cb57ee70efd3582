//! Ranking queries.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use truenear_core::filter::{Datetime, Number};
use truenear_core::formula;
use truenear_core::limits::BAG_IDS_MAX;
use truenear_core::{Bm25, Dense, Strategy};
use truenear_engine::text::Role;

use super::explore::{Discover, Expression, Feedback, Pair, Pairs};
use super::json::by_kind;
use super::vector::VectorObject;
use super::{Example, Key, List, Refused, ShardKeys, Vector, Where, WithPayload, WithVector};
use crate::error::{Error, Result};

/// A query, one of its prefetches, or a grouped query. As in Qdrant, what is out of place is passed over.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub prefetch: Option<Prefetches>,
    pub query: Option<Rank>,
    pub using: Option<String>,
    pub filter: Option<Where>,
    pub params: Option<Params>,
    pub score_threshold: Option<f32>,
    pub limit: Option<u64>,
    pub lookup_from: Option<LookupFrom>,

    pub offset: Option<u64>,
    pub with_payload: Option<WithPayload>,
    #[serde(alias = "with_vectors")]
    pub with_vector: Option<WithVector>,

    pub group_by: Option<Key>,
    pub group_size: Option<u64>,
    pub with_lookup: Option<WithLookup>,

    pub shard_key: Option<ShardKeys>,
    #[serde(rename = "with_prefetch_scores")]
    pub _with_prefetch_scores: Option<OnlyFalse>,
}

#[derive(Debug)]
pub struct OnlyFalse;

by_kind! {
    OnlyFalse, "false",
    visit_bool(wanted: bool) => if wanted { Err(Error::unsupported("this")) } else { Ok(OnlyFalse) },
}

#[derive(Debug, Default)]
pub struct Prefetches(pub Vec<Query>);

by_kind! {
    Prefetches, "a prefetch, or an array of them",
    array(all: Vec<Query>) => Ok(Prefetches(all)),
    object(one: Query) => Ok(Prefetches(vec![one])),
}

/// Search tuning. But for `exact` and `idf`, all that is accepted tunes Qdrant's own indexes, and has no effect here.
#[derive(Debug, Default, Deserialize)]
pub struct Params {
    pub hnsw_ef: Option<u64>,
    pub exact: Option<bool>,
    pub quantization: Option<Quantization>,
    idf: Option<Idf>,
    #[serde(rename = "max_sparse_dims")]
    _max_sparse_dims: Option<Refused>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Quantization {
    pub oversampling: Option<f64>,
}

impl Params {
    pub fn new(
        exact: Option<bool>,
        hnsw_ef: Option<u64>,
        oversampling: Option<f64>,
        corpus: Option<Where>,
    ) -> Self {
        let quantization = Some(Quantization { oversampling });
        Self { exact, hnsw_ef, quantization, idf: corpus.map(Idf::Corpus), _max_sparse_dims: None }
    }

    pub fn oversampling(&self) -> Option<f64> {
        self.quantization.as_ref()?.oversampling
    }

    pub fn check(&self) -> Result<()> {
        if self.hnsw_ef == Some(0) {
            return Err(Error::OutOfRange { member: "hnsw_ef", allowed: "at least 1" });
        }
        if self.oversampling().is_some_and(|factor| factor < 1.0) {
            return Err(Error::OutOfRange { member: "oversampling", allowed: "at least 1" });
        }
        Ok(())
    }

    pub fn corpus_mut(&mut self) -> Option<&mut Where> {
        if let Some(Idf::Corpus(filter)) = &mut self.idf { Some(filter) } else { None }
    }

    pub fn corpus(self) -> Option<Where> {
        if let Some(Idf::Corpus(filter)) = self.idf { Some(filter) } else { None }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Idf {
    Global,
    Corpus(Where),
}

/// An id names one point in the whole collection, so a `shard_key` here would add nothing.
#[derive(Debug, Deserialize)]
pub struct LookupFrom {
    pub collection: String,
    pub vector: Option<String>,
}

/// The collection whose points the groups' ids name.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupLookup {
    pub collection: String,
    pub with_payload: Option<WithPayload>,
    #[serde(alias = "with_vector")]
    pub with_vectors: Option<WithVector>,
}

#[derive(Debug)]
pub struct WithLookup(pub GroupLookup);

by_kind! {
    WithLookup, "a collection's name, or an object with `collection`",
    visit_str(name: &str) => Ok(WithLookup(GroupLookup { collection: name.to_owned(), ..GroupLookup::default() })),
    object(lookup: GroupLookup) => Ok(WithLookup(lookup)),
}

/// How points are ordered.
#[derive(Debug)]
pub enum Rank {
    Nearest(Example, Option<Mmr>),
    Recommend(Examples),
    /// The older route may give no target, and then needs a pair.
    Discover(Option<Example>, Vec<Pair>),
    Context(Vec<Pair>),
    Feedback(Feedback),
    /// With its defaults, as JSON text.
    Formula(formula::Expression, Option<Box<RawValue>>),
    Rrf(Rrf),
    /// With its weights.
    Dbsf(Option<Vec<f32>>),
    /// By BM25, over the payload key that `using` names.
    Text(String, Bm25),
    OrderBy(OrderBy),
    Random,
}

impl Rank {
    pub fn examples_mut(&mut self) -> Vec<&mut Example> {
        match self {
            Self::Nearest(target, _) => vec![target],
            Self::Recommend(it) => {
                it.positive.iter_mut().chain(&mut it.negative).flat_map(|list| &mut list.0).collect()
            }
            Self::Discover(target, pairs) => {
                target.iter_mut().chain(pairs.iter_mut().flat_map(Pair::sides)).collect()
            }
            Self::Context(pairs) => pairs.iter_mut().flat_map(Pair::sides).collect(),
            Self::Feedback(it) => [&mut it.target]
                .into_iter()
                .chain(it.feedback.0.iter_mut().map(|it| &mut it.example))
                .collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct Mmr {
    pub diversity: Option<f32>,
    pub candidates_limit: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Examples {
    pub positive: Option<List<Example, BAG_IDS_MAX>>,
    pub negative: Option<List<Example, BAG_IDS_MAX>>,
    pub strategy: Option<Strategy>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Rrf {
    pub k: Option<u32>,
    pub weights: Option<Vec<f32>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fusion {
    Rrf,
    Dbsf,
}

impl From<Fusion> for Rank {
    fn from(fusion: Fusion) -> Self {
        match fusion {
            Fusion::Rrf => Self::Rrf(Rrf::default()),
            Fusion::Dbsf => Self::Dbsf(None),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Dbsf {
    weights: Option<Vec<f32>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sample {
    Random,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TextQuery {
    query: String,
    scoring: Option<Scoring>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
enum Scoring {
    Bm25 { k: Option<f64>, b: Option<f64> },
}

/// A document's text, or a query by the text of a payload key.
struct Text(TextQuery);

by_kind! {
    Text, "a string, or an object with `query`",
    visit_str(text: &str) => Ok(Text(TextQuery { query: text.to_owned(), scoring: None })),
    object(query: TextQuery) => Ok(Text(query)),
}

impl From<Text> for Rank {
    fn from(Text(TextQuery { query, scoring }): Text) -> Self {
        Self::Text(query, scoring.map(|Scoring::Bm25 { k, b }| Bm25::with(k, b)).unwrap_or_default())
    }
}

/// Every member that a query written as an object may have.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "some members are only refused")]
struct RankObject {
    nearest: Option<Example>,
    mmr: Option<Mmr>,
    recommend: Option<Examples>,
    fusion: Option<Fusion>,
    rrf: Option<Rrf>,
    dbsf: Option<Dbsf>,
    order_by: Option<OrderBy>,
    sample: Option<Sample>,

    indices: Option<Vec<u32>>,
    values: Option<Vec<f32>>,
    model: Option<String>,
    options: Option<Map<String, Value>>,
    text: Option<Text>,
    image: Option<IgnoredAny>,
    object: Option<IgnoredAny>,

    discover: Option<Discover>,
    context: Option<Pairs>,
    formula: Option<Expression>,
    defaults: Option<Box<RawValue>>,
    relevance_feedback: Option<Feedback>,
}

impl RankObject {
    fn read(self) -> Result<Rank> {
        let Self { indices, values, model, options, mut text, .. } = self;
        let is_vector = indices.is_some() || values.is_some() || model.is_some();
        let document = text.take_if(|_| model.is_some()).map(|text| text.0.query);
        let object = VectorObject { indices, values, model, text: document, options };
        let vector = is_vector.then(|| object.read(Role::Query)).transpose()?;
        if self.mmr.is_some() && self.nearest.is_none() {
            return Err(Error::malformed("`mmr`", "it needs `nearest` beside it"));
        }
        if self.defaults.is_some() && self.formula.is_none() {
            return Err(Error::malformed("`defaults`", "it needs `formula` beside it"));
        }
        let kinds = [
            vector.map(|vector| Rank::Nearest(Example::Vector(vector), None)),
            self.nearest.map(|example| Rank::Nearest(example, self.mmr)),
            self.recommend.map(Rank::Recommend),
            self.fusion.map(Rank::from),
            self.rrf.map(Rank::Rrf),
            self.dbsf.map(|dbsf| Rank::Dbsf(dbsf.weights)),
            self.discover.map(|it| Rank::Discover(Some(it.target), it.context.unwrap_or_default().0)),
            self.context.map(|pairs| Rank::Context(pairs.0)),
            self.relevance_feedback.map(Rank::Feedback),
            self.formula.map(|expression| Rank::Formula(expression.0, self.defaults)),
            text.map(Rank::from),
            self.order_by.map(Rank::OrderBy),
            self.sample.map(|Sample::Random| Rank::Random),
        ];
        let mut given = kinds.into_iter().flatten();
        given.next().filter(|_| given.next().is_none()).ok_or_else(|| {
            let kinds = "`nearest`, `recommend`, `discover`, `context`, `relevance_feedback`, `formula`, `fusion`, `rrf`, \
                `dbsf`, `text`, `order_by` and `sample`";
            Error::malformed("a query", format_args!("it needs exactly one of {kinds}"))
        })
    }
}

by_kind! {
    Rank, "a vector, a point id or a query object",
    visit_u64(id: u64) => Ok(Rank::Nearest(Example::Id(id.into()), None)),
    visit_str(text: &str) => Ok(Rank::Nearest(Example::Id(text.into()), None)),
    array(dense: Dense) => Ok(Rank::Nearest(Example::Vector(Vector::Dense(dense)), None)),
    object(object: RankObject) => object.read(),
}

#[derive(Debug)]
pub struct OrderBy(pub truenear_core::OrderBy);

impl OrderBy {
    pub fn new(Key(key): Key, descending: bool, start_from: Option<StartFrom>) -> Self {
        Self(truenear_core::OrderBy {
            key,
            descending,
            start_from: start_from.map(|start| start.0),
            after: None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Asc,
    Desc,
}

#[derive(Deserialize)]
struct OrderByObject {
    key: Key,
    direction: Option<Direction>,
    start_from: Option<StartFrom>,
}

by_kind! {
    OrderBy, "a payload key, or an object with `key`",
    visit_str(key: &str) => Key::parse(key).map(|key| OrderBy::new(key, false, None)),
    object(it: OrderByObject) => Ok(OrderBy::new(it.key, it.direction == Some(Direction::Desc), it.start_from)),
}

/// A number, or a datetime in microseconds.
#[derive(Debug)]
pub struct StartFrom(pub Number);

impl StartFrom {
    pub fn datetime(text: &str) -> Result<Self> {
        let refusal = || Error::malformed("`start_from`", "expected a datetime such as 2024-05-17T09:30:00Z");
        Ok(Self(Number::Int(Datetime::parse(text).ok_or_else(refusal)?.0.into())))
    }
}

by_kind! {
    StartFrom, "a number or a datetime",
    visit_u64(value: u64) => Ok(StartFrom(Number::Int(value.into()))),
    visit_i64(value: i64) => Ok(StartFrom(Number::Int(value.into()))),
    visit_f64(value: f64) => Ok(StartFrom(Number::Float(value))),
    visit_str(text: &str) => StartFrom::datetime(text),
}
