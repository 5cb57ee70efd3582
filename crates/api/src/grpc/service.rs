//! The native service. Each call reads its message, asks the engine and writes the answer.

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};
use truenear_core::{Detail, IndexRequest, MapRequest, Page, Written};
use truenear_engine::Deadline;
use truenear_guard::grpc::deadline_of;
use truenear_proto::v1 as pb;

use super::collections::{read_definition, write_collection, write_devices};
use super::columns::{given, read_ids, write_matrix};
use super::generated::truenear_server::Truenear;
use super::jobs::{write_job, write_job_with_result};
use super::points::{read_deletion, read_edit, read_mode, read_points, read_scroll, write_points};
use super::search::{read_batch, read_pool, read_search, write_hits, write_packed_hits};
use super::sessions::{self, LocalConnection};
use crate::filters::{parse_filter, parse_key};
use crate::{Api, ApiError, Result, offload};

type Reply<T> = Result<Response<T>, Status>;

/// Lets a call's body use `?` on the errors of every layer.
async fn reply<T>(call: impl Future<Output = Result<T>>) -> Reply<T> {
    Ok(Response::new(call.await?))
}

/// A request's message, its size in bytes and its deadline.
fn open<T: Message>(request: Request<T>) -> (T, usize, Deadline) {
    let (bytes, deadline) = (request.get_ref().encoded_len(), deadline_of(&request));
    (request.into_inner(), bytes, deadline)
}

#[tonic::async_trait]
impl Truenear for Api {
    type OpenDeviceSessionStream = BoxStream<'static, Result<pb::DeviceSession, Status>>;
    type SaveSnapshotStream = BoxStream<'static, Result<pb::SaveSnapshotResponse, Status>>;

    async fn list_devices(&self, _: Request<pb::ListDevicesRequest>) -> Reply<pb::ListDevicesResponse> {
        Ok(Response::new(write_devices(self.devices()?)))
    }

    async fn create_collection(
        &self,
        request: Request<pb::CreateCollectionRequest>,
    ) -> Reply<pb::Collection> {
        let (request, bytes, _) = open(request);
        let (name, schema) = offload(bytes, || read_definition(request))?;
        reply(async { Ok(write_collection(self.engine().create_collection(&name, schema).await?)) }).await
    }

    async fn get_collection(&self, request: Request<pb::GetCollectionRequest>) -> Reply<pb::Collection> {
        let pb::GetCollectionRequest { collection } = request.into_inner();
        reply(async { Ok(write_collection(self.engine().describe(&collection)?)) }).await
    }

    async fn list_collections(
        &self,
        _: Request<pb::ListCollectionsRequest>,
    ) -> Reply<pb::ListCollectionsResponse> {
        reply(async {
            let collections = self.engine().collections()?.into_iter().map(write_collection).collect();
            Ok(pb::ListCollectionsResponse { collections })
        })
        .await
    }

    async fn delete_collection(
        &self,
        request: Request<pb::DeleteCollectionRequest>,
    ) -> Reply<pb::Collection> {
        let pb::DeleteCollectionRequest { collection } = request.into_inner();
        reply(async { Ok(write_collection(self.engine().drop_collection(&collection).await?)) }).await
    }

    async fn set_alias(&self, request: Request<pb::SetAliasRequest>) -> Reply<pb::Alias> {
        let pb::SetAliasRequest { alias, collection } = request.into_inner();
        let collection = self.engine().set_alias(&alias, &collection).await.map_err(ApiError::from)?;
        Ok(Response::new(pb::Alias { alias, collection }))
    }

    async fn get_alias(&self, request: Request<pb::GetAliasRequest>) -> Reply<pb::Alias> {
        let pb::GetAliasRequest { alias } = request.into_inner();
        reply(async { Ok(pb::Alias { collection: self.engine().alias(&alias)?, alias }) }).await
    }

    async fn list_aliases(&self, _: Request<pb::ListAliasesRequest>) -> Reply<pb::ListAliasesResponse> {
        reply(async {
            let aliases = self
                .engine()
                .aliases()?
                .into_iter()
                .map(|(alias, collection)| pb::Alias { alias, collection });
            Ok(pb::ListAliasesResponse { aliases: aliases.collect() })
        })
        .await
    }

    async fn delete_alias(&self, request: Request<pb::DeleteAliasRequest>) -> Reply<pb::Alias> {
        let pb::DeleteAliasRequest { alias } = request.into_inner();
        reply(async { Ok(pb::Alias { collection: self.engine().remove_alias(&alias).await?, alias }) }).await
    }

