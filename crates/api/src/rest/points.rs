//! Writing and reading points.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use truenear_core::limits::{IDS_MAX, UNSET_KEYS_MAX};
use truenear_core::{
    BatchBuilder, DEFAULT_FIELD, Dense, Detail, Ids, Item, Members, PayloadEdit, PointBatch, PointId,
    Selector, WriteMode, Written,
};
use truenear_engine::Collection;
use truenear_guard::rest::WithPayload;

use super::extract::{InCollection, JsonBody, Name, Upload};
use super::json::{self, Json, sized_reply};
use super::lists::{Capped, Object};
use super::point_replies::PointReply;
use super::ranks::SparseRequest;
use super::{in_collection, native};
use crate::Access::{Read, Write};
use crate::filters::{parse_filter, parse_write_filter};
use crate::openapi::{Operation, schemas};
use crate::ranking::order_by;
use crate::scroll::PageRequest;
use crate::upsert::queue_upsert;
use crate::{Api, ApiError, Result, Routes, npy, offload};

pub fn routes() -> Routes<Api> {
    let doc = Operation::new;
    let write = |id, summary| {
        doc(id, summary).takes::<WriteRequest>().takes_npy::<WriteParameters>().gives::<WriteReply>()
    };
    native()
        .put(&in_collection("/points"), Write, upsert)
        .doc(write("upsert", "Write whole points"))
        .put(&in_collection("/points/vectors"), Write, update_vectors)
        .doc(write("updateVectors", "Replace vectors of points that exist"))
        .post(&in_collection("/points/delete"), Write, delete)
        .doc(doc("deletePoints", "Delete points").takes::<DeleteRequest>().gives::<DeleteReply>())
        .post(&in_collection("/points/payload"), Write, edit_payloads)
        .doc(
            doc("editPayload", "Set and remove keys of payloads").takes::<EditRequest>().gives::<EditReply>(),
        )
        .post(&in_collection("/points/get"), Read, get)
        .doc(
            doc("getPoints", "Read points by id")
                .takes::<GetRequest>()
                .gives::<PointsReply<Vec<PointReply>>>(),
        )
        .post(&in_collection("/points/count"), Read, count)
        .doc(doc("count", "Count points").takes::<CountRequest>().gives::<CountReply>())
        .post(&in_collection("/points/scroll"), Read, scroll)
        .doc(
            doc("scroll", "Page through points")
                .takes::<ScrollRequest>()
                .gives::<ScrollReply<Vec<PointReply>>>(),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteRequest<'a> {
    #[serde(borrow)]
    points: Capped<Object<PointRequest<'a>>, IDS_MAX>,
    #[schemars(with = "Option<schemas::WriteMode>")]
    mode: Option<WriteMode>,
    /// The same atomic upsert deletes the points that pass this filter and are not among those given.
    #[schemars(with = "Option<schemas::Filter>")]
    replace: Option<Box<RawValue>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a point: an object with an `id`")]
struct PointRequest<'a> {
    #[schemars(with = "schemas::Id")]
    id: PointId,
    #[schemars(with = "Option<schemas::Dense>")]
    vector: Option<Dense>,
    #[schemars(with = "Option<BTreeMap<String, schemas::Dense>>")]
    vectors: Option<Members<Dense>>,
    #[schemars(with = "Option<BTreeMap<String, SparseRequest>>")]
    sparse: Option<Members<Object<SparseRequest>>>,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Payload>")]
    payload: Option<&'a RawValue>,
}

/// What goes with an `.npy` matrix of points.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteParameters {
    /// Required: the id of the first row, from which the others are numbered.
    first_id: u64,
    #[serde(default)]
    field: String,
    #[schemars(with = "Option<schemas::WriteMode>")]
    mode: Option<WriteMode>,
}

#[derive(Serialize, JsonSchema)]
pub struct WriteReply {
    written: u64,
    /// The points that `replace` deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted: Option<u64>,
    sequence: u64,
}

type WriteUpload = InCollection<Upload<WriteParameters>>;

/// The points of a body, with its `mode` and `replace`.
struct Given {
    points: PointBatch,
    mode: WriteMode,
    replace: Option<Box<RawValue>>,
}

fn read_points(collection: &Collection, upload: Upload<WriteParameters>) -> Result<Given> {
    offload(upload.bytes(), || match upload {
        Upload::Json(body) => read_json_points(collection, &body),
        Upload::Npy(body, WriteParameters { first_id, field, mode }) => {
            let matrix = npy::parse(body)?;
            let ids = PointId::range(first_id, matrix.rows())?;
            let points = PointBatch::packed(ids, Vec::new(), field, matrix)?;
            Ok(Given { points, mode: mode.unwrap_or_default(), replace: None })
        }
    })
}

fn read_json_points(collection: &Collection, body: &Bytes) -> Result<Given> {
    let WriteRequest { points, mode, replace } = json::parse(body)?;
    let mut batch = BatchBuilder::new(collection.name(), collection.schema());
    for Object(PointRequest { id, vector, vectors, sparse, payload }) in
        points.checked("the number of points in the write")?
    {
        batch.push(id.clone(), payload.map_or("", RawValue::get).as_bytes(), [])?;
        let named = vectors.iter().flat_map(|named| &named.0).map(|(field, vector)| (&**field, vector));
        for (field, vector) in vector.iter().map(|vector| (DEFAULT_FIELD, vector)).chain(named) {
            batch.push_dense(field, vector)?;
        }
        for (field, Object(vector)) in sparse.into_iter().flat_map(|sparse| sparse.0) {
            batch.push_sparse(&field, vector.read(Item::Point(id.clone()))?)?;
        }
    }
    Ok(Given { points: batch.finish(), mode: mode.unwrap_or_default(), replace })
}

