//! The `Points` service.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::points_server::Points;
use serde_json::Value;
use truenear_core::limits::QUERIES_MAX;
use truenear_core::{RequestError, Sequence};

use super::values::{each, enumerated, id, shard_keys, with_payload, with_vector};
use super::{explore, filter, queries, replies, service, updates};
use crate::config::{JsonForm, Object};
use crate::error::Result;
use crate::ops::Call;
use crate::reply::Found;
use crate::request::{Count, Facet, Key, Query, Retrieve, Scroll, Update};

/// Every request of this service names a collection, and may have a timeout.
macro_rules! addressed {
    ($request:ident) => {
        (std::mem::take(&mut $request.collection_name), $request.timeout)
    };
}

service! {
    Points, addressed;

    Write Upsert upsert(call, it: UpsertPoints) -> PointsOperationResponse {
        result: update(call, it.wait, updates::upsert(it)?).await?
    }
    Write Delete delete(call, it: DeletePoints) -> PointsOperationResponse {
        result: update(call, it.wait, updates::delete(it)?).await?
    }
    Write UpdateVectors update_vectors(call, it: UpdatePointVectors) -> PointsOperationResponse {
        result: update(call, it.wait, updates::update_vectors(it)?).await?
    }
    Write DeleteVectors delete_vectors(call, it: DeletePointVectors) -> PointsOperationResponse {
        result: update(call, it.wait, updates::delete_vectors(it)?).await?
    }
    Write SetPayload set_payload(call, it: SetPayloadPoints) -> PointsOperationResponse {
        result: update(call, it.wait, updates::set_payload(it)?).await?
    }
    Write OverwritePayload overwrite_payload(call, it: SetPayloadPoints) -> PointsOperationResponse {
        result: update(call, it.wait, updates::overwrite_payload(it)?).await?
    }
    Write DeletePayload delete_payload(call, it: DeletePayloadPoints) -> PointsOperationResponse {
        result: update(call, it.wait, updates::delete_payload(it)?).await?
    }
    Write ClearPayload clear_payload(call, it: ClearPayloadPoints) -> PointsOperationResponse {
        result: update(call, it.wait, updates::clear_payload(it)?).await?
    }
    Write UpdateBatch update_batch(call, it: UpdateBatchPoints) -> UpdateBatchResponse {
        result: {
            let sequences = call.update_batch(each(it.operations, updates::entry)?).await?;
            sequences.into_iter().map(|sequence| outcome(it.wait, sequence)).collect()
        }
    }
    Write CreateFieldIndex create_field_index(call, it: CreateFieldIndexCollection) -> PointsOperationResponse {
        result: {
            let schema = index_schema(&it)?;
            Some(outcome(it.wait, call.declare_index(it.field_name, schema).await?))
        }
    }
    Write DeleteFieldIndex delete_field_index(call, it: DeleteFieldIndexCollection) -> PointsOperationResponse {
        result: Some(outcome(it.wait, call.forget_index(it.field_name).await?))
    }

    Write CreateVectorName create_vector_name(call, it: CreateVectorNameRequest) -> PointsOperationResponse {
        result: Some(outcome(it.wait, call.add_vector(it.vector_name, new_vector(it.vector_config)).await?))
    }
    Write DeleteVectorName delete_vector_name(call, it: DeleteVectorNameRequest) -> PointsOperationResponse {
        result: Some(outcome(it.wait, call.remove_vector(it.vector_name).await?))
    }

    Read Get get(call, it: GetPoints) -> GetResponse {
        result: replies::retrieved(&call.retrieve(retrieve(it)?).await?)?
    }
    Read Scroll scroll(call, it: ScrollPoints) -> ScrollResponse [(found, next) = call.scroll(scroll(it)?).await?] {
        result: replies::retrieved(&found)?,
        next_page_offset: next.map(replies::id)
    }
    Read Count count(call, it: CountPoints) -> CountResponse {
        result: Some(pb::CountResult { count: call.count(count(it)?).await? })
    }
    Read Facet facet(call, it: FacetCounts) -> FacetResponse {
        hits: call.facet(facet(it)?).await?.into_iter().map(replies::facet_hit).collect()
    }

    Read Query query(call, it: QueryPoints) -> QueryResponse {
        result: replies::scored(&call.query(queries::query(it)?).await?)?
    }
    Read Search search(call, it: SearchPoints) -> SearchResponse {
        result: replies::scored(&call.query(queries::search(it)?).await?)?
    }
    Read Recommend recommend(call, it: RecommendPoints) -> RecommendResponse {
        result: replies::scored(&call.query(queries::recommend(it)?).await?)?
    }
    Read QueryBatch query_batch(call, it: QueryBatchPoints) -> QueryBatchResponse {
        result: replies::batch(&batch(call, it.query_points, queries::query).await?)?
    }
    Read SearchBatch search_batch(call, it: SearchBatchPoints) -> SearchBatchResponse {
        result: replies::batch(&batch(call, it.search_points, queries::search).await?)?
    }
    Read RecommendBatch recommend_batch(call, it: RecommendBatchPoints) -> RecommendBatchResponse {
        result: replies::batch(&batch(call, it.recommend_points, queries::recommend).await?)?
    }
    Read Discover discover(call, it: DiscoverPoints) -> DiscoverResponse {
        result: replies::scored(&call.query(queries::discover(it)?).await?)?
    }
    Read DiscoverBatch discover_batch(call, it: DiscoverBatchPoints) -> DiscoverBatchResponse {
        result: replies::batch(&batch(call, it.discover_points, queries::discover).await?)?
    }
    Read SearchMatrixPairs search_matrix_pairs(call, it: SearchMatrixPoints) -> SearchMatrixPairsResponse {
        result: Some(explore::pairs(&call.distance_matrix(explore::matrix(it)?).await?))
    }
    Read SearchMatrixOffsets search_matrix_offsets(call, it: SearchMatrixPoints) -> SearchMatrixOffsetsResponse {
        result: Some(explore::offsets(&call.distance_matrix(explore::matrix(it)?).await?))
    }
    Read QueryGroups query_groups(call, it: QueryPointGroups) -> QueryGroupsResponse {
        result: replies::groups(&call.query_groups(queries::query_groups(it)?).await?)?
    }
    Read SearchGroups search_groups(call, it: SearchPointGroups) -> SearchGroupsResponse {
        result: replies::groups(&call.query_groups(queries::search_groups(it)?).await?)?
    }
    Read RecommendGroups recommend_groups(call, it: RecommendPointGroups) -> RecommendGroupsResponse {
        result: replies::groups(&call.query_groups(queries::recommend_groups(it)?).await?)?
    }

    @refused
}

