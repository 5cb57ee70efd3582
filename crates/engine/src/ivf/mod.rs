//! The work on IVF indexes: building them, and assigning new rows to their lists in the background.

mod build;
mod recall;
mod retrain;

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::{Code, IndexInfo, Quoted};
use truenear_table::{DeviceError, Ivf};

use crate::collection::{Shared, State};
use crate::view::View;
use crate::{EngineError, Result};

/// How long rows are left out of the lists after assigning them failed.
const BACK_OFF: Duration = Duration::from_secs(30);

impl View {
    pub fn indexes(&self) -> Vec<IndexInfo> {
        let fields = self.schema.dense.keys().zip(&self.fields);
        fields.filter_map(|(name, field)| Some(field.index.as_ref()?.info(name, &field.table))).collect()
    }

    /// The first field whose index has rows to assign to lists.
    pub fn due_for_assignment(&self) -> Option<(usize, &Ivf)> {
        self.fields.iter().enumerate().find_map(|(at, field)| {
            let index = field.index.as_ref()?;
            let is_resting = index.failure.as_ref().is_some_and(|(_, since)| since.elapsed() < BACK_OFF);
            Some((at, index.ivf.as_ref().filter(|ivf| !is_resting && ivf.wants_assignment(&field.table))?))
        })
    }
}

impl Shared {
    /// Runs a step of an index's work, again if memory can be found that it lacked. The caller must hold no writer,
    /// and no view outside the step, since compaction frees nothing that a view holds.
    fn with_index_room<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        let lacks_room =
            |outcome: &Result<T>| matches!(outcome, Err(error) if error.code() == Code::MemoryFull);
        let outcome = step();
        let outcome = if lacks_room(&outcome) && self.make_room(Code::MemoryFull) { step() } else { outcome };
        outcome.map_err(|error| match error {
            EngineError::Device(full @ DeviceError::MemoryFull { .. }) => EngineError::IndexFull(full),
            other => other,
        })
    }
}

impl State {
    /// Assigns some rows to lists, and returns whether any were due. Writes go on meanwhile.
    /// Only a maintenance pass calls this.
    pub fn assign_rows(&self) -> Result<bool> {
        let due = self.view()?.due_for_assignment().map(|(at, ivf)| (at, ivf.centroids().clone()));
        let Some((at, centroids)) = due else { return Ok(false) };
        self.shared.check_running()?;
        let is_same = |own: &Ivf| Arc::ptr_eq(own.centroids(), &centroids);
        let assigned = self.shared.with_index_room(|| {
            let view = self.view()?;
            let field = &view.fields[at];
            let ivf = field.index.as_ref().and_then(|index| index.ivf.as_ref()).filter(|ivf| is_same(ivf));
            Ok(ivf.map_or(Ok(None), |ivf| ivf.assign(&field.table, false))?)
        });

        let mut writer = self.writer()?;
        let current = writer.draft.view.fields[at].index.as_mut();
        let Some(index) = current.filter(|index| index.ivf.as_ref().is_some_and(is_same)) else {
            return Ok(true);
        };
        match assigned {
            Ok(assigned) => (index.ivf, index.failure) = (assigned.or(index.ivf.take()), None),
            Err(error) => {
                tracing::warn!(collection = %Quoted(&self.name), %error, "rows could not be added to an index");
                index.failure = Some((error, Instant::now()));
            }
        }
        writer.publish(self);
        Ok(true)
    }
}
