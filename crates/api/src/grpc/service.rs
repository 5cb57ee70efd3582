//! The native service. Each call reads its message, asks the engine and writes the answer.

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};
use truenear_core::{Detail, Dialect, FieldChange, IndexRequest, MapRequest, SparseVectors, Written};
use truenear_engine::{DuplicatesRequest, Quota, Sharding};
use truenear_guard::grpc::deadline_of;
use truenear_proto::v1 as pb;

use super::collections::{read_definition, read_new_field, write_collection, write_devices};
use super::columns::{given, read_ids, write_matrix, write_term};
use super::generated::truenear_server::Truenear;
use super::jobs::{write_job, write_job_with_result, write_pairs};
use super::payload_index::{read_payload_index, write_payload_indexes};
use super::points::{read_deletion, read_edit, read_points, read_scroll, read_with_payload, write_points};
use super::pool::read_pool;
use super::search::{read_batch, read_search, write_groups, write_hits, write_packed_hits};
use super::sessions::{self, LocalConnection};
use super::write_stream::{queue_request, upsert_each};
use crate::explain::explanation;
use crate::filters::{parse_facet, parse_filter, parse_key};
use crate::ranking::Search;
use crate::{Access, Api, ApiError, Result, offload};

type Reply<T> = Result<Response<T>, Status>;

/// Implements the service, and lists its unary methods with their access in `UNARY_METHODS`.
///
/// A unary method takes its message apart by member, or whole with `as`. Its body may use `?` on the errors of every
/// layer, and sees the names given first: the state, and the request's size, deadline and extensions.
macro_rules! service {
    (
        |$api:ident, $bytes:ident, $deadline:ident, $extensions:ident|
        $($access:ident $path:ident $method:ident($request:ident $({ $($member:ident),* })? $(as $whole:ident)?)
            -> $reply:ident $body:block)*
        @streams $($streams:tt)*
    ) => {
        pub const UNARY_METHODS: &[(&str, Access)] = &[$((stringify!($path), Access::$access)),*];

        #[tonic::async_trait]
        impl Truenear for Api {
            $(async fn $method(&self, request: Request<pb::$request>) -> Reply<pb::$reply> {
                #[allow(unused_variables, reason = "few methods need them all")]
                let ($api, $bytes, $deadline, (_, $extensions, message)) =
                    (self, request.get_ref().encoded_len(), deadline_of(&request), request.into_parts());
                $(let pb::$request { $($member),* } = message;)?
                $(let $whole = message;)?
                let reply: Result<_> = async move { Ok($body) }.await;
                Ok(Response::new(reply?))
            })*

            $($streams)*
        }
    };
}

