//! Finds the centroid nearest to each of some rows.

use std::sync::Arc;

use truenear_core::{DenseField, Label, Matrix, Metric, Storage};
use truenear_device::{
    Bags, DeviceChoice, DeviceConfig, DeviceError, POOLED_BYTES_MAX, Result, Row, code_bytes,
};

use super::Indexer;
use crate::device::Device;
use crate::queue::{IndexTask, Job, Ticket};
use crate::search::Search;
use crate::table::{Table, TableView};

/// Whether the back end has a kernel for it, which reads the rows' codes where they are.
pub(super) fn is_native(table: &TableView) -> bool {
    table.table.queue.backend.assigns_lists
}

/// As many rows as keep searches waiting for no more than some milliseconds.
pub(super) fn rows_at_once(indexer: &Indexer, table: &TableView) -> usize {
    let width = code_bytes(&indexer.storage.centroids.field);
    let multiplies = indexer.storage.centroids.count() as usize * width;
    if is_native(table) {
        ((1 << 38) / multiplies).min((128 << 20) / width).clamp(1024, 1 << 17)
    } else {
        ((1 << 32) / multiplies).min(POOLED_BYTES_MAX / (4 * width)).clamp(32, 4096)
    }
}

/// The list of each row: by direction under cosine, and otherwise by Euclidean distance.
pub(super) fn assign(indexer: &Arc<Indexer>, table: &TableView, rows: Vec<Row>) -> Result<Vec<u32>> {
    if is_native(table) {
        return indexer.run(table, IndexTask::Assign(rows));
    }
    let search = Search::nearest(matrix(table.field(), table.pool_now(Bags::singles(rows))?)?, 1);
    let centroids = searchable(indexer, table)?;
    let found = centroids.submit(Ticket::default(), None, |answer| Job::Search(search, answer)).wait()?;
    // A zero row is no query under cosine, and is as near to one centroid as to another.
    Ok(found.iter().map(|hits| hits.ok().and_then(<[_]>::first).map_or(0, |hit| hit.label)).collect())
}

pub(super) fn matrix(field: DenseField, values: Vec<f32>) -> Result<Matrix> {
    Matrix::from_f32(field.dimension, values).ok_or(DeviceError::Misuse("rows are not whole"))
}

fn searchable<'a>(indexer: &'a Indexer, table: &TableView) -> Result<&'a TableView> {
    if let Some(view) = indexer.searchable.get() {
        return Ok(view);
    }
    let field = table.field();
    let metric = if field.metric == Metric::Cosine { Metric::Cosine } else { Metric::L2 };
    // A software renderer is far slower than the CPU that it runs on.
    let is_software = table.scanner().info().is_software();
    let cpu = is_software.then(|| Device::open(DeviceChoice::Cpu, &DeviceConfig::default())).transpose()?;
    let device = cpu.unwrap_or_else(|| table.scanner());
    let mut rows = Table::new(&device, DenseField { metric, storage: Storage::F32, ..field });
    let labels: Vec<Label> = (0..indexer.storage.centroids.count()).collect();
    rows.reserve_tightly(labels.len())?;
    rows.append(&matrix(field, indexer.storage.centroids.values().to_vec())?, &labels)?;
    Ok(indexer.searchable.get_or_init(|| rows.view()))
}
