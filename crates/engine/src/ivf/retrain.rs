//! Replacing centroids that were made from vectors which have since been deleted or overwritten.
//!
//! A centroid is a mean of stored vectors, and that of a small list can be one of them exactly.

use std::ops::Range;
use std::time::{Duration, Instant};

use truenear_core::Label;
use truenear_store::{CollectionChange, StoredIndex, TrainingSet};
use truenear_table::train;

use super::is_same;
use crate::collection::State;
use crate::jobs::Job;
use crate::view::View;
use crate::view::field::{FieldHandle, FieldView};
use crate::{EngineError, Result};

/// How often a wait for running builds looks whether it has been cancelled.
const BUILDS_POLL: Duration = Duration::from_millis(100);

impl View {
    pub(super) fn training_set(&self, field: &FieldView) -> TrainingSet {
        TrainingSet { sequence: self.sequence, rows: field.table.live_rows().into() }
    }

    /// The dense fields with an index that may derive from a vector which is gone.
    pub fn indexes_to_retrain(&self) -> impl Iterator<Item = (&String, &FieldView)> {
        self.schema.dense.keys().zip(&self.fields).filter(|(_, field)| {
            field
                .index
                .as_ref()
                .is_some_and(|index| !index.trained_on.is_some_and(|set| self.holds(field, set)))
        })
    }

    /// Keys ascend in write order. So every row up to the last one that is known to be in the set is in it too,
    /// and counting those rows shows whether any is missing.
    fn holds(&self, field: &FieldView, set: TrainingSet) -> bool {
        let rows = || field.keys.iter().zip(0 as Label..).filter(|&(_, label)| field.has_vector(label));
        let last =
            rows().filter(|&(_, label)| self.slot(label).version <= set.sequence).map(|row| row.0.0).max();
        rows().filter(|row| Some(row.0.0) <= last).count() as u64 == set.rows
    }
}

impl State {
    /// Trains each such index again, with as many lists as before. Its rows are then pending, as after a restart.
    ///
    /// It first waits for running builds, since they may be training on an old view.
    pub fn retrain_indexes(&self, job: &Job, progress: Range<f32>) -> Result<()> {
        let _alone = loop {
            job.check()?;
            if let Some(guard) = self.maintenance.training.try_write_for(BUILDS_POLL) {
                break guard;
            }
        };
        let own = |(name, field): (&String, &FieldView)| (name.clone(), field.handle);
        let fields: Vec<_> = self.view()?.indexes_to_retrain().map(own).collect();
        for (name, handle) in fields {
            match self.retrain_index(name, handle, job, &progress) {
                Err(EngineError::FieldGone) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn retrain_index(
        &self,
        name: String,
        handle: FieldHandle,
        job: &Job,
        progress: &Range<f32>,
    ) -> Result<()> {
        let old = self.view()?.field(handle)?.centroids().cloned();
        let stored = self.shared.with_index_room(|| self.retrain(handle, job, progress))?;
        let mut writer = self.writer()?;
        let field = writer.draft.view.field(handle)?;
        // It may have been removed meanwhile, or replaced from a cluster's log.
        if field.index.is_some() && is_same(field.centroids(), old.as_ref()) {
            // Each node of a cluster does this for itself, as it does its own compaction.
            writer.apply_change(self, CollectionChange::SetIndex { field: name, index: stored })?;
        }
        Ok(())
    }

    fn retrain(&self, handle: FieldHandle, job: &Job, progress: &Range<f32>) -> Result<StoredIndex> {
        let view = self.view()?;
        let field @ FieldView { table, index, .. } = view.field(handle)?;
        let old_lists = field.centroids().map_or(0, |centroids| centroids.count());
        let mut working_since = Instant::now();
        let advance = |share: f64| {
            self.shared.clients.give_way(working_since.elapsed());
            working_since = Instant::now();
            job.advance(progress.start + (progress.end - progress.start) * share as f32)
        };
        let centroids = match old_lists.min(table.live_rows()) {
            // One list at the origin keeps searches with `probes` working.
            0 => vec![0.0; table.field().dimension as usize],
            lists => train(table, lists, advance)?.values().to_vec(),
        };
        let same_lists = index.as_ref().filter(|_| old_lists <= table.live_rows());
        let recall = same_lists.map(|index| index.recall.to_vec()).unwrap_or_default();
        Ok(StoredIndex { centroids, recall, trained_on: Some(view.training_set(field)) })
    }
}
