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

/// Cuts `labels` into runs whose vectors take at most `bytes_max`, or that have one label.
pub fn in_steps(
    mut labels: &[Label],
    bytes_max: usize,
    bytes: impl Fn(Label) -> usize,
) -> impl Iterator<Item = &[Label]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = labels.iter().take_while(|&&label| {
            total += bytes(label);
            total <= bytes_max
        });
        labels.split_off(..fitting.count().max(1))
    })
}

impl View {
    /// Reads points' vectors back bit for bit, with f16 widened. The row of a multivector stands for all its vectors.
    pub async fn gather(&self, field: usize, rows: Vec<Row>, deadline: Deadline) -> Result<Vec<f32>> {
        match &self.shards {
            None => self.fields[field].gather(rows, deadline).await,
            Some(shards) if self.fields[field].lengths.is_some() => {
                let (labels, mut values) = (bytemuck::cast_slice(&rows), Vec::new());
                for labels in in_steps(labels, STEP_BYTES, |label| {
                    size_of::<f32>() * self.fields[field].value_count(label)
                }) {
                    values.extend(Box::pin(self.gather_shards(shards, field, labels, deadline)).await?);
                }
                Ok(values)
            }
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

        let mut starts = vec![0];
        starts.extend(labels.iter().scan(0, |end, &label| {
            *end += self.fields[field].value_count(label);
            Some(*end)
        }));
        offload(cost_of_copy(starts[labels.len()] * size_of::<f32>()), || {
            let mut all = vec![0.0; starts[labels.len()]];
            for (slices, values) in
                answers.into_iter().map(|(answer, values)| (answer.slices, values)).chain([own])
            {
                let mut rest = &values[..];
                for own in among(slices).map(|at| starts[at]..starts[at + 1]) {
                    all[own.clone()].copy_from_slice(rest.split_off(..own.len()).ok_or(MALFORMED)?);
                }
                if !rest.is_empty() {
                    return Err(MALFORMED);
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
        field.gather(rows, deadline).await
    }
}
