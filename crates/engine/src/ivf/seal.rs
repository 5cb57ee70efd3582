//! Seals each field's rows in cells or by tenant, on a thread of its own, while searches and writes go on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use truenear_core::{Code, Quoted};
use truenear_table::{DeviceError, MultiDeviceView, Sealer, Urgency};

use crate::collection::{CellsInfo, Shared, State};
use crate::view::View;
use crate::view::field::{FieldHandle, FieldView};
use crate::{EngineError, Result};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// How long a field is left alone after sealing it failed.
const BACK_OFF: Duration = Duration::from_secs(30);
/// The longest rest between two pieces of work, beside writes.
const REST_MAX: Duration = Duration::from_millis(100);

/// Why a step ended early.
enum Stop {
    Interrupted,
    Failed(EngineError),
}

/// Whether a table knows the column of its collection's tenant key. No row is sealed until it does.
#[derive(PartialEq, Eq)]
enum TenantColumn {
    /// It does, or there is no such key.
    Followed,
    /// The column was built after the view was published.
    New,
    Missing,
}

impl From<DeviceError> for Stop {
    fn from(error: DeviceError) -> Self {
        Self::Failed(error.into())
    }
}

impl Shared {
    pub fn start_sealing(self: &Arc<Self>) -> Result<()> {
        let (shared, (running, stopped)) = (self.clone(), mpsc::channel());
        let thread = thread::Builder::new().name("sealing".into()).spawn(move || {
            let mut rest = Duration::ZERO;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                rest = match catch_unwind(AssertUnwindSafe(|| shared.sealing_pass(None))) {
                    Ok(true) => Duration::ZERO,
                    Ok(false) => CHECK_EVERY,
                    Err(_) => BACK_OFF,
                };
            }
        });
        let thread = thread.map_err(|_| EngineError::Internal("the sealing thread did not start"))?;
        *self.sealing.thread.lock() = Some((running, thread));
        Ok(())
    }

    /// Takes one step for each field, and returns whether any was due. By default each has the urgency that its writes
    /// allow.
    pub fn sealing_pass(&self, urgency: Option<Urgency>) -> bool {
        let mut was_due = false;
        for collection in self.open_collections() {
            for field in collection.dense_fields() {
                was_due |= collection.seal_step(field, urgency, |_| ()).unwrap_or(false);
            }
        }
        was_due
    }
}

impl State {
    pub fn cells(&self, view: &View) -> Vec<CellsInfo> {
        let info = |(name, field): (&String, &FieldView)| {
            let (table, own) = (&field.table, &field.sealing);
            let is_sealing = match self.tenant_column(view, table) {
                TenantColumn::Followed => own.sealer.lock().is_due(table, field.centroids(), Urgency::Paused),
                other => other == TenantColumn::New,
            };
            (is_sealing || table.partition().is_some()).then(|| CellsInfo {
                field: name.clone(),
                cells: table.partition().map_or(0, |it| it.centroids.count()),
                is_centred: table.partition().is_some_and(|it| it.is_centred),
                pending_rows: table
                    .partition()
                    .map_or_else(|| table.sealable_rows(), |_| table.pending_rows()),
                is_sealing,
                measured: field.calibration.measured(),
            })
        };
        view.schema.dense.keys().zip(&view.fields).filter_map(info).collect()
    }

    fn tenant_column(&self, view: &View, table: &MultiDeviceView) -> TenantColumn {
        match self.filter_index.tenant_layers(view) {
            None if view.declared.has_tenant_key() => TenantColumn::Missing,
            Some(layers) if !table.follows_tenants(&layers) => TenantColumn::New,
            _ => TenantColumn::Followed,
        }
    }

    /// Returns whether a step was due. `report` hears the share of it that is done.
    pub(super) fn seal_step(
        &self,
        handle: FieldHandle,
        urgency: Option<Urgency>,
        report: impl Fn(f64),
    ) -> Result<bool> {
        let slot = self.view()?.field(handle)?.sealing.clone();
        let (mut own, mut sealer, view) = (slot.pace.lock(), *slot.sealer.lock(), self.view()?);
        let (field, is_asked) = (view.field(handle)?, urgency == Some(Urgency::Thorough));
        let urgency = urgency.unwrap_or_else(|| own.urgency(&field.table));
        match self.tenant_column(&view, &field.table) {
            TenantColumn::Followed => {}
            TenantColumn::New => return self.writer().map(|mut writer| writer.publish(self)).map(|()| true),
            TenantColumn::Missing => return Ok(false),
        }
        let is_resting = !is_asked && own.failed_at.is_some_and(|since| since.elapsed() < BACK_OFF);
        if is_resting || !sealer.is_due(&field.table, field.centroids(), urgency) {
            return Ok(false);
        }
        drop(view);
        let outcome = self.shared.with_index_room(|| self.try_seal(handle, &mut sealer, urgency, &report));
        *slot.sealer.lock() = sealer;
        let has_changed = own.failed_at.is_some() || outcome.is_err();
        own.failed_at = outcome.is_err().then(Instant::now);
        if has_changed {
            self.note_sealing(handle, outcome.clone().err())?;
        }
        outcome.map(|()| true)
    }

    fn try_seal(
        &self,
        handle: FieldHandle,
        sealer: &mut Sealer,
        urgency: Urgency,
        report: &impl Fn(f64),
    ) -> Result<()> {
        let (shared, _running) = (&self.shared, self.shared.sealing.begin_step());
        let mut working_since = Instant::now();
        let advance = |share| {
            report(share);
            if urgency < Urgency::Paused {
                thread::sleep(working_since.elapsed().min(REST_MAX));
            } else {
                shared.clients.give_way(working_since.elapsed());
            }
            working_since = Instant::now();
            shared
                .check_running()
                .and(self.view().and_then(|view| view.place_of(handle)).map(drop))
                .map_err(Stop::Failed)?;
            if shared.sealing.is_interrupted() { Err(Stop::Interrupted) } else { Ok(()) }
        };
        let (table, centroids) =
            self.view()?.field(handle).map(|it| (it.table.clone(), it.centroids().cloned()))?;
        match sealer.step(&table, centroids.as_ref(), urgency, advance) {
            Ok(Some(change)) => {
                let mut writer = self.writer()?;
                let at = writer.draft.view.place_of(handle)?;
                let changed = writer.draft.tables[at].change_cells(change);
                writer.publish(self);
                Ok(changed?)
            }
            Ok(None) | Err(Stop::Interrupted) => Ok(()),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    /// Logs a failure, and shows it or its end in the field's index.
    fn note_sealing(&self, handle: FieldHandle, failure: Option<EngineError>) -> Result<()> {
        let mut writer = self.writer()?;
        let at = writer.draft.view.place_of(handle)?;
        if let Some(error) = failure.as_ref().filter(|error| error.code() != Code::ShuttingDown) {
            tracing::warn!(collection = %Quoted(&self.name), %error, "rows could not be sealed in cells");
        }
        if let Some(index) = writer.draft.view.fields[at].index.as_mut().filter(|it| it.centroids.is_some()) {
            index.failure = failure;
            writer.publish(self);
        }
        Ok(())
    }
}
