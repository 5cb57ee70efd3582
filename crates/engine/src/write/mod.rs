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

use std::sync::Arc;

use truenear_core::{
    Filter, PayloadEdit, PointBatch, RequestError, Selector, WriteCondition, WriteMode, Written,
    cost_of_copy, offload,
};

pub(crate) use self::recover::recover;
use crate::collection::State;
use crate::error::check_deadline;
use crate::queue::Write;
use crate::{Collection, Deadline, Result};

impl Collection {
    /// Writes whole points, dropping any vector or payload that they had before.
    pub async fn upsert(&self, points: PointBatch, mode: WriteMode, deadline: Deadline) -> Result<Written> {
        self.write(Write::Upsert(points, mode), deadline).await
    }

    /// Upserts the points that meet the condition.
    pub async fn upsert_if(
        &self,
        points: PointBatch,
        condition: WriteCondition,
        deadline: Deadline,
    ) -> Result<Written> {
        self.write(Write::UpsertIf(points, condition), deadline).await
    }

    /// Replaces only the vectors given. Every point must exist.
    pub async fn update_vectors(&self, points: PointBatch, deadline: Deadline) -> Result<Written> {
        self.write(Write::UpdateVectors(points, None), deadline).await
    }

    /// Replaces the vectors given of the points that pass the filter. Every point must exist.
    pub async fn update_vectors_if(
        &self,
        points: PointBatch,
        filter: Arc<Filter>,
        deadline: Deadline,
    ) -> Result<Written> {
        self.write(Write::UpdateVectors(points, Some(filter)), deadline).await
    }

    /// Drops the points' vectors in these fields, dense or sparse.
    pub async fn delete_vectors(
        &self,
        points: Selector,
        fields: Vec<String>,
        deadline: Deadline,
    ) -> Result<Written> {
        self.write(Write::DeleteVectors(points, fields), deadline).await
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

    async fn write(&self, write: Write, deadline: Deadline) -> Result<Written> {
        check_deadline(deadline)?;
        let bytes = write.bytes();
        let charge = self.0.shared.write_budget.admit(bytes)?;
        let write = offload(cost_of_copy(bytes), || write.checked(&self.0))?;
        if let Some(filter) = write.filter() {
            // Any column that the filter needs is built now, while other writes can still go on.
            self.0.pin_filtered(filter.clone(), deadline, 0, |_| ()).await?;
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
