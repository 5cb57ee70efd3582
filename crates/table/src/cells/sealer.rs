//! Decides which cells a field should have, and seals its rows in them. Any cells are correct, and good ones are fast.

use std::ops::Range;
use std::sync::Arc;
use std::thread::available_parallelism;

use truenear_core::Metric;
use truenear_core::limits::{CENTROID_VALUES_MAX, LISTS_MAX};
use truenear_device::{Centroids, DeviceError, ForcedCells, Result, Row, code_bytes};

use super::assess::{Fit, Trial};
use super::assign::{Assigner, is_quick};
use super::train::{Effort, train_with};
use super::window::Urgency;
use crate::multi_device::{MultiDeviceTable, MultiDeviceView};
use crate::queue::Partition;
use crate::table::{Run, Table, TableView};

/// With fewer rows, or fewer bytes of codes, a scan is too short for cells to save anything.
const ROWS_MIN: u32 = 1 << 15;
const CODE_BYTES_MIN: usize = 32 << 20;
/// The rows in a cell, until there are so many that assigning them would take too long.
const CELL_ROWS: u32 = 1280;
/// A few cells show cheaply whether more would help.
const PILOT_CELLS: u32 = 256;
const PILOT: Effort = Effort { rounds: 5, share: 32 };
/// Training on the CPU, and on a card.
const EFFORTS: [Effort; 2] = [Effort { rounds: 8, share: 48 }, Effort { rounds: 10, share: 128 }];
const FORCED: Effort = Effort { rounds: 1, share: 4 };
/// Centroids are trained again once rows lie this much farther from them, squared, than they did at first.
const DRIFT_MAX: f64 = 1.2;
/// With fewer cores and no card, a field gets cells only if it is clustered or a search has asked for a recall.
const CORES_MIN: usize = 8;
/// The same on a card with fewer codes. It scans those so quickly that seeds cost a large batch more than they save.
const CARD_CODE_BYTES_MIN: u64 = 1 << 30;

/// Work that was done on a view, for the writer to apply to the table.
#[derive(Debug)]
pub enum Change {
    Partition(Option<Arc<Partition>>),
    Run(Run),
}

impl Table {
    /// Take a new view afterwards. A run whose rows have moved since it was made is dropped.
    pub fn change_cells(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Partition(partition) => self.set_partition(partition),
            Change::Run(run) => drop(self.splice_run(&run)?),
        }
        Ok(())
    }
}

impl MultiDeviceTable {
    /// As [`Table::change_cells`].
    pub fn change_cells(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Partition(partition) => self.set_partition(partition),
            Change::Run(run) => drop(self.splice_run(&run)?),
        }
        Ok(())
    }
}

/// Keeps the cells of one field. Each of its changes must be applied, or dropped, before its next step.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sealer {
    /// The rows that had been written when the cells were last judged, and whether a recall had been asked for.
    reviewed: (u64, bool),
}

impl Sealer {
    /// Whether a step would do anything. `index` has the centroids of the field's index, if it has one.
    pub fn is_due(&self, view: &MultiDeviceView, index: Option<&Arc<Centroids>>, urgency: Urgency) -> bool {
        self.wants_review(view, index, urgency) || next_window(view, urgency).is_some()
    }

    /// Does the work that is most due. It gives `None` if nothing is to change. `advance` hears the share of the step
    /// that is done, and may stop it. Blocks, while searches and writes go on.
    pub fn step<E: From<DeviceError>>(
        &mut self,
        view: &MultiDeviceView,
        index: Option<&Arc<Centroids>>,
        urgency: Urgency,
        mut advance: impl FnMut(f64) -> Result<(), E>,
    ) -> Result<Option<Change>, E> {
        if view.has_tenants() && view.partition().is_some() {
            *self = Self::default();
            return Ok(Some(Change::Partition(None)));
        }
        if self.wants_review(view, index, urgency) {
            let reviewed = (view.written_rows(), view.is_recall_wanted());
            let partition = match index {
                Some(centroids) => review_index(view, centroids, &mut advance).map(Some)?,
                None => review(view, &mut advance)?,
            };
            self.reviewed = reviewed;
            if partition.as_ref().map(Arc::as_ptr) != view.partition().map(Arc::as_ptr) {
                return Ok(Some(Change::Partition(partition)));
            }
        }
        // The size of a window follows the free memory.
        view.tables().try_for_each(|table| table.table.queue.wait_until_freed())?;
        let Some((table, window)) = next_window(view, urgency) else { return Ok(None) };
        Ok(Some(Change::Run(seal(table, window, advance)?)))
    }

