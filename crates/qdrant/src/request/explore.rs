//! Queries by pairs of examples, by feedback and by a formula, and distance matrices.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use truenear_core::formula;
use truenear_core::limits::EXAMPLES_MAX;

use super::json::by_kind;
use super::{Example, List, ShardKeys, Where};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pair {
    pub positive: Example,
    pub negative: Example,
}

impl Pair {
    pub fn sides(&mut self) -> [&mut Example; 2] {
        [&mut self.positive, &mut self.negative]
    }
}

#[derive(Debug, Default)]
pub struct Pairs(pub Vec<Pair>);

by_kind! {
    Pairs, "a pair of examples, or an array of them",
    array(all: List<Pair, EXAMPLES_MAX>) => Ok(Pairs(all.0)),
    object(one: Pair) => Ok(Pairs(vec![one])),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discover {
    pub target: Example,
    pub context: Option<Pairs>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    pub target: Example,
    pub feedback: List<Rated, EXAMPLES_MAX>,
    pub strategy: FeedbackStrategy,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rated {
    pub example: Example,
    pub score: f32,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
pub enum FeedbackStrategy {
    Naive { a: f32, b: f32, c: f32 },
}

#[derive(Debug)]
pub struct Expression(pub formula::Expression);

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        formula::Expression::parse_qdrant(json.get()).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Matrix {
    pub filter: Option<Where>,
    pub sample: Option<u64>,
    pub limit: Option<u64>,
    pub using: Option<String>,
    pub shard_key: Option<ShardKeys>,
}
