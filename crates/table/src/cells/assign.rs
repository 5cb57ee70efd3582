//! Finds the centroid nearest to each of some rows.

use std::cell::RefCell;
use std::sync::Arc;

use truenear_core::{DenseField, Label, Matrix, Metric, Storage};
use truenear_device::{
    Bags, Centroids, DeviceChoice, DeviceConfig, DeviceError, POOLED_BYTES_MAX, Result, Row, code_bytes,
};

use crate::device::Device;
use crate::multi_device::MultiDeviceView;
use crate::queue::Command;
use crate::search::Search;
use crate::table::{Table, TableView};

/// Whether all the rows are on cards that have a kernel for it.
pub(super) fn is_quick(view: &MultiDeviceView) -> bool {
    view.tables().all(|table| table.live_rows() == 0 || has_kernel(table))
}

fn has_kernel(table: &TableView) -> bool {
    table.table.queue.backend.assigns_cells && table.table.queue.backend.is_asynchronous
}

pub(super) fn matrix(field: DenseField, values: Vec<f32>) -> Result<Matrix> {
    Matrix::from_f32(field.dimension, values).ok_or(DeviceError::Misuse("rows are not whole"))
}

pub(super) struct Assigner {
    pub centroids: Arc<Centroids>,
    /// The centroids as rows, for a back end that assigns by searching.
    searchable: RefCell<Option<TableView>>,
}

impl Assigner {
    pub fn new(centroids: Arc<Centroids>) -> Self {
        Self { centroids, searchable: RefCell::default() }
    }

    /// The cell of each row: by direction under cosine, and otherwise by Euclidean distance. `advance` hears how many
    /// are done, and may stop the work. Blocks.
    pub fn assign<E: From<DeviceError>>(
        &self,
        table: &TableView,
        rows: &[Row],
        mut advance: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Vec<u32>, E> {
        let mut cells = Vec::with_capacity(rows.len());
        for piece in rows.chunks(self.rows_at_once(table)) {
            advance(cells.len())?;
            let is_native = table.table.queue.backend.assigns_cells;
            cells.extend(if is_native { self.by_codes(table, piece) } else { self.by_search(table, piece) }?);
        }
        Ok(cells)
    }

    /// As many rows as keep searches waiting for no more than some milliseconds.
    fn rows_at_once(&self, table: &TableView) -> usize {
        let width = code_bytes(&self.centroids.field);
        let multiplies = self.centroids.count() as usize * width;
        let rows = if has_kernel(table) {
            ((1 << 38) / multiplies).min((128 << 20) / width).clamp(1024, 1 << 17)
        } else {
            ((1 << 32) / multiplies).min(POOLED_BYTES_MAX / (4 * width)).clamp(32, 4096)
        };
        if table.is_centred() { rows.min(1 << table.table.shift) } else { rows }
    }

    /// A back end reads plain codes, so rows that may have others are copied first.
    fn by_codes(&self, table: &TableView, rows: &[Row]) -> Result<Vec<u32>> {
        let (view, rows) = match table.is_centred() {
            true => (table.plain_copy(rows)?.rows, (0..rows.len() as u32).map(Row).collect()),
            false => (table.rows.clone(), rows.to_vec()),
        };
        table.table.queue.ask(|reply| Command::Assign(view, self.centroids.clone(), rows, reply)).wait()
    }

    fn by_search(&self, table: &TableView, rows: &[Row]) -> Result<Vec<u32>> {
        let search =
            Search::nearest(matrix(table.field(), table.pool_now(Bags::singles(rows.to_vec()))?)?, 1);
        let centroids = self.searchable.take().map_or_else(|| self.as_rows(table), Ok)?;
        let found = centroids.search_now(search).wait()?;
        self.searchable.replace(Some(centroids));
        // A zero row is no query under cosine, and is as near to one centroid as to another.
        Ok(found.iter().map(|hits| hits.ok().and_then(<[_]>::first).map_or(0, |hit| hit.label)).collect())
    }

    fn as_rows(&self, table: &TableView) -> Result<TableView> {
        let field = table.field();
        let metric = if field.metric == Metric::Cosine { Metric::Cosine } else { Metric::L2 };
        // A software renderer is far slower than the CPU that it runs on.
        let is_software = table.scanner().info().is_software();
        let cpu =
            is_software.then(|| Device::open(DeviceChoice::Cpu, &DeviceConfig::default())).transpose()?;
        let device = cpu.unwrap_or_else(|| table.scanner());
        let mut rows = Table::new(&device, DenseField { metric, storage: Storage::F32, ..field });
        let labels: Vec<Label> = (0..self.centroids.count()).collect();
        rows.reserve_tightly(labels.len())?;
        rows.append(&matrix(field, self.centroids.values().to_vec())?, &labels)?;
        Ok(rows.view())
    }
}