    /// Cells are judged each time that an eighth of the rows are new. A field without any tries again at a third,
    /// and one that has lost most of its rows does so at once.
    fn wants_review(&self, view: &MultiDeviceView, index: Option<&Arc<Centroids>>, urgency: Urgency) -> bool {
        // Tenants take the place of any cells.
        if view.has_tenants() {
            return view.partition().is_some();
        }
        let (rows, new_rows) =
            (u64::from(view.live_rows()), view.written_rows().saturating_sub(self.reviewed.0));
        let followed = view.partition().filter(|it| it.is_index).map(|it| Arc::as_ptr(&it.centroids));
        if followed != index.map(Arc::as_ptr) {
            return true;
        }
        urgency > Urgency::Loading
            && match view.partition() {
                Some(it) if !it.is_index && rows < u64::from(it.trained_rows / 8) => true,
                Some(_) => new_rows > rows / 8,
                None => {
                    cells_wanted(view).is_some()
                        && (new_rows > rows / 3 || view.is_recall_wanted() != self.reviewed.1)
                }
            }
    }
}

fn next_window(view: &MultiDeviceView, urgency: Urgency) -> Option<(&TableView, Range<usize>)> {
    let waits = urgency == Urgency::Loading && view.partition().is_none_or(|it| !it.is_index);
    view.tables().filter(|_| !waits).find_map(|table| Some((table, table.next_window(urgency)?)))
}

fn forced(view: &MultiDeviceView) -> Option<ForcedCells> {
    view.tables().find_map(|table| table.table.queue.backend.forced_cells)
}

/// `None` if the field is to have no cells unasked, whatever its rows are like.
fn cells_wanted(view: &MultiDeviceView) -> Option<u32> {
    let (field, rows) = (view.field(), view.sealable_rows() as u32);
    let affordable = LISTS_MAX.min(CENTROID_VALUES_MAX / field.dimension as usize) as u32;
    let is_large = rows >= ROWS_MIN && rows as usize * code_bytes(&field) >= CODE_BYTES_MIN;
    match forced(view) {
        _ if field.metric == Metric::Manhattan || field.multi || rows == 0 => None,
        None => is_large.then(|| (rows / CELL_ROWS).clamp(PILOT_CELLS, (3 * rows.isqrt()).min(affordable))),
        Some(ForcedCells::Off) => None,
        Some(_) => Some(rows.isqrt().div_ceil(3)),
    }
}

