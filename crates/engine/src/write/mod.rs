//! Writes: checked, queued, committed in groups, and visible before they are acknowledged.
//!
//! Each is atomic. A caller that stops waiting leaves it either whole or absent.
//!
//! `group` takes the writes that `queue` has gathered through three steps:
//!
//! 1. **Prepare.** `resolve` turns requests into mutations, and `pending` lets each see those before it.
//!    `prepare` gives their points labels and reserves memory. A refusal here stores nothing.
//! 2. **Commit.** `commit` makes the mutations durable, and uploads their rows meanwhile. In a cluster the commit
//!    waits for them to enter its log, and that is the commit point.
//! 3. **Apply.** `apply` changes the draft and publishes it. It cannot fail.
//!
//! Only `resolve` knows requests, so a replica's mutations take the rest of the path. `recover` rebuilds a
//! collection from disk with the same [`Draft::apply`](crate::collection::draft::Draft::apply).

mod apply;
mod commit;
mod group;
mod pending;
mod prepare;
mod quota;
mod recover;
mod resolve;
mod shards;

use std::sync::Arc;

use truenear_core::filter::Condition;
use truenear_core::work::Work;
use truenear_core::{
    Filter, Mutation, PayloadEdit, PointBatch, RequestError, Selector, WriteMode, Written, cost_of_copy,
    offload,
};

pub(crate) use self::group::{replay, replay_once};
pub(crate) use self::recover::{recover, recover_with_labels, recover_without_vectors};
use crate::collection::State;
use crate::error::check_deadline;
use crate::journal::{Journal, Upload};
use crate::queue::{OVERHEAD_BYTES, Write, WriteOrder, WriteRequest};
use crate::{Collection, Deadline, EngineError, Result};

/// Anything smaller may fit in the log's slot, and then takes one request instead of two.
const SENT_AHEAD_BYTES_MIN: usize = 1 << 20;

impl Collection {
    /// This and the next three are short for [`Self::write`].
    pub async fn upsert(&self, points: PointBatch, mode: WriteMode, deadline: Deadline) -> Result<Written> {
        self.write(Write::Upsert(points, mode), deadline).await
    }

    pub async fn update_vectors(&self, points: PointBatch, deadline: Deadline) -> Result<Written> {
        self.write(Write::UpdateVectors(points, None), deadline).await
    }

    pub async fn delete(&self, points: Selector, deadline: Deadline) -> Result<Written> {
        self.write(Write::Delete(points), deadline).await
    }

    pub async fn edit_payloads(
        &self,
        points: Selector,
        edit: PayloadEdit,
        deadline: Deadline,
    ) -> Result<Written> {
        self.write(Write::EditPayloads(points, edit), deadline).await
    }

    pub async fn write(&self, write: Write, deadline: Deadline) -> Result<Written> {
        Ok(self.write_all(vec![write], deadline).await?[0])
    }

    /// Applies writes in order, each seeing those before it, and all in one commit. No reader, snapshot or restart
    /// finds a state between them.
    ///
    /// A refusal stores nothing, with one exception that Qdrant's batches need: a write that names a missing point
    /// stops the rest, and those before it are stored.
    pub async fn write_all(&self, writes: Vec<Write>, deadline: Deadline) -> Result<Vec<Written>> {
        self.queue_writes(writes, None, deadline).await?.await
    }

    /// The part of [`Self::write_all`] that checks the writes and queues them. It gives what waits for their commit.
    pub async fn queue_writes(
        &self,
        writes: Vec<Write>,
        order: Option<&mut WriteOrder>,
        deadline: Deadline,
    ) -> Result<impl Future<Output = Result<Vec<Written>>> + use<>> {
        self.rights().check_write_points()?;
        check_deadline(deadline)?;
        let bytes: usize = writes.iter().map(|write| write.bytes() + OVERHEAD_BYTES).sum();
        let mut charge = self.0.shared.write_budget.charge_to(Work::current().flow().caller, 0);
        charge
            .grow(bytes, true)
            .map_err(|bytes_max| EngineError::WriteQueueFull { wanted_bytes: bytes, bytes_max })?;
        let checked = writes.into_iter().map(|write| write.checked(self));
        let writes: Vec<_> = offload(cost_of_copy(bytes), || checked.collect::<Result<_>>())?;
        let filters =
            writes.iter().filter_map(Write::filter).chain(self.scope().map(|scope| scope.writable()));
        for filter in Vec::from_iter(filters.cloned()) {
            // Any column that the filter needs is built now, while other writes can still go on.
            self.pin(Some(filter), deadline).await?;
        }
        let shards = || self.0.view().ok()?.shard_count();
        let uploads = self.0.shared.journal.as_deref().map(|journal| send_ahead(journal, &writes, shards()));
        let place = match order {
            Some(order) => Some(order.next_in(Arc::<State>::downgrade(&self.0)).await),
            None => None,
        };
        let (uploads, scope) = (uploads.unwrap_or_default(), self.scope().cloned());
        let schema = self.shared_schema().clone();
        group::submit(&self.0, WriteRequest { writes, schema, uploads, scope, deadline, place, charge })
    }
}

/// An upsert's mutation does not depend on the collection's state, so a large one can be uploaded before its turn.
fn send_ahead(journal: &dyn Journal, writes: &[Write], shards: Option<usize>) -> Vec<(usize, Upload)> {
    let upload = |(at, write): (_, &Write)| match write {
        Write::Upsert(points, _) if points.bytes() > SENT_AHEAD_BYTES_MIN => {
            let upload = || journal.upload(&Mutation::Upsert(points.clone()), shards);
            Some((at, offload(cost_of_copy(points.bytes()), upload)?))
        }
        _ => None,
    };
    writes.iter().enumerate().filter_map(upload).collect()
}

impl Write {
    fn checked(self, collection: &Collection) -> Result<Self> {
        let (name, schema) = (collection.name(), collection.schema());
        if let Some(reason) = &collection.0.unloaded {
            // Every point would seem to lack its vectors.
            let asks_for_vectors =
                |filter: &Arc<Filter>| filter.leaves().any(|it| matches!(it, Condition::HasVector(_)));
            if !matches!(self, Self::Delete(_)) || self.filter().is_some_and(asks_for_vectors) {
                return Err(reason.clone());
            }
        }
        let upsert = |points: PointBatch, mode| -> Result<_> {
            let mut points = points.into_upsert(name, schema, mode)?;
            if let Some(scope) = collection.scope() {
                offload(points.bytes(), || scope.complete(&points.ids, &mut points.payloads))?;
            }
            Ok(points)
        };
        Ok(match self {
            Self::Upsert(points, mode) => Self::Upsert(upsert(points, mode)?, mode),
            Self::UpsertIf(points, condition) => {
                Self::UpsertIf(upsert(points, WriteMode::Upsert)?, condition)
            }
            Self::UpdateVectors(points, filter) => {
                Self::UpdateVectors(points.into_vector_update(name, schema)?, filter)
            }
            Self::DeleteVectors(_, fields) if fields.is_empty() => {
                return Err(RequestError::rule("vectors", "must name at least one field").into());
            }
            Self::DeleteVectors(points, mut fields) => {
                points.check()?;
                fields.iter().try_for_each(|field| schema.check_known(name, field))?;
                fields.sort_unstable();
                fields.dedup();
                Self::DeleteVectors(points, fields)
            }
            Self::Delete(ref points) => points.check_for_delete().map(|()| self)?,
            Self::EditPayloads(ref points, _) => points.check().map(|()| self)?,
        })
    }
}
