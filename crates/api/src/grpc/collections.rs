//! The messages about collections, their indexes, and devices.

use truenear_core::{DenseField, IVF, IndexInfo, Metric, Recall, Schema, SparseField, Storage, VectorField};
use truenear_engine::table::{Placed, Tier};
use truenear_engine::{CellsInfo, CollectionInfo, Sharding};
use truenear_proto::v1 as pb;

use super::columns::{known, read_storage, write_storage};
use crate::definition::{Definition, metric_needed, split_fields};
use crate::{ApiError, DeviceReport, ErrorReport, RejectedDevice, Result, UsableDevice};

/// The collection's name, schema and shards.
pub fn read_definition(request: pb::CreateCollectionRequest) -> Result<(String, Schema, Sharding)> {
    let pb::CreateCollectionRequest {
        collection,
        dimension,
        metric,
        storage,
        multi,
        fields,
        sparse,
        allow_no_fields,
        shards,
        replicas,
    } = request;
    let fields = fields.into_iter().map(|(name, field)| Ok((name, read_field(field)?)));
    let definition = Definition {
        dimension: Some(dimension).filter(|&dimension| dimension > 0),
        metric: read_metric(metric)?,
        storage: Some(read_storage(storage)?).filter(|&storage| storage != Storage::default()),
        multi,
        fields: Some(fields.collect::<Result<Vec<_>>>()?)
            .filter(|fields| allow_no_fields || !fields.is_empty()),
        sparse: sparse
            .into_iter()
            .map(|(name, pb::SparseField { idf })| (name, SparseField { idf }))
            .collect(),
    };
    Ok((collection, definition.into_schema()?, Sharding { shards, replicas }))
}

pub fn read_new_field(definition: Option<pb::add_field_request::Definition>) -> Result<VectorField> {
    use pb::add_field_request::Definition;
    match definition.ok_or_else(|| ApiError::rule("dense", "or `sparse` is needed"))? {
        Definition::Dense(field) => read_field(field).map(VectorField::Dense),
        Definition::Sparse(pb::SparseField { idf }) => Ok(VectorField::Sparse(SparseField { idf })),
    }
}

fn read_field(pb::Field { dimension, metric, storage, multi }: pb::Field) -> Result<DenseField> {
    Ok(DenseField {
        dimension,
        metric: read_metric(metric)?.ok_or_else(metric_needed)?,
        storage: read_storage(storage)?,
        multi,
        uint8: false,
    })
}

fn read_metric(metric: i32) -> Result<Option<Metric>> {
    Ok(match known("metric", metric)? {
        pb::Metric::Unspecified => None,
        pb::Metric::Cosine => Some(Metric::Cosine),
        pb::Metric::Dot => Some(Metric::Dot),
        pb::Metric::L2 => Some(Metric::L2),
        pb::Metric::Manhattan => Some(Metric::Manhattan),
    })
}

pub fn write_field(DenseField { dimension, metric, storage, multi, uint8: _ }: DenseField) -> pb::Field {
    let metric = match metric {
        Metric::Cosine => pb::Metric::Cosine,
        Metric::Dot => pb::Metric::Dot,
        Metric::L2 => pb::Metric::L2,
        Metric::Manhattan => pb::Metric::Manhattan,
    };
    pb::Field { dimension, metric: metric.into(), storage: write_storage(storage), multi }
}

fn write_placement(
    (field, Placed { device, tier, rows, device_bytes, host_bytes }): (String, Placed),
) -> pb::Placement {
    let tier = match tier {
        Tier::Device => pb::Tier::Device,
        Tier::Split => pb::Tier::Split,
        Tier::Host => pb::Tier::Host,
    };
    pb::Placement { field, device: device.to_string(), tier: tier.into(), rows, device_bytes, host_bytes }
}

pub fn write_collection(info: CollectionInfo) -> pb::Collection {
    let sparse_fields = info.schema.sparse.keys().cloned().collect();
    let sparse =
        info.schema.sparse.iter().map(|(name, field)| (name.clone(), pb::SparseField { idf: field.idf }));
    let sparse = sparse.collect();
    let (default, named) = split_fields(info.schema);
    let pb::Field { dimension, metric, storage, multi } = default.map(write_field).unwrap_or_default();
    pb::Collection {
        name: info.name,
        dimension,
        metric,
        storage,
        multi,
        fields: named.map(|(name, field)| (name, write_field(field))).collect(),
        sparse_fields,
        sparse,
        count: info.count,
        sequence: info.sequence,
        disk_bytes: info.disk_bytes,
        host_bytes: info.host_bytes,
        placement: info.placement.into_iter().map(write_placement).collect(),
        indexes: info.indexes.into_iter().map(write_index).collect(),
        cells: info.cells.into_iter().map(write_cells).collect(),
        recall: info.recall,
        points_max: info.quota.points_max,
        bytes_max: info.quota.bytes_max,
        replicas: info.layout.as_ref().map(|layout| layout.replicas),
        shards: info
            .layout
            .into_iter()
            .flat_map(|layout| layout.nodes)
            .map(|nodes| pb::Shard { nodes })
            .collect(),
        error: info.error.map(|error| ErrorReport::new(error.code(), &error).into()),
    }
}

fn write_cells(
    CellsInfo { field, cells, is_centred, pending_rows, is_sealing, measured }: CellsInfo,
) -> pb::Cells {
    let (checked_queries, measured_recall) = (measured.checked, measured.recall);
    pb::Cells {
        field,
        cells,
        centred: is_centred,
        pending_rows,
        sealing: is_sealing,
        checked_queries,
        measured_recall,
    }
}

pub fn write_index(
    IndexInfo { field, lists, recall, pending_rows, device_bytes, error }: IndexInfo,
) -> pb::Index {
    let recall = recall.into_iter().map(|Recall { probes, recall }| pb::Recall { probes, recall }).collect();
    let error = error.map(|(code, message)| ErrorReport::new(code, &message).into());
    pb::Index { field, kind: IVF.to_owned(), lists, recall, pending_rows, device_bytes, error }
}

pub fn write_devices(DeviceReport { devices, rejected }: DeviceReport) -> pb::ListDevicesResponse {
    let usable = |it: UsableDevice| pb::Device {
        id: it.id,
        name: it.name,
        memory_used: it.memory_used,
        memory_budget: it.memory_budget,
        memory_total: it.memory_total,
        pci_bus_id: it.pci_bus_id,
        features: it.features,
        activity: Some(it.activity.into()),
        lost: it.lost,
    };
    let unusable = |RejectedDevice { id, reason }| pb::RejectedDevice { id, reason };
    pb::ListDevicesResponse {
        devices: devices.into_iter().map(usable).collect(),
        rejected: rejected.into_iter().map(unusable).collect(),
    }
}