    async fn upsert(&self, request: Request<pb::UpsertRequest>) -> Reply<pb::WriteResponse> {
        let (pb::UpsertRequest { collection, points, packed, mode }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let batch = offload(bytes, || read_points(&collection, points, packed))?;
            let Written { count, sequence } = collection.upsert(batch, read_mode(mode)?, deadline).await?;
            Ok(pb::WriteResponse { written: count, sequence })
        })
        .await
    }

    type UpsertStreamStream = super::write_stream::Replies;

    async fn upsert_stream(
        &self,
        request: Request<Streaming<pb::UpsertRequest>>,
    ) -> Reply<Self::UpsertStreamStream> {
        Ok(Response::new(super::write_stream::upsert_each(self.clone(), request)?))
    }

    async fn update_vectors(&self, request: Request<pb::UpdateVectorsRequest>) -> Reply<pb::WriteResponse> {
        let (pb::UpdateVectorsRequest { collection, points, packed }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let batch = offload(bytes, || read_points(&collection, points, packed))?;
            let Written { count, sequence } = collection.update_vectors(batch, deadline).await?;
            Ok(pb::WriteResponse { written: count, sequence })
        })
        .await
    }

    async fn delete_points(
        &self,
        request: Request<pb::DeletePointsRequest>,
    ) -> Reply<pb::DeletePointsResponse> {
        let (pb::DeletePointsRequest { collection, selection }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let selector = offload(bytes, || read_deletion(selection))?;
            let Written { count, sequence } = collection.delete(selector, deadline).await?;
            Ok(pb::DeletePointsResponse { deleted: count, sequence })
        })
        .await
    }

    async fn edit_payload(&self, request: Request<pb::EditPayloadRequest>) -> Reply<pb::EditPayloadResponse> {
        let (pb::EditPayloadRequest { collection, selection, set, unset }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let (selector, edit) = offload(bytes, || read_edit(selection, &set, unset))?;
            let Written { count, sequence } = collection.edit_payloads(selector, edit, deadline).await?;
            Ok(pb::EditPayloadResponse { updated: count, sequence })
        })
        .await
    }

    async fn get_points(&self, request: Request<pb::GetPointsRequest>) -> Reply<pb::GetPointsResponse> {
        let (request, bytes, deadline) = open(request);
        let pb::GetPointsRequest { collection, ids, with_payload, with_vector, packed } = request;
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let ids = offload(bytes, || read_ids(ids))?;
            let detail =
                Detail { payload: with_payload.unwrap_or(true), vectors: with_vector.unwrap_or(true) };
            let (points, packed) = write_points(collection.get(ids, detail, deadline).await?, packed);
            Ok(pb::GetPointsResponse { points, packed })
        })
        .await
    }

    async fn get_values(&self, request: Request<pb::GetValuesRequest>) -> Reply<pb::GetValuesResponse> {
        let (pb::GetValuesRequest { collection, ids, key, strings_max }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let ids = offload(bytes, || read_ids(ids))?;
            let column = collection.values(ids, parse_key(&key)?, strings_max, deadline).await?;
            Ok(pb::GetValuesResponse { values: column.values, codes: column.codes })
        })
        .await
    }

    async fn count(&self, request: Request<pb::CountRequest>) -> Reply<pb::CountResponse> {
        let (pb::CountRequest { collection, filter }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let filter = offload(bytes, || parse_filter(given(&filter)))?;
            Ok(pb::CountResponse { count: collection.count(filter, deadline).await? })
        })
        .await
    }

    async fn scroll(&self, request: Request<pb::ScrollRequest>) -> Reply<pb::ScrollResponse> {
        let (request, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&request.collection)?;
            let scroll = offload(bytes, || read_scroll(&request))?;
            let Page { points, cursor } = collection.scroll(scroll, deadline).await?;
            let (points, packed) = write_points(points, request.packed);
            Ok(pb::ScrollResponse {
                points,
                packed,
                cursor: cursor.map(|at| at.to_string()).unwrap_or_default(),
            })
        })
        .await
    }

    async fn search(&self, request: Request<pb::SearchRequest>) -> Reply<pb::SearchResponse> {
        let (request, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&request.collection)?;
            let found = collection.query(offload(bytes, || read_search(request))?, deadline).await?;
            Ok(offload(found.points.encoded_bytes(), || write_hits(found)))
        })
        .await
    }

    async fn search_batch(&self, request: Request<pb::SearchBatchRequest>) -> Reply<pb::SearchBatchResponse> {
        let (request, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&request.collection)?;
            // A matrix, and integer ids with their scores, pass through untouched.
            let untouched = request.vectors.as_ref().map_or(0, |matrix| matrix.data.len());
            let batch = offload(bytes - untouched, || read_batch(request))?;
            let found = collection.query(batch, deadline).await?;
            Ok(offload(4 * (found.points.len() + found.queries.len()), || write_packed_hits(found)))
        })
        .await
    }

    async fn open_device_session(
        &self,
        request: Request<pb::OpenDeviceSessionRequest>,
    ) -> Reply<Self::OpenDeviceSessionStream> {
        reply(sessions::open(self, LocalConnection::of(&request)?, request.into_inner())).await
    }

    async fn search_device(
        &self,
        request: Request<pb::SearchDeviceRequest>,
    ) -> Reply<pb::SearchDeviceResponse> {
        let (connection, (request, bytes, deadline)) = (LocalConnection::of(&request)?, open(request));
        reply(sessions::search(self, &connection, request, bytes, deadline)).await
    }

    async fn pool(&self, request: Request<pb::PoolRequest>) -> Reply<pb::PoolResponse> {
        let (request, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&request.collection)?;
            let pooled = collection.pool(offload(bytes, || read_pool(request))?, deadline).await?;
            Ok(pb::PoolResponse { vectors: Some(write_matrix(&pooled.matrix)), counts: pooled.rows })
        })
        .await
    }

    async fn map(&self, request: Request<pb::MapRequest>) -> Reply<pb::Job> {
        let (pb::MapRequest { collection, field, filter, limit, seed }, bytes, deadline) = open(request);
        reply(async {
            let collection = self.engine().collection(&collection)?;
            let filter = offload(bytes, || parse_filter(given(&filter)))?;
            Ok(write_job(&collection.map(MapRequest { field, filter, limit, seed }, deadline).await?))
        })
        .await
    }

    async fn compact(&self, request: Request<pb::CompactRequest>) -> Reply<pb::Job> {
        let pb::CompactRequest { collection } = request.into_inner();
        reply(async { Ok(write_job(&self.engine().collection(&collection)?.compact()?)) }).await
    }

    async fn create_index(&self, request: Request<pb::CreateIndexRequest>) -> Reply<pb::Job> {
        let pb::CreateIndexRequest { collection, kind, lists, field } = request.into_inner();
        reply(async {
            let collection = self.engine().collection(&collection)?;
            Ok(write_job(&collection.build_index(&IndexRequest::new(&kind, field, lists.map(u64::from))?)?))
        })
        .await
    }

    async fn delete_index(&self, request: Request<pb::DeleteIndexRequest>) -> Reply<pb::Job> {
        let pb::DeleteIndexRequest { collection, field } = request.into_inner();
        reply(async {
            Ok(write_job_with_result(&self.engine().collection(&collection)?.remove_index(&field).await?))
        })
        .await
    }

    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Reply<pb::Job> {
        let pb::GetJobRequest { id } = request.into_inner();
        reply(async { Ok(write_job_with_result(&self.engine().job(&id)?)) }).await
    }

    async fn list_jobs(&self, _: Request<pb::ListJobsRequest>) -> Reply<pb::ListJobsResponse> {
        reply(async {
            Ok(pb::ListJobsResponse { jobs: self.engine().jobs()?.iter().map(write_job).collect() })
        })
        .await
    }

    async fn cancel_job(&self, request: Request<pb::CancelJobRequest>) -> Reply<pb::Job> {
        let pb::CancelJobRequest { id } = request.get_ref();
        Ok(Response::new(write_job(&self.cancel_job_for(request.extensions(), id)?)))
    }

    async fn save_snapshot(
        &self,
        request: Request<pb::SaveSnapshotRequest>,
    ) -> Reply<Self::SaveSnapshotStream> {
        let pb::SaveSnapshotRequest { collection } = request.into_inner();
        let chunks = self.snapshot_chunks(&collection)?;
        Ok(Response::new(chunks.map_ok(|data| pb::SaveSnapshotResponse { data }).err_into().boxed()))
    }

    async fn restore_snapshot(
        &self,
        request: Request<Streaming<pb::RestoreSnapshotRequest>>,
    ) -> Reply<pb::Collection> {
        let mut pieces = request.into_inner().map_err(|status| match status.code() {
            tonic::Code::OutOfRange => ApiError::BodyTooLarge,
            _ => ApiError::malformed("the stream", status.message()),
        });
        let first = pieces.try_next().await?.unwrap_or_default();
        let name = first.collection.clone();
        let expected = name.clone();
        let chunks = stream::iter([Ok(first)]).chain(pieces).map(move |piece| match piece? {
            pb::RestoreSnapshotRequest { collection, data }
                if collection.is_empty() || collection == expected =>
            {
                Ok(data)
            }
            _ => Err(ApiError::rule("collection", "changed within the stream")),
        });
        Ok(Response::new(write_collection(self.restore_from_chunks(name, chunks).await?)))
    }
}
