//! Building and removing a field's IVF index.

use axum::extract::{Request, State};
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use truenear_core::{IVF, IndexInfo, IndexRequest, Recall};
use truenear_engine::CellsInfo;

use super::extract::{InCollection, JsonBody, Name, in_query_or_body};
use super::jobs::{JobReply, job_reply, job_reply_with_result};
use super::{in_collection, json, native};
use crate::Access::Write;
use crate::openapi::Operation;
use crate::{Api, ErrorReport, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let doc = |id, summary| Operation::new(id, summary).gives::<JobReply>();
    native()
        .put(&in_collection("/index"), Write, create)
        .doc(doc("createIndex", "Start to build an index, for searches with `probes`").takes::<CreateIndex>())
        .delete(&in_collection("/index"), Write, delete)
        .doc(doc("deleteIndex", "Remove an index, and cancel its build").takes_parameters::<DeleteIndex>())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateIndex {
    #[schemars(extend("enum" = ["ivf"]))]
    kind: String,
    /// By default, the power of two nearest to the square root of the number of vectors.
    lists: Option<u64>,
    /// The vector field to index.
    field: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeleteIndex {
    /// The vector field whose index goes.
    field: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct IndexReply {
    field: String,
    kind: &'static str,
    lists: u32,
    /// At k = 10, as measured when it was built.
    recall: Vec<RecallReply>,
    /// Rows that are in no list yet, which every search reads.
    pending_rows: u64,
    device_bytes: u64,
    /// Why new rows are not being assigned to lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorReport>,
}

#[derive(Serialize, JsonSchema)]
struct RecallReply {
    probes: u32,
    recall: f32,
}

#[derive(Serialize, JsonSchema)]
pub struct DeletedIndexReply<'a> {
    pub field: &'a str,
    /// False if the field had no index.
    pub deleted: bool,
}

impl From<IndexInfo> for IndexReply {
    fn from(IndexInfo { field, lists, recall, pending_rows, device_bytes, error }: IndexInfo) -> Self {
        let recall =
            recall.into_iter().map(|Recall { probes, recall }| RecallReply { probes, recall }).collect();
        let error = error.map(|(code, message)| ErrorReport::new(code, &message));
        Self { field, kind: IVF, lists, recall, pending_rows, device_bytes, error }
    }
}

async fn create(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let CreateIndex { kind, lists, field } = offload(body.len(), || json::parse(&body))?;
    Ok(job_reply(&collection.build_index(&IndexRequest::new(&kind, field.unwrap_or_default(), lists)?)?))
}

async fn delete(State(api): State<Api>, Name(name): Name, request: Request) -> Result<Response> {
    let collection = api.engine().collection(&name)?;
    let field = in_query_or_body(request, "field", |DeleteIndex { field }| field).await?;
    Ok(job_reply_with_result(&collection.remove_index(&field.unwrap_or_default()).await?))
}

/// The cells that one field's rows are sealed in.
#[derive(Serialize, JsonSchema)]
pub struct CellsReply {
    field: String,
    cells: u32,
    /// Whether its rows are clustered, and so coded relative to their cells' centroids.
    centred: bool,
    /// Rows that are in no cell yet, which every search reads.
    pending_rows: u64,
    /// Whether work on its cells is running, or will once writes pause.
    sealing: bool,
    /// Queries with a `recall` that were checked against the exact search.
    checked_queries: u64,
    /// The mean recall of the latest of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    measured_recall: Option<f32>,
}

impl From<CellsInfo> for CellsReply {
    fn from(CellsInfo { field, cells, is_centred, pending_rows, is_sealing, measured }: CellsInfo) -> Self {
        let (checked_queries, measured_recall) = (measured.checked, measured.recall);
        Self {
            field,
            cells,
            centred: is_centred,
            pending_rows,
            sealing: is_sealing,
            checked_queries,
            measured_recall,
        }
    }
}
