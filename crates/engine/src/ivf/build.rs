//! The jobs that build and remove an index. Of two for one field, the later cancels the earlier.

use std::time::Instant;

use truenear_core::IndexRequest;
use truenear_store::{StoredIndex, TrainingSet};
use truenear_table::{Ivf, MultiDeviceView, train};

use super::recall;
use crate::collection::State;
use crate::jobs::{ClientActivity, Job, JobInfo, JobKind, JobOutput, JobState, Pacer};
use crate::view::index::FieldIndex;
use crate::{Collection, EngineError, Result};

/// A build's progress once it has trained, and once it has assigned every row to a list.
const TRAINED: f32 = 0.5;
const ASSIGNED: f32 = 0.9;

impl Collection {
    /// Starts to build an index, which replaces the field's present one when the job is done.
    pub fn build_index(&self, request: &IndexRequest) -> Result<JobInfo> {
        let (state, name) = (self.0.clone(), request.field.clone());
        let at = self.0.field(&name)?.index;
        let request = request.clone();
        let pin = move |state: &State| -> Result<(MultiDeviceView, u32, TrainingSet)> {
            let view = state.view()?;
            let table = view.fields[at].table.clone();
            let lists = request.lists_for(&table.field(), table.live_rows())?;
            Ok((table, lists, view.training_set(at)))
        };
        pin(&self.0)?;
        self.start_index_job(at, move |job| {
            let _training = state.maintenance.training.read();
            let (ivf, recall, is_lasting, trained_on) = state.shared.with_index_room(|| {
                let ((table, lists, set), clients) = (pin(&state)?, &state.shared.clients);
                let ivf = fill(&table, lists, job, clients)?;
                let recall = recall::measure(&ivf, &table, &Pacer { job, clients, progress: ASSIGNED..1.0 })?;
                Ok((ivf, recall, Ivf::can_list(&table), Some(set)))
            })?;
            let centroids = ivf.centroids().values().to_vec();
            let index = FieldIndex { ivf: Some(ivf), recall: recall[..].into(), trained_on, failure: None };
            // A recall that rests on exact searches would be false after a restart on another device.
            let stored =
                StoredIndex { centroids, recall: if is_lasting { recall } else { Vec::new() }, trained_on };
            let mut writer = state.writer()?;
            job.commit()?;
            writer.log.set_index(&name, &stored)?;
            writer.draft.view.fields[at].index = Some(index);
            writer.publish(&state);
            let built = writer.draft.view.indexes().into_iter().find(|index| index.field == name);
            built.map(JobOutput::Index).ok_or(EngineError::Internal("a new index is not in its view"))
        })
    }

    /// Removes a field's index, if it has one. That is quick, so this returns once its job has done it.
    pub async fn remove_index(&self, field: &str) -> Result<JobInfo> {
        let (state, field, at) = (self.0.clone(), field.to_owned(), self.0.field(field)?.index);
        let started = self.start_index_job(at, move |job| {
            state.remove_index(&field, at, job).map(|deleted| JobOutput::IndexDeleted { field, deleted })
        })?;
        match self.0.shared.jobs.ending(&started.id).await.unwrap_or(started) {
            JobInfo { state: JobState::Failed(error), .. } => Err(error),
            ended => Ok(ended),
        }
    }

    fn start_index_job(
        &self,
        field: usize,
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
    fn remove_index(&self, name: &str, at: usize, job: &Job) -> Result<bool> {
        let mut writer = self.writer()?;
        job.commit()?;
        writer.log.remove_index(name)?;
        let existed = writer.draft.view.fields[at].index.take().is_some();
        writer.publish(self);
        Ok(existed)
    }
}

/// Trains on one view, and assigns all its rows to lists.
fn fill(table: &MultiDeviceView, lists: u32, job: &Job, clients: &ClientActivity) -> Result<Ivf> {
    let mut working_since = Instant::now();
    let mut advance = |progress: f32| {
        clients.give_way(working_since.elapsed());
        working_since = Instant::now();
        job.advance(progress)
    };
    let mut ivf = Ivf::new(train(table, lists, |share| advance(TRAINED * share as f32))?);
    let rows = ivf.waiting_rows(table).max(1) as f32;
    while let Some(assigned) = ivf.assign(table, true)? {
        ivf = assigned;
        ivf.follow(table);
        advance(ASSIGNED - (ASSIGNED - TRAINED) * ivf.waiting_rows(table) as f32 / rows)?;
    }
    Ok(ivf)
}
