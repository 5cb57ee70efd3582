//! The `Collections` service.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::collections_server::Collections;
use serde_json::Value;
use truenear_guard::ApiError;

use super::service;
use super::values::{each, needed, shard_key};
use crate::config::{JsonForm, Object};
use crate::error::{CLUSTERS, Result};
use crate::ops::{AliasChange, LocalShard, RemoteShard, ReplicaState};

/// Only some of these requests name a collection, and their timeout is for a cluster to agree in.
macro_rules! unaddressed {
    ($request:ident) => {{
        let _ = $request;
        (String::new(), None)
    }};
}

pub(super) use unaddressed;

service! {
    Collections, unaddressed;

    Read List list(call, _it: ListCollectionsRequest) -> ListCollectionsResponse {
        collections: call.collection_names()?.into_iter().map(|name| pb::CollectionDescription { name }).collect()
    }
    Read CollectionExists collection_exists(call, it: CollectionExistsRequest) -> CollectionExistsResponse {
        result: Some(pb::CollectionExists { exists: call.on(it.collection_name).exists()? })
    }
    Read Get get(call, it: GetCollectionInfoRequest) -> GetCollectionInfoResponse {
        result: JsonForm::from_json(&call.on(it.collection_name).describe().await?).map_err(|_| ApiError::Bug)?
    }
    Write Create create(call, it: CreateCollection) -> CollectionOperationResponse [body = members(&it)] {
        result: call.on(it.collection_name).create(body).await.map(|()| true)?
    }
    Write Update update(call, it: UpdateCollection) -> CollectionOperationResponse [body = members(&it)] {
        result: call.on(it.collection_name).change(body).await.map(|()| true)?
    }
    Write Delete delete(call, it: DeleteCollection) -> CollectionOperationResponse {
        result: call.on(it.collection_name).delete().await?
    }

    Write UpdateAliases update_aliases(call, it: ChangeAliases) -> CollectionOperationResponse {
        result: call.change_aliases(each(it.actions, alias_change)?).await.map(|()| true)?
    }
    Read ListAliases list_aliases(call, _it: ListAliasesRequest) -> ListAliasesResponse {
        aliases: aliases(call.aliases()?)
    }
    Read ListCollectionAliases list_collection_aliases(call, it: ListCollectionAliasesRequest) -> ListAliasesResponse {
        aliases: aliases(call.on(it.collection_name).aliases_of_collection()?)
    }

    Read CollectionClusterInfo collection_cluster_info(call, it: CollectionClusterInfoRequest)
        -> CollectionClusterInfoResponse
        [info = call.on(it.collection_name).collection_cluster().await?] {
        peer_id: info.peer_id,
        shard_count: info.shard_count,
        local_shards: info.local_shards.into_iter().map(local_shard).collect(),
        remote_shards: info.remote_shards.into_iter().map(remote_shard).collect()
    }

    Write CreateShardKey create_shard_key(call, it: CreateShardKeyRequest) -> CreateShardKeyResponse {
        result: {
            let pb::CreateShardKey { shard_key: key, placement, .. } = needed("request", it.request)?;
            call.on(it.collection_name).create_shard_key(shard_key(key)?, &placement).await.map(|()| true)?
        }
    }
    Write DeleteShardKey delete_shard_key(call, it: DeleteShardKeyRequest) -> DeleteShardKeyResponse {
        result: {
            let key = shard_key(needed("request", it.request)?.shard_key)?;
            call.on(it.collection_name).delete_shard_key(key).await.map(|()| true)?
        }
    }
    Read ListShardKeys list_shard_keys(call, it: ListShardKeysRequest) -> ListShardKeysResponse {
        shard_keys: {
            let keys = call.on(it.collection_name).shard_keys()?.into_iter().flatten();
            keys.map(|key| pb::ShardKeyDescription { key: Some(super::replies::shard_key(key)) }).collect()
        }
    }

    @refused
    Write UpdateCollectionClusterSetup update_collection_cluster_setup(UpdateCollectionClusterSetupRequest)
        -> UpdateCollectionClusterSetupResponse = CLUSTERS;
}

/// The body that REST would send.
fn members(message: &impl JsonForm) -> Object {
    if let Value::Object(members) = message.to_json() { members } else { Object::new() }
}

fn local_shard(LocalShard { shard_id, points_count, state }: LocalShard) -> pb::LocalShardInfo {
    pb::LocalShardInfo { shard_id, points_count, state: replica_state(state), shard_key: None }
}

fn remote_shard(RemoteShard { shard_id, peer_id, state }: RemoteShard) -> pb::RemoteShardInfo {
    pb::RemoteShardInfo { shard_id, peer_id, state: replica_state(state), shard_key: None }
}

fn replica_state(state: ReplicaState) -> i32 {
    match state {
        ReplicaState::Active => pb::ReplicaState::Active.into(),
        ReplicaState::Recovery => pb::ReplicaState::Recovery.into(),
    }
}

fn alias_change(operation: pb::AliasOperations) -> Result<AliasChange> {
    use pb::alias_operations::Action;
    Ok(match needed("action", operation.action)? {
        Action::CreateAlias(pb::CreateAlias { collection_name, alias_name }) => {
            AliasChange::Create { alias_name, collection_name }
        }
        Action::RenameAlias(pb::RenameAlias { old_alias_name, new_alias_name }) => {
            AliasChange::Rename { old_alias_name, new_alias_name }
        }
        Action::DeleteAlias(pb::DeleteAlias { alias_name }) => AliasChange::Delete { alias_name },
    })
}

fn aliases(all: Vec<(String, String)>) -> Vec<pb::AliasDescription> {
    all.into_iter()
        .map(|(alias_name, collection_name)| pb::AliasDescription { alias_name, collection_name })
        .collect()
}
