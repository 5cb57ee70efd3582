//! Adding, changing and removing vector fields. A name may hold `/` or be empty, so it is not part of the path.

use axum::extract::{Request, State};
use schemars::JsonSchema;
use serde::Deserialize;
use truenear_core::{DenseField, FieldChange, Metric, SparseField, Storage, VectorField};

use super::collections::CollectionReply;
use super::extract::{JsonBody, Name, in_query_or_body};
use super::json::{self, Json};
use super::lists::Object;
use super::{in_collection, native};
use crate::Access::Write;
use crate::definition::metric_needed;
use crate::openapi::{Operation, schemas};
use crate::{Api, ApiError, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let path = in_collection("/fields");
    let doc = |id, summary| Operation::new(id, summary).gives::<CollectionReply>();
    native()
        .put(&path, Write, add)
        .doc(doc("addField", "Add a vector field").takes::<AddFieldRequest>())
        .patch(&path, Write, update)
        .doc(doc("updateField", "Change how a sparse field is scored").takes::<UpdateFieldRequest>())
        .delete(&path, Write, remove)
        .doc(doc("removeField", "Remove a vector field and its vectors").takes_parameters::<RemoveField>())
}

/// Give `dimension` and `metric`, or `sparse`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AddFieldRequest {
    /// Empty for the default field.
    name: String,
    #[schemars(with = "Option<schemas::Dimension>")]
    dimension: Option<u32>,
    #[schemars(with = "Option<schemas::Metric>")]
    metric: Option<Metric>,
    #[schemars(with = "Option<schemas::Storage>")]
    storage: Option<Storage>,
    /// Each point has a multivector here.
    multi: Option<bool>,
    #[schemars(with = "Option<schemas::SparseField>")]
    sparse: Option<Object<SparseField>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UpdateFieldRequest {
    name: String,
    idf: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RemoveField {
    /// The field that goes, which is empty for the default one. It is needed, here or in a JSON body.
    name: Option<String>,
}

type Reply = Result<Json<CollectionReply>>;

async fn add(State(api): State<Api>, Name(collection): Name, JsonBody(body): JsonBody) -> Reply {
    let AddFieldRequest { name, dimension, metric, storage, multi, sparse } =
        offload(body.len(), || json::parse(&body))?;
    let field = match (dimension, sparse) {
        (Some(dimension), None) => {
            let field =
                DenseField::new(dimension, metric.ok_or_else(metric_needed)?, storage.unwrap_or_default());
            VectorField::Dense(DenseField { multi: multi.unwrap_or(false), ..field })
        }
        (None, Some(Object(sparse))) if (metric, storage, multi) == (None, None, None) => {
            VectorField::Sparse(sparse)
        }
        _ => return Err(ApiError::rule("dimension", "and `metric` are needed, or else `sparse` alone")),
    };
    Ok(Json(api.change_field(&collection, &name, FieldChange::Add(field)).await?.into()))
}

async fn update(State(api): State<Api>, Name(collection): Name, JsonBody(body): JsonBody) -> Reply {
    let UpdateFieldRequest { name, idf } = offload(body.len(), || json::parse(&body))?;
    Ok(Json(api.change_field(&collection, &name, FieldChange::SetIdf(idf)).await?.into()))
}

async fn remove(State(api): State<Api>, Name(collection): Name, request: Request) -> Reply {
    let name = in_query_or_body(request, "name", |RemoveField { name }| name).await?;
    let name = name.ok_or_else(|| ApiError::rule("name", "is needed"))?;
    Ok(Json(api.change_field(&collection, &name, FieldChange::Remove).await?.into()))
}
