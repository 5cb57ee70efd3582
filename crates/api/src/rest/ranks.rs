//! Sparse vectors and recommendations, as JSON spells them.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use truenear_core::limits::{EXAMPLES_MAX, SPARSE_TERMS_MAX};
use truenear_core::{Dense, Example, Item, Rank, SparseVector, Strategy};
use truenear_guard::by_kind;

use super::lists::Capped;
use crate::Result;
use crate::openapi::schemas;
use crate::sparse::GivenSparse;

/// A sparse vector, by its `indices` and `values` or as a `text`.
#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a sparse vector: an object with `indices` and `values`, or with `text`"
)]
pub struct SparseRequest {
    indices: Option<Capped<u32, SPARSE_TERMS_MAX>>,
    values: Option<Capped<f32, SPARSE_TERMS_MAX>>,
    /// The server turns it into terms with BM25's weights. The field should have `idf`.
    text: Option<String>,
    /// How it does so, such as `{"language":"german"}`.
    #[schemars(with = "Option<schemas::Document>")]
    options: Option<Box<RawValue>>,
}

impl SparseRequest {
    /// `owner` is the point that will store it, or the member of a search that holds it.
    pub fn read(self, owner: Item) -> Result<SparseVector> {
        const COUNT: &str = "the number of terms in a sparse vector";
        let indices = &self.indices.map_or(Ok(Vec::new()), |indices| indices.checked(COUNT))?;
        let values = &self.values.map_or(Ok(Vec::new()), |values| values.checked(COUNT))?;
        GivenSparse { indices, values, text: self.text, options: self.options.as_deref().map(RawValue::get) }
            .read(owner)
    }
}

struct ExampleRequest(Example);

/// A stored point, or a vector of the kind that the field has.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "Example")]
#[allow(dead_code, reason = "it is described, and never made")]
enum ExampleSchema {
    Id(schemas::Id),
    Dense(schemas::Dense),
    Sparse(SparseRequest),
}

by_kind! {
    ExampleRequest, "an id, a vector or a sparse vector",
    visit_u64(id: u64) => Ok(ExampleRequest(Example::Id(id.into()))),
    visit_str(id: &str) => Ok(ExampleRequest(Example::Id(id.into()))),
    array(dense: Dense) => Ok(ExampleRequest(dense.into())),
    object(sparse: SparseRequest) => sparse.read(Item::Member("recommend")).map(Example::Sparse).map(ExampleRequest),
}

/// Points like some examples and unlike others. The examples' own points are left out of the hits.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `positive` or `negative` examples")]
pub struct RecommendRequest {
    #[schemars(with = "Option<Capped<ExampleSchema, EXAMPLES_MAX>>")]
    positive: Option<Capped<ExampleRequest, EXAMPLES_MAX>>,
    #[schemars(with = "Option<Capped<ExampleSchema, EXAMPLES_MAX>>")]
    negative: Option<Capped<ExampleRequest, EXAMPLES_MAX>>,
    #[schemars(with = "Option<schemas::Strategy>")]
    strategy: Option<Strategy>,
}

impl RecommendRequest {
    pub fn read(self) -> Result<Rank> {
        let read = |examples: Option<Capped<ExampleRequest, EXAMPLES_MAX>>| -> Result<_> {
            let examples = examples.map(|examples| examples.checked("the number of examples")).transpose()?;
            Ok(examples.into_iter().flatten().map(|example| example.0).collect())
        };
        let strategy = self.strategy.unwrap_or_default();
        Ok(Rank::Recommend { positive: read(self.positive)?, negative: read(self.negative)?, strategy })
    }
}