async fn upsert(InCollection(collection, upload): WriteUpload) -> Result<Json<WriteReply>> {
    let Given { points, mode, replace } = read_points(&collection, upload)?;
    let (Written { count, sequence }, deleted) =
        queue_upsert(&collection, points, mode, replace.as_deref().map(RawValue::get), None, None)
            .await?
            .await?;
    Ok(Json(WriteReply { written: count, deleted, sequence }))
}

async fn update_vectors(InCollection(collection, upload): WriteUpload) -> Result<Json<WriteReply>> {
    let Given { points, mode, replace } = read_points(&collection, upload)?;
    if mode == WriteMode::Insert {
        return Err(ApiError::rule("mode", "cannot be `insert` here: this route changes points that exist"));
    }
    if replace.is_some() {
        return Err(ApiError::rule("replace", "goes with whole points, and this route writes only vectors"));
    }
    let Written { count, sequence } = collection.update_vectors(points, None).await?;
    Ok(Json(WriteReply { written: count, deleted: None, sequence }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GetRequest {
    #[schemars(with = "schemas::Ids")]
    ids: Ids,
    with_payload: Option<WithPayload>,
    with_vector: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct PointsReply<P> {
    points: P,
}

async fn get(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let GetRequest { ids, with_payload, with_vector } = offload(body.len(), || json::parse(&body))?;
    let with_payload = with_payload.unwrap_or(WithPayload::All(true));
    let detail = Detail { payload: with_payload.is_wanted(), vectors: with_vector.unwrap_or(true) };
    let mut points = collection.get(ids, detail, None).await?;
    with_payload.cut(&mut points);
    Ok(sized_reply(points.encoding_cost(), &PointsReply { points: PointReply::all(&points, detail) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeleteRequest<'a> {
    #[schemars(with = "Option<schemas::Ids>")]
    ids: Option<Ids>,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
    all: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeleteReply {
    deleted: u64,
    sequence: u64,
}

fn selector(
    collection: &Collection,
    ids: Option<Ids>,
    filter: Option<&RawValue>,
    all: Option<bool>,
) -> Result<Selector> {
    Ok(Selector::one_of(
        ids,
        parse_write_filter(collection, filter.map(RawValue::get))?,
        all.unwrap_or(false),
    )?)
}

async fn delete(
    State(api): State<Api>,
    Name(name): Name,
    JsonBody(body): JsonBody,
) -> Result<Json<DeleteReply>> {
    let collection = api.engine().collection_or_unloaded(&name)?;
    let selector = offload(body.len(), || {
        let DeleteRequest { ids, filter, all } = json::parse(&body)?;
        selector(&collection, ids, filter, all)
    })?;
    let Written { count, sequence } = collection.delete(selector, None).await?;
    Ok(Json(DeleteReply { deleted: count, sequence }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditRequest<'a> {
    #[schemars(with = "Option<schemas::Ids>")]
    ids: Option<Ids>,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
    all: Option<bool>,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Payload>")]
    set: Option<&'a RawValue>,
    unset: Option<Capped<String, UNSET_KEYS_MAX>>,
}

#[derive(Serialize, JsonSchema)]
pub struct EditReply {
    updated: u64,
    sequence: u64,
}

async fn edit_payloads(InCollection(collection, JsonBody(body)): InCollection) -> Result<Json<EditReply>> {
    let (selector, edit) = offload(body.len(), || -> Result<_> {
        let EditRequest { ids, filter, all, set, unset } = json::parse(&body)?;
        let unset = unset.map(|keys| keys.checked("the number of keys in `unset`")).transpose()?;
        Ok((
            selector(&collection, ids, filter, all)?,
            PayloadEdit::new(set.map(|set| set.get().as_bytes()), unset)?,
        ))
    })?;
    let Written { count, sequence } = collection.edit_payloads(selector, edit, None).await?;
    Ok(Json(EditReply { updated: count, sequence }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CountRequest<'a> {
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
}

#[derive(Serialize, JsonSchema)]
pub struct CountReply {
    count: u64,
}

async fn count(InCollection(collection, JsonBody(body)): InCollection) -> Result<Json<CountReply>> {
    let filter = offload(body.len(), || {
        let CountRequest { filter } = json::parse(&body)?;
        parse_filter(filter.map(RawValue::get))
    })?;
    Ok(Json(CountReply { count: collection.count(filter, None).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ScrollRequest<'a> {
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
    limit: Option<u64>,
    cursor: Option<String>,
    /// A payload key, whose numbers and datetimes give the order instead of the ids.
    order_by: Option<String>,
    descending: Option<bool>,
    with_payload: Option<WithPayload>,
    with_vector: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct ScrollReply<P> {
    points: P,
    /// Null on the last page.
    cursor: Option<String>,
}

async fn scroll(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let page = offload(body.len(), || -> Result<_> {
        let request: ScrollRequest = json::parse(&body)?;
        Ok(PageRequest {
            filter: parse_filter(request.filter.map(RawValue::get))?,
            limit: request.limit,
            cursor: request.cursor,
            order_by: order_by(request.order_by.as_deref(), request.descending.unwrap_or(false))?,
            with_payload: request.with_payload.unwrap_or(WithPayload::All(true)),
            with_vector: request.with_vector.unwrap_or(false),
        })
    })?;
    let detail = page.detail();
    let (points, cursor) = page.read(&collection, None).await?;
    Ok(sized_reply(points.encoding_cost(), &ScrollReply { points: PointReply::all(&points, detail), cursor }))
}
