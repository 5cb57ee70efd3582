//! Makes a prepared group durable, and puts its rows on the devices meanwhile.

use std::thread;

use truenear_cluster_log as log;
use truenear_core::{FieldVectors, Label, Matrix};
use truenear_store::{CollectionChange, Committed, Slices};
use truenear_table::{MultiDeviceTable, RowKey};

use super::prepare::{Group, Prepared};
use crate::collection::draft::Draft;
use crate::collection::{State, Writer};
use crate::journal::Decision;
use crate::{EngineError, Result};

/// From this many bytes of vectors, they go to the device while the disk is writing them.
const OVERLAP_BYTES_MIN: usize = 1 << 20;
/// Copying a matrix of up to this size costs less than a round trip to the device.
const JOINED_BYTES_MAX: usize = 256 << 10;

/// The rows of one matrix, which are in their field's table and in no view yet.
pub struct Uploaded {
    pub field: usize,
    pub first_key: RowKey,
    /// One key is used for each point.
    points: usize,
}

/// A group that is on disk and on the devices. The writer must [apply](Writer::apply) it.
pub struct Durable {
    pub group: Group,
    /// One for each mutation.
    pub committed: Vec<Committed>,
    /// One for each of [`Group::matrices`].
    pub uploaded: Vec<Uploaded>,
}

impl Writer {
    /// Begins to put the group in the cluster's log, if there is one. If it cannot, the group is rolled back.
    pub fn propose(
        &mut self,
        collection: &State,
        Prepared(group): &Prepared,
        sent_ahead: Vec<(usize, log::Uploaded)>,
    ) -> Result<Option<Decision>> {
        let Some(journal) = &collection.shared.journal else { return Ok(None) };
        let sequence = self.draft.view.sequence + group.mutations.len() as u64;
        let change =
            CollectionChange::Points { sequence, mutations: group.mutations.clone(), unread: Slices::NONE };
        let change = self.for_journal(collection, change).inspect_err(|_| self.roll_back(collection, &[]))?;
        Ok(Some(journal.propose(&change, sent_ahead, self.draft.view.shard_count())))
    }

    /// `is_logged` waits for the cluster's log, once the bulk of the group has been written.
    ///
    /// If that or the disk fails, the group is rolled back. If only an upload beside the commit fails, the group is
    /// durable but cannot be applied, so the writer stays in mid-write and takes no more until a restart.
    pub fn commit(
        &mut self,
        collection: &State,
        Prepared(group): Prepared,
        is_logged: &dyn Fn() -> bool,
    ) -> Result<Durable> {
        let mut uploaded = Vec::new();
        let (upload_outcome, committed) = self.upload_and_commit(&group, &mut uploaded, is_logged);
        let committed = committed.inspect_err(|_| self.roll_back(collection, &uploaded))?;
        upload_outcome.map(|()| Durable { group, committed, uploaded })
    }

    /// No view holds the new rows yet, so they can go to the device before they are durable.
    #[expect(
        clippy::disallowed_methods,
        reason = "the commit waits for the journal, or the group came from it"
    )]
    fn upload_and_commit(
        &mut self,
        group: &Group,
        uploaded: &mut Vec<Uploaded>,
        is_logged: &dyn Fn() -> bool,
    ) -> (Result<()>, Result<Vec<Committed>>) {
        let commit = || Ok(self.log.commit_if(&group.mutations, is_logged)?);
        let bytes: usize = group.matrices().map(|(vectors, _)| vectors.matrix.bytes().len()).sum();
        if bytes < OVERLAP_BYTES_MIN {
            return (Ok(()), upload(&mut self.draft, group, uploaded).and_then(|()| commit()));
        }
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("upload".into());
            match builder.spawn_scoped(scope, || upload(&mut self.draft, group, uploaded)) {
                Ok(uploading) => {
                    let committed = commit();
                    (uploading.join().unwrap_or(Err(EngineError::Internal("an upload panicked"))), committed)
                }
                Err(_) => (Ok(()), Err(EngineError::Internal("no thread could be started"))),
            }
        })
    }

    /// Gives back the rows and the reserved memory of a group that was not stored.
    pub fn roll_back(&mut self, collection: &State, uploaded: &[Uploaded]) {
        for &Uploaded { field, first_key, points } in uploaded {
            (first_key.0..).take(points).for_each(|key| self.draft.tables[field].remove(RowKey(key)));
        }
        self.draft.tables.iter_mut().for_each(MultiDeviceTable::release);
        // Reserving may have moved a segment, whose old memory the current view still holds.
        self.publish(collection);
        self.is_mid_write = false;
    }
}

/// Appends the group's rows, and records one entry for each of its matrices, in order. Small matrices
/// that follow one another in a field travel together, since each append waits for the device.
fn upload(draft: &mut Draft, group: &Group, uploaded: &mut Vec<Uploaded>) -> Result<()> {
    let matrices: Vec<_> = group.matrices().collect();
    // Two multivectors of one point would pass for one if they were adjacent.
    let schema = draft.view.schema.clone();
    let may_join =
        |it: &FieldVectors| it.matrix.bytes().len() <= JOINED_BYTES_MAX && !schema.dense[&it.field].multi;
    for run in matrices.chunk_by(|(a, _), (b, _)| a.field == b.field && may_join(a) && may_join(b)) {
        let field = draft.dense_place(&run[0].0.field);
        let labels =
            run.iter().flat_map(|(vectors, labels)| vectors.points.iter().map(|&at| labels[at as usize]));
        let mut first_key = match &labels.collect::<Vec<_>>()[..] {
            [] => RowKey::default(),
            labels => draft.tables[field].append(&join(run), labels)?,
        };
        for (vectors, _) in run {
            let points = vectors.runs().count();
            uploaded.push(Uploaded { field, first_key, points });
            first_key.0 += points as u64;
        }
    }
    Ok(())
}

fn join(run: &[(&FieldVectors, &[Label])]) -> Matrix {
    let first = &run[0].0.matrix;
    if run.len() == 1 {
        return first.clone();
    }
    let parts: Vec<&[u8]> = run.iter().map(|(vectors, _)| &vectors.matrix.bytes()[..]).collect();
    Matrix::new(first.dimension(), first.storage(), parts.concat().into()).expect("one field has one shape")
}
