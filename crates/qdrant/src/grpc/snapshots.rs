//! The `Snapshots` service.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::snapshots_server::Snapshots;
use truenear_engine::SnapshotInfo;

use super::collections::unaddressed;

super::service! {
    Snapshots, unaddressed;

    Write Create create(call, it: CreateSnapshotRequest) -> CreateSnapshotResponse {
        snapshot_description: Some(described(call.on(it.collection_name).create_snapshot(false)?.await?))
    }
    Read List list(call, it: ListSnapshotsRequest) -> ListSnapshotsResponse {
        snapshot_descriptions: call.on(it.collection_name).list_snapshots(false)?.into_iter().map(described).collect()
    }
    Write Delete delete(call, it: DeleteSnapshotRequest) -> DeleteSnapshotResponse
        [() = call.on(it.collection_name).delete_snapshot(false, it.snapshot_name).await?] {}

    Write CreateFull create_full(call, _it: CreateFullSnapshotRequest) -> CreateSnapshotResponse {
        snapshot_description: Some(described(call.create_snapshot(true)?.await?))
    }
    Read ListFull list_full(call, _it: ListFullSnapshotsRequest) -> ListSnapshotsResponse {
        snapshot_descriptions: call.list_snapshots(true)?.into_iter().map(described).collect()
    }
    Write DeleteFull delete_full(call, it: DeleteFullSnapshotRequest) -> DeleteSnapshotResponse
        [() = call.delete_snapshot(true, it.snapshot_name).await?] {}

    @refused
}

fn described(SnapshotInfo { about, .. }: SnapshotInfo) -> pb::SnapshotDescription {
    pb::SnapshotDescription {
        name: about.name,
        creation_time: Some(about.created.into()),
        size: about.bytes as i64,
        checksum: Some(about.checksum),
    }
}
