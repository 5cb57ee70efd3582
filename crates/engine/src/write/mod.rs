//! Writes: checked, queued, committed in groups, and visible before they are acknowledged.
//!
//! Each is atomic. A caller that stops waiting leaves it either whole or absent.
//!
//! `group` takes the writes that `queue` has gathered through three steps:
//!
//! 1. **Prepare.** `resolve` turns requests into mutations, and `pending` lets each see those before it.
//!    `prepare` gives their points labels and reserves memory. A refusal here stores nothing.
//! 2. **Commit.** `commit` makes the mutations durable, and uploads their rows meanwhile. In a cluster they enter its
//!    log first, and that is the commit point.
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
    Filter, PayloadEdit, PointBatch, RequestError, Selector, WriteMode, Written, cost_of_copy, cost_of_ids,
    offload,
};

pub(crate) use self::group::replay;
pub(crate) use self::recover::{recover, recover_without_vectors};
use crate::error::check_deadline;
use crate::queue::{OVERHEAD_BYTES, Write};
use crate::{Collection, Deadline, EngineError, Result};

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

    /// Upserts `points` and, in the same step, deletes the others that pass `filter`. Also returns their number.
    pub async fn replace(
        &self,
        points: PointBatch,
        mode: WriteMode,
        filter: Arc<Filter>,
        deadline: Deadline,
    ) -> Result<(Written, u64)> {
        let others = offload(cost_of_ids(points.ids.len()), || Filter {
            must: vec![Condition::Filter(Arc::unwrap_or_clone(filter))],
            must_not: vec![Condition::HasId(points.ids.clone())],
            ..Filter::default()
        });
        let writes = vec![Write::Delete(Selector::Filter(Arc::new(others))), Write::Upsert(points, mode)];
        let done = self.write_all(writes, deadline).await?;
        Ok((done[1], done[0].count))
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
        group::submit(&self.0, writes, self.scope().cloned(), charge, deadline).await
    }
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