service! {
    |api, bytes, deadline, extensions|

    Read ListDevices list_devices(ListDevicesRequest {}) -> ListDevicesResponse {
        write_devices(api.devices()?)
    }
    Read GetCluster get_cluster(GetClusterRequest {}) -> Cluster {
        api.cluster_report().await?.into()
    }
    Write UpdateNode update_node(UpdateNodeRequest { id, draining }) -> Cluster {
        Api::update_node(api, &id, draining).await?.into()
    }

    Write CreateCollection create_collection(CreateCollectionRequest as request) -> Collection {
        let (name, schema, sharding) = offload(bytes, || read_definition(request))?;
        write_collection(api.engine().create_sharded_collection(&name, schema, sharding).await?)
    }
    Read GetCollection get_collection(GetCollectionRequest { collection }) -> Collection {
        write_collection(api.engine().describe(&collection)?)
    }
    Write UpdateCollection update_collection(UpdateCollectionRequest {
        collection, recall, points_max, bytes_max, shards, replicas
    }) -> Collection {
        let (quota, sharding) = (Quota { points_max, bytes_max }, Sharding { shards, replicas });
        write_collection(api.update_collection(&collection, recall, quota, sharding).await?)
    }
    Read ListCollections list_collections(ListCollectionsRequest {}) -> ListCollectionsResponse {
        let collections = api.engine().collections()?.into_iter().map(write_collection).collect();
        pb::ListCollectionsResponse { collections }
    }
    Write DeleteCollection delete_collection(DeleteCollectionRequest { collection }) -> Collection {
        write_collection(api.engine().drop_collection(&collection).await?)
    }

    Write AddField add_field(AddFieldRequest { collection, name, definition }) -> Collection {
        write_collection(api.change_field(&collection, &name, FieldChange::Add(read_new_field(definition)?)).await?)
    }
    Write UpdateField update_field(UpdateFieldRequest { collection, name, idf }) -> Collection {
        write_collection(api.change_field(&collection, &name, FieldChange::SetIdf(idf)).await?)
    }
    Write RemoveField remove_field(RemoveFieldRequest { collection, name }) -> Collection {
        let name = name.ok_or_else(|| ApiError::rule("name", "is needed"))?;
        write_collection(api.change_field(&collection, &name, FieldChange::Remove).await?)
    }

    Write SetAlias set_alias(SetAliasRequest { alias, collection }) -> Alias {
        pb::Alias { collection: api.engine().set_alias(&alias, &collection).await?, alias }
    }
    Read GetAlias get_alias(GetAliasRequest { alias }) -> Alias {
        pb::Alias { collection: api.engine().alias(&alias)?, alias }
    }
    Read ListAliases list_aliases(ListAliasesRequest {}) -> ListAliasesResponse {
        let aliases = api.engine().aliases()?.into_iter().map(|(alias, collection)| pb::Alias { alias, collection });
        pb::ListAliasesResponse { aliases: aliases.collect() }
    }
    Write DeleteAlias delete_alias(DeleteAliasRequest { alias }) -> Alias {
        pb::Alias { collection: api.engine().remove_alias(&alias).await?, alias }
    }

    Write Upsert upsert(UpsertRequest as request) -> WriteResponse {
        queue_request(api, request, bytes, None, deadline).await?.await?
    }
    Write UpdateVectors update_vectors(UpdateVectorsRequest { collection, points, packed }) -> WriteResponse {
        let collection = api.engine().collection(&collection)?;
        let batch = offload(bytes, || read_points(&collection, points, packed))?;
        let Written { count, sequence } = collection.update_vectors(batch, deadline).await?;
        pb::WriteResponse { written: count, deleted: 0, sequence }
    }
    Write DeletePoints delete_points(DeletePointsRequest { collection, selection }) -> DeletePointsResponse {
        let collection = api.engine().collection_or_unloaded(&collection)?;
        let selector = offload(bytes, || read_deletion(&collection, selection))?;
        let Written { count, sequence } = collection.delete(selector, deadline).await?;
        pb::DeletePointsResponse { deleted: count, sequence }
    }
    Write EditPayload edit_payload(EditPayloadRequest { collection, selection, set, unset }) -> EditPayloadResponse {
        let collection = api.engine().collection(&collection)?;
        let (selector, edit) = offload(bytes, || read_edit(&collection, selection, &set, unset))?;
        let Written { count, sequence } = collection.edit_payloads(selector, edit, deadline).await?;
        pb::EditPayloadResponse { updated: count, sequence }
    }

    Read GetPoints get_points(GetPointsRequest { collection, ids, with_payload, payload_keys, with_vector, packed })
        -> GetPointsResponse {
        let collection = api.engine().collection(&collection)?;
        let ids = offload(bytes, || read_ids(ids))?;
        let with_payload = read_with_payload(with_payload.unwrap_or(true), payload_keys)?;
        let detail = Detail { payload: with_payload.is_wanted(), vectors: with_vector.unwrap_or(true) };
        let mut points = collection.get(ids, detail, deadline).await?;
        with_payload.cut(&mut points);
        let (points, packed) = write_points(points, packed);
        pb::GetPointsResponse { points, packed }
    }
    Read GetValues get_values(GetValuesRequest { collection, ids, key, strings_max }) -> GetValuesResponse {
        let collection = api.engine().collection(&collection)?;
        let ids = offload(bytes, || read_ids(ids))?;
        let column = collection.values(ids, parse_key("key", &key)?, strings_max, deadline).await?;
        pb::GetValuesResponse { values: column.values, codes: column.codes }
    }
    Read Count count(CountRequest { collection, filter }) -> CountResponse {
        let collection = api.engine().collection(&collection)?;
        let filter = offload(bytes, || parse_filter(given(&filter)))?;
        pb::CountResponse { count: collection.count(filter, deadline).await? }
    }
    Read Facet facet(FacetRequest { collection, key, filter, limit }) -> FacetResponse {
        let collection = api.engine().collection(&collection)?;
        let facet = offload(bytes, || parse_facet(&key, given(&filter), limit.map(u64::from)))?;
        let counts = collection.facet(facet, deadline).await?;
        let values = counts.iter().map(|(value, count)| pb::FacetValue { value: write_term(value), count: *count });
        pb::FacetResponse { values: offload(32 * counts.len(), || values.collect()) }
    }
    Read Scroll scroll(ScrollRequest as request) -> ScrollResponse {
        let (collection, packed) = (api.engine().collection(&request.collection)?, request.packed);
        let (points, cursor) = offload(bytes, || read_scroll(request))?.read(&collection, deadline).await?;
        let (points, packed) = write_points(points, packed);
        pb::ScrollResponse { points, packed, cursor: cursor.unwrap_or_default() }
    }

    Read Search search(SearchRequest as request) -> SearchResponse {
        let mut collection = api.engine().collection(&request.collection)?;
        let Search { query, grouping, explain } = offload(bytes, || read_search(request, collection.schema()))?;
        let trace = explain.then(|| collection.explain());
        let reply = if let Some(grouping) = grouping {
            let found = Box::pin(collection.query_groups(query, Dialect::Native, grouping, deadline)).await?;
            offload(found.hits.points.encoding_cost(), || write_groups(found))
        } else {
            let found = collection.query(query, deadline).await?;
            offload(found.points.encoding_cost(), || write_hits(found))
        };
        pb::SearchResponse { explain: explanation(trace, deadline).await?.map(Into::into), ..reply }
    }
    Read SearchBatch search_batch(SearchBatchRequest as request) -> SearchBatchResponse {
        let (mut collection, explain) = (api.engine().collection(&request.collection)?, request.explain);
        // A matrix, and integer ids with their scores, pass through untouched.
        let untouched = request.vectors.as_ref().map_or(0, |matrix| matrix.data.len());
        let batch = offload(bytes - untouched, || read_batch(request, collection.schema()))?;
        let trace = explain.then(|| collection.explain());
        let found = collection.query(batch, deadline).await?;
        let explain = explanation(trace, deadline).await?.map(Into::into);
        let sparse_bytes: usize = found.points.sparse.iter().map(SparseVectors::bytes).sum();
        let reply = offload(4 * (found.points.len() + found.queries.len()) + sparse_bytes, || write_packed_hits(found));
        pb::SearchBatchResponse { explain, ..reply }
    }
    Read SearchDevice search_device(SearchDeviceRequest as request) -> SearchDeviceResponse {
        sessions::search(api, &LocalConnection::of(&extensions)?, request, bytes, deadline).await?
    }
    Read Pool pool(PoolRequest as request) -> PoolResponse {
        let collection = api.engine().collection(&request.collection)?;
        let pooled = collection.pool(offload(bytes, || read_pool(request))?, deadline).await?;
        pb::PoolResponse { vectors: Some(write_matrix(&pooled.matrix)), counts: pooled.rows }
    }

    Read Map map(MapRequest { collection, field, filter, limit, seed }) -> Job {
        let collection = api.engine().collection(&collection)?;
        let filter = offload(bytes, || parse_filter(given(&filter)))?;
        write_job(&collection.map(MapRequest { field, filter, limit, seed }, deadline).await?)
    }
    Read FindDuplicates find_duplicates(FindDuplicatesRequest { collection, field, filter, threshold, k, groups }) -> Job {
        let collection = api.engine().collection(&collection)?;
        let filter = offload(bytes, || parse_filter(given(&filter)))?;
        let request = DuplicatesRequest { field, filter, threshold, k: k.map(u64::from), groups };
        write_job(&collection.find_duplicates(request, deadline).await?)
    }
    Read GetPairs get_pairs(GetPairsRequest { id, offset, limit }) -> Pairs {
        write_pairs(api.engine().job_pairs(&id, offset, limit.map(u64::from))?)
    }
    Write Compact compact(CompactRequest { collection }) -> Job {
        write_job(&api.engine().collection(&collection)?.compact()?)
    }
    Write CreateIndex create_index(CreateIndexRequest { collection, kind, lists, field }) -> Job {
        let collection = api.engine().collection(&collection)?;
        write_job(&collection.build_index(&IndexRequest::new(&kind, field, lists.map(u64::from))?)?)
    }
    Write DeleteIndex delete_index(DeleteIndexRequest { collection, field }) -> Job {
        write_job_with_result(&api.engine().collection(&collection)?.remove_index(&field).await?)
    }
    Write CreatePayloadIndex create_payload_index(CreatePayloadIndexRequest { collection, index }) -> PayloadIndexes {
        let (collection, (key, index)) = (api.engine().collection(&collection)?, read_payload_index(index)?);
        collection.declare_index(&key, index).await?;
        write_payload_indexes(&collection)?
    }
    Write DeletePayloadIndex delete_payload_index(DeletePayloadIndexRequest { collection, key }) -> PayloadIndexes {
        let collection = api.engine().collection(&collection)?;
        collection.forget_index(&key).await?;
        write_payload_indexes(&collection)?
    }
    Read ListPayloadIndexes list_payload_indexes(ListPayloadIndexesRequest { collection }) -> PayloadIndexes {
        write_payload_indexes(&api.engine().collection(&collection)?)?
    }
    Read GetJob get_job(GetJobRequest { id }) -> Job {
        write_job_with_result(&api.engine().job(&id)?)
    }
    Read ListJobs list_jobs(ListJobsRequest {}) -> ListJobsResponse {
        pb::ListJobsResponse { jobs: api.engine().jobs()?.iter().map(write_job).collect() }
    }
    Read CancelJob cancel_job(CancelJobRequest { id }) -> Job {
        write_job(&api.engine().cancel_job(&id)?)
    }

    @streams
    type UpsertStreamStream = super::write_stream::Replies;
    type OpenDeviceSessionStream = BoxStream<'static, Result<pb::DeviceSession, Status>>;
    type SaveSnapshotStream = BoxStream<'static, Result<pb::SaveSnapshotResponse, Status>>;

    async fn upsert_stream(&self, request: Request<Streaming<pb::UpsertRequest>>) -> Reply<Self::UpsertStreamStream> {
        Ok(Response::new(upsert_each(self.clone(), request)?))
    }

    async fn open_device_session(
        &self,
        request: Request<pb::OpenDeviceSessionRequest>,
    ) -> Reply<Self::OpenDeviceSessionStream> {
        let connection = LocalConnection::of(request.extensions())?;
        Ok(Response::new(sessions::open(self, connection, request.into_inner()).await?))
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
