//! Writes: checked, queued, committed in groups, and visible before they are acknowledged.
//!
//! Each is atomic. A caller that stops waiting leaves it either whole or absent.
//!
//! `group` takes the writes that `queue` has gathered through three steps:
//!
//! 1. **Prepare.** `resolve` turns requests into mutations. `prepare` gives their points labels and reserves
//!    memory. A refusal here stores nothing.
//! 2. **Commit.** `commit` makes the mutations durable, and uploads their rows meanwhile.
//! 3. **Apply.** `apply` changes the draft and publishes it. It cannot fail.
//!
//! Only `resolve` knows requests, so mutations from elsewhere can take the rest of the path. `recover` rebuilds a
//! collection from disk with the same [`Draft::apply`](crate::collection::draft::Draft::apply).

mod apply;
mod commit;
mod group;
mod prepare;
mod recover;
mod resolve;

use truenear_core::{
    PayloadEdit, PointBatch, RequestError, Selector, WriteMode, Written, cost_of_copy, offload,
};

pub(crate) use self::recover::recover;
use crate::collection::State;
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

    pub async fn write(&self, write: Write, deadline: Deadline) -> Result<Written> {
        check_deadline(deadline)?;
        let (bytes, mut charge) = (write.bytes(), self.0.shared.write_budget.charge(0));
        let wanted_bytes = bytes + OVERHEAD_BYTES;
        charge
            .grow(wanted_bytes, true)
            .map_err(|bytes_max| EngineError::WriteQueueFull { wanted_bytes, bytes_max })?;
        let write = offload(cost_of_copy(bytes), || write.checked(&self.0))?;
        if let Some(filter) = write.filter() {
            // Any column that the filter needs is built now, while other writes can still go on.
            self.0.pin(Some(filter.clone()), deadline).await?;
        }
        group::submit(&self.0, write, charge, deadline).await
    }
}

impl Write {
    fn checked(self, collection: &State) -> Result<Self> {
        let (name, schema) = (&collection.name, &collection.schema);
        Ok(match self {
            Self::Upsert(points, mode) => Self::Upsert(points.into_upsert(name, schema, mode)?, mode),
            Self::UpsertIf(points, condition) => {
                Self::UpsertIf(points.into_upsert(name, schema, WriteMode::Upsert)?, condition)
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