async fn update(call: &Call, wait: Option<bool>, update: Update) -> Result<Option<pb::UpdateResult>> {
    Ok(Some(outcome(wait, call.update(update).await?)))
}

fn outcome(wait: Option<bool>, sequence: Sequence) -> pb::UpdateResult {
    let status =
        if wait == Some(true) { pb::UpdateStatus::Completed } else { pb::UpdateStatus::Acknowledged };
    pb::UpdateResult { operation_id: Some(sequence), status: status.into() }
}

async fn batch<M>(call: &Call, messages: Vec<M>, read: fn(M) -> Result<Query>) -> Result<Vec<Found>> {
    RequestError::check_limit("the number of queries", messages.len(), QUERIES_MAX)?;
    call.query_batch(each(messages, read)?).await
}

/// The body that REST would send.
fn new_vector(config: Option<pb::create_vector_name_request::VectorConfig>) -> Object {
    use pb::create_vector_name_request::VectorConfig as Kind;
    Object::from_iter(config.map(|config| match config {
        Kind::DenseConfig(dense) => ("dense".to_owned(), dense.to_json()),
        Kind::SparseConfig(sparse) => ("sparse".to_owned(), sparse.to_json()),
    }))
}

/// The `field_schema` that REST would send.
fn index_schema(request: &pb::CreateFieldIndexCollection) -> Result<Value> {
    Ok(match (request.field_index_params.to_json(), request.field_type) {
        (Value::Null, Some(number)) => {
            let kind: pb::FieldType = enumerated("field_type", number)?;
            kind.as_str_name().trim_start_matches("FieldType").to_lowercase().into()
        }
        (params, _) => params,
    })
}

fn retrieve(request: pb::GetPoints) -> Result<Retrieve> {
    Ok(Retrieve {
        ids: each(request.ids, id)?,
        with_payload: with_payload(request.with_payload)?,
        with_vector: with_vector(request.with_vectors),
        shard_key: shard_keys(request.shard_key_selector)?,
    })
}

fn scroll(request: pb::ScrollPoints) -> Result<Scroll> {
    Ok(Scroll {
        offset: request.offset.map(id).transpose()?,
        limit: request.limit.map(u64::from),
        filter: filter::read(request.filter)?,
        with_payload: with_payload(request.with_payload)?,
        with_vector: with_vector(request.with_vectors),
        order_by: request.order_by.map(queries::order_by).transpose()?,
        shard_key: shard_keys(request.shard_key_selector)?,
    })
}

fn count(request: pb::CountPoints) -> Result<Count> {
    let shard_key = shard_keys(request.shard_key_selector)?;
    Ok(Count { filter: filter::read(request.filter)?, exact: request.exact, shard_key })
}

fn facet(request: pb::FacetCounts) -> Result<Facet> {
    Ok(Facet {
        key: Key::parse(&request.key)?,
        limit: request.limit,
        filter: filter::read(request.filter)?,
        exact: request.exact,
        shard_key: shard_keys(request.shard_key_selector)?,
    })
}
