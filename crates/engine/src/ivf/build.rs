//! The jobs that build and remove an index. Of two for one field, the later cancels the earlier.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::IndexRequest;
use truenear_store::{CollectionChange, StoredIndex, TrainingSet};
use truenear_table::{Centroids, MultiDeviceView, Urgency, measure_recall, train};

use super::is_same;
use crate::collection::State;
use crate::jobs::{Job, JobInfo, JobKind, JobOutput, JobState};
use crate::view::field::FieldHandle;
use crate::{Collection, Result};

/// A build's progress once it has trained, and once it has measured the recall.
const TRAINED: f32 = 0.5;
const MEASURED: f32 = 0.6;

impl Collection {
    /// Starts to build an index, which replaces the field's present one once it is trained.
    pub fn build_index(&self, request: &IndexRequest) -> Result<JobInfo> {
        self.rights().check_write_whole()?;
        self.0.check_unsharded("an IVF index")?;
        let (state, name) = (self.0.clone(), request.field.clone());
        let handle = self.0.indexable(&name)?;
        let request = request.clone();
        let pin = move |state: &State| -> Result<(MultiDeviceView, u32, TrainingSet)> {
            let view = state.view()?;
            let field = view.field(handle)?;
            let table = field.table.clone();
            let lists = request.lists_for(&table.field(), table.live_rows())?;
            Ok((table, lists, view.training_set(field)))
        };
        pin(&self.0)?;
        self.start_index_job(handle, move |job| {
            let training = state.maintenance.training.read();
            let stored = state.shared.with_index_room(|| {
                let ((table, lists, set), mut working_since) = (pin(&state)?, Instant::now());
                let mut advance = |progress: f32| {
                    state.shared.clients.give_way(working_since.elapsed());
                    working_since = Instant::now();
                    job.advance(progress)
                };
                let centroids = train(&table, lists, |share| advance(TRAINED * share as f32))?;
                let recall = measure_recall(&table, &centroids, |share| {
                    advance(TRAINED + (MEASURED - TRAINED) * share as f32)
                })?;
                Ok(StoredIndex { centroids: centroids.values().to_vec(), recall, trained_on: Some(set) })
            })?;
            let mut writer = state.writer()?;
            let at = writer.draft.view.place_of(handle)?;
            job.commit()?;
            writer.change(&state, CollectionChange::SetIndex { field: name.clone(), index: stored })?;
            let index = writer.draft.view.fields[at].index.clone().expect("it has just been set");
            drop((writer, training));

            state.fill_index(handle, index.centroids.as_ref(), job)?;
            let view = state.view()?;
            let field = view.field(handle)?;
            let latest =
                field.index.as_ref().filter(|_| is_same(field.centroids(), index.centroids.as_ref()));
            Ok(JobOutput::Index(latest.unwrap_or(&index).info(&name, &field.table)))
        })
    }

    /// Removes a field's index, if it has one. That is quick, so this returns once its job has done it.
    pub async fn remove_index(&self, field: &str) -> Result<JobInfo> {
        let (state, field, handle) = (self.0.clone(), field.to_owned(), self.0.indexable(field)?);
        let started = self.start_index_job(handle, move |job| {
            state.remove_index(&field, handle, job).map(|deleted| JobOutput::IndexDeleted { field, deleted })
        })?;
        match self.0.shared.jobs.ending(&started.id).await.unwrap_or(started) {
            JobInfo { state: JobState::Failed(error), .. } => Err(error),
            ended => Ok(ended),
        }
    }

    fn start_index_job(
        &self,
        field: FieldHandle,
        work: impl FnOnce(&Job) -> Result<JobOutput> + Send + 'static,
    ) -> Result<JobInfo> {
        let (state, mut latest) = (self.0.clone(), self.0.index_jobs.lock());
        let job = self.start_job(JobKind::Index, move |job| {
            // Waits until the earlier job has been cancelled.
            drop(state.index_jobs.lock());
            work(job)
        })?;
        if let Some(earlier) = latest.insert(field, job.id.clone()) {
            // One that is past cancelling holds the writer, so it still comes first. An old one may be forgotten.
            let _ = self.0.shared.jobs.cancel(&earlier);
        }
        Ok(job)
    }
}

impl State {
    /// The field `name`, if it can have an index.
    fn indexable(&self, name: &str) -> Result<FieldHandle> {
        let view = self.view()?;
        let field = view.schema.field(&self.name, name)?;
        field.check_single()?;
        Ok(view.fields[field.index].handle)
    }

    fn remove_index(&self, name: &str, handle: FieldHandle, job: &Job) -> Result<bool> {
        let mut writer = self.writer()?;
        let existed = writer.draft.view.field(handle)?.index.is_some();
        job.commit()?;
        writer.change(self, CollectionChange::RemoveIndex { field: name.to_owned() })?;
        Ok(existed)
    }

    /// Seals as many rows as the field has now, unless the index is replaced first. A failure shows in the index, and
    /// the background tries again.
    fn fill_index(&self, handle: FieldHandle, centroids: Option<&Arc<Centroids>>, job: &Job) -> Result<()> {
        drop(self.shared.sealing.interrupt());
        let written = self.view()?.field(handle)?.table.written_rows();
        loop {
            let view = self.view()?;
            let field = view.field(handle)?;
            let (table, rows) = (&field.table, field.table.live_rows().max(1) as f32);
            let is_followed = is_same(table.partition().map(|it| &it.centroids), centroids);
            let pending = if is_followed { table.pending_rows() } else { table.sealable_rows() };
            if !is_same(field.centroids(), centroids)
                || (is_followed && pending <= table.written_rows() - written)
            {
                return Ok(());
            }
            drop(view);
            let left = |share: f64| {
                if is_followed { pending as f32 / rows * (1.0 - share as f32 / 2.0) } else { 1.0 }
            };
            let report = |share| drop(job.advance(1.0 - (1.0 - MEASURED) * left(share)));
            if !self.seal_step(handle, Some(Urgency::Thorough), report).unwrap_or(false) {
                return self.shared.check_running();
            }
        }
    }
}