/// The partition that a field with no index should have. It is the present one for as long as that suits.
fn review<E: From<DeviceError>>(
    view: &MultiDeviceView,
    advance: &mut impl FnMut(f64) -> Result<(), E>,
) -> Result<Option<Arc<Partition>>, E> {
    let Some(cells) = cells_wanted(view) else { return Ok(None) };
    let trained_rows = view.live_rows();
    if let Some(present) = view.partition().filter(|it| !it.is_index) {
        let is_sized = cells <= present.centroids.count() * 3 / 2 && trained_rows >= present.trained_rows / 8;
        let fit = || Fit::measure(view, &Assigner::new(present.centroids.clone()));
        if is_sized && fit()?.residual <= DRIFT_MAX * present.residual {
            return Ok(Some(present.clone()));
        }
    }
    if let Some(forced) = forced(view) {
        let assigner = Assigner::new(train_with(view, cells, FORCED, advance)?);
        let (residual, is_centred) =
            (Fit::measure(view, &assigner)?.residual, forced == ForcedCells::Centred);
        return Ok(Some(Arc::new(Partition {
            centroids: assigner.centroids,
            is_centred,
            is_index: false,
            residual,
            trained_rows,
        })));
    }
    let trial = Trial::run(view, |_| advance(0.0))?;
    let pilot = Assigner::new(train_with(view, PILOT_CELLS, PILOT, |_| advance(0.0))?);
    let is_clustered = trial.finds_clustered(&pilot.centroids, &Fit::measure(view, &pilot)?);
    let speeds_exact_search = if view.tables().any(|table| table.table.queue.backend.is_asynchronous) {
        view.sealable_rows() * code_bytes(&view.field()) as u64 >= CARD_CODE_BYTES_MIN
    } else {
        available_parallelism().is_ok_and(|cores| cores.get() >= CORES_MIN)
    };
    if !is_clustered
        && !((speeds_exact_search || view.is_recall_wanted()) && trial.finds_helpful(view, &pilot)?)
    {
        return Ok(None);
    }
    let assigner = Assigner::new(train_with(view, cells, EFFORTS[usize::from(is_quick(view))], advance)?);
    let fit = Fit::measure(view, &assigner)?;
    let is_centred = trial.finds_clustered(&assigner.centroids, &fit);
    tracing::debug!(cells, is_centred, "trained cells");
    Ok(Some(Arc::new(Partition {
        centroids: assigner.centroids,
        is_centred,
        is_index: false,
        residual: fit.residual,
        trained_rows,
    })))
}

/// The centroids of an index are given, which leaves only the coding to choose.
fn review_index<E: From<DeviceError>>(
    view: &MultiDeviceView,
    centroids: &Arc<Centroids>,
    advance: &mut impl FnMut(f64) -> Result<(), E>,
) -> Result<Arc<Partition>, E> {
    let is_centred = match forced(view) {
        None if cells_wanted(view).is_some() => {
            let fit = Fit::measure(view, &Assigner::new(centroids.clone()))?;
            Trial::run(view, advance)?.finds_clustered(centroids, &fit)
        }
        forced => forced == Some(ForcedCells::Centred),
    };
    let is_same = |it: &&Arc<Partition>| Arc::ptr_eq(&it.centroids, centroids) && it.is_centred == is_centred;
    let new = || {
        Arc::new(Partition {
            centroids: centroids.clone(),
            is_centred,
            is_index: true,
            residual: 0.0,
            trained_rows: 0,
        })
    };
    Ok(view.partition().filter(is_same).cloned().unwrap_or_else(new))
}

/// Sorts the live rows of a window by cell or by tenant. With neither it only gives them plain codes again.
fn seal<E: From<DeviceError>>(
    table: &TableView,
    window: Range<usize>,
    mut advance: impl FnMut(f64) -> Result<(), E>,
) -> Result<Run, E> {
    // Where old views keep what earlier steps replaced, sealing must not eat into the memory that searches need.
    let (queue, first) = (&table.table.queue, &table.segments[window.start].memory);
    drop(queue.backend.ledger.lend(queue.segment_bytes(&table.field(), first.capacity, first.is_split()))?);
    let shift = table.table.shift;
    let all = (window.start as u32) << shift..(window.end as u32) << shift;
    let rows: Vec<Row> = all.filter(|&row| table.live.bit(row as usize)).map(Row).collect();
    let cells = match (&table.partition, rows.iter().map(|&row| table.cell_of(row)).collect()) {
        (None, _) => match &table.tenants {
            Some(tenants) => table.tenant_groups(tenants, window.clone(), &rows),
            None => vec![0; rows.len()],
        },
        (_, Some(known)) => known,
        (Some(partition), None) => {
            let assigner = Assigner::new(partition.centroids.clone());
            assigner.assign(table, &rows, |done| advance(0.5 * done as f64 / rows.len() as f64))?
        }
    };
    table.sort_rows(window, (&rows, &cells), table.partition.as_ref(), |done| advance(0.5 + 0.5 * done))
}
