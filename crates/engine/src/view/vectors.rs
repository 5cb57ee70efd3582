//! Reads a view's dense vectors: from its tables, or from whichever nodes hold them if it is sharded.

use std::sync::{Arc, OnceLock};

use truenear_core::{Label, cost_of_copy, offload, work};
use truenear_table::{Bags, Row};

use super::View;
use crate::shards::wire::{MALFORMED, Task};
use crate::shards::{Shards, Slices};
use crate::{Deadline, EngineError, Result};

/// Vectors are fetched from other nodes in steps of this size.
const STEP_BYTES: usize = 8 << 20;

impl View {
    /// Reads rows back bit for bit, with f16 widened.
    pub async fn gather(&self, field: usize, rows: Vec<Row>, deadline: Deadline) -> Result<Vec<f32>> {
        match &self.shards {
            None => Ok(self.fields[field].table.gather(rows, deadline)?.await?.values),
            Some(shards) => Box::pin(self.pool_shards(shards, field, &Bags::singles(rows), deadline)).await,
        }
    }

    /// Sums each bag on the host, in float64 and in order, as the CPU back end does.
    pub async fn pool_shards(
        &self,
        shards: &Shards,
        field: usize,
        bags: &Bags,
        deadline: Deadline,
    ) -> Result<Vec<f32>> {
        let dimension = self.fields[field].table.field().dimension as usize;
        let step = STEP_BYTES.div_ceil(dimension * size_of::<f32>());
        let _memory = work::hold(2 * bags.rows.len().min(step) * dimension * size_of::<f32>())?;
        // Negative zero is the one value that changes nothing it is added to.
        let (mut pooled, mut sum) = (vec![0.0; bags.ends.len() * dimension], vec![-0.0; dimension]);
        for (rows, first) in bags.rows.chunks(step).zip((0..).step_by(step)) {
            let values = self.gather_shards(shards, field, bytemuck::cast_slice(rows), deadline).await?;
            offload(cost_of_copy(4 * size_of_val(&values[..])), || {
                for (vector, member) in values.chunks(dimension).zip(first..) {
                    let weight = bags.weights.as_ref().map_or(1.0, |weights| f64::from(weights[member]));
                    sum.iter_mut().zip(vector).for_each(|(sum, &value)| *sum += weight * f64::from(value));
                    let bag = bags.ends.partition_point(|&end| end as usize <= member);
                    if bags.ends[bag] as usize == member + 1 {
                        let divisor = bags.divisors.as_ref().map_or(1.0, |all| f64::from(all[bag]));
                        for (out, sum) in pooled[bag * dimension..].iter_mut().zip(&mut sum) {
                            *out = (std::mem::replace(sum, -0.0) / divisor) as f32;
                        }
                    }
                }
            });
        }
        Ok(pooled)
    }

    async fn gather_shards(
        &self,
        shards: &Shards,
        field: usize,
        labels: &[Label],
        deadline: Deadline,
    ) -> Result<Vec<f32>> {
        let among =
            |slices: Slices| (0..labels.len()).filter(move |&at| slices.contains(shards.slice(labels[at])));
        let wanted: Slices = labels.iter().map(|&label| shards.slice(label)).collect();
        let task = |slices| {
            Arc::new(Task::Gather { field, ids: among(slices).map(|at| self.id(labels[at])).collect() })
        };
        let answers =
            shards.ask_all(self.sequence, wanted - shards.held, task, &[], &OnceLock::new()).await?;
        let own: Vec<_> = among(shards.held).map(|at| labels[at]).collect();
        let own = (shards.held, self.gather_held(field, &own, deadline).await?);

        let dimension = self.fields[field].table.field().dimension as usize;
        offload(cost_of_copy(labels.len() * dimension * size_of::<f32>()), || {
            let mut all = vec![0.0; labels.len() * dimension];
            for (slices, values) in
                answers.into_iter().map(|(answer, values)| (answer.slices, values)).chain([own])
            {
                if values.len() != among(slices).count() * dimension {
                    return Err(MALFORMED);
                }
                for (at, vector) in among(slices).zip(values.chunks(dimension)) {
                    all[at * dimension..][..dimension].copy_from_slice(vector);
                }
            }
            Ok(all)
        })
    }

    /// The vectors of points whose rows are all on this node.
    pub async fn gather_held(&self, field: usize, labels: &[Label], deadline: Deadline) -> Result<Vec<f32>> {
        if labels.is_empty() {
            return Ok(Vec::new());
        }
        let field = &self.fields[field];
        let rows = labels.iter().map(|&label| field.held_row(label)).collect::<Option<_>>();
        let rows = rows.ok_or(EngineError::Internal("a shard lacks one of its vectors"))?;
        Ok(field.table.gather(rows, deadline)?.await?.values)
    }
}
