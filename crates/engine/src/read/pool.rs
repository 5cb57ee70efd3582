//! Embedding lookup: stored vectors, gathered by id and reduced on the device.

use futures_util::future::Either;
use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{
    Item, Matrix, Missing, Pool, PoolMode, Pooled, RequestError, cost_of_copy, cost_of_ids, offload, work,
};
use truenear_table::Bags;

use super::rows::{Locator, SERIAL_IDS_MAX, divisor};
use crate::error::check_deadline;
use crate::{Collection, Deadline, EngineError, Result};

impl Collection {
    /// Reduces each bag to one vector, in float32. A fault in any bag refuses the request.
    pub async fn pool(&self, pool: Pool, deadline: Deadline) -> Result<Pooled> {
        check_deadline(deadline)?;
        self.0.shared.clients.note();
        let planning =
            self.with_ids(cost_of_ids(pool.ids.len() + pool.bags.len()), move |collection, view, ids| {
                pool.check()?;
                let field = view.schema.field(&collection.name, &pool.field)?;
                field.check_single()?;
                let own = &view.fields[field.index];
                if pool.ids.len() > SERIAL_IDS_MAX {
                    own.expect_lookups(pool.ids.len());
                }
                let (bags, rows) = plan(pool, Locator { ids, view: own, field })?;
                let pending = match view.shards {
                    None => Either::Left(own.table.pool(bags, deadline)?),
                    Some(_) => Either::Right((view.clone(), field.index, bags)),
                };
                Ok((pending, rows, field.dense.dimension))
            });
        let (pending, rows, dimension) = planning.await?;
        work::reserve_reply(rows.iter().sum::<u32>() as usize * dimension as usize * size_of::<f32>())?;
        let values = match pending {
            Either::Left(pending) => pending.await?.values,
            Either::Right((view, field, bags)) => {
                let shards = view.shards.as_ref().expect("it was just seen");
                Box::pin(view.pool_shards(shards, field, &bags, deadline)).await?
            }
        };
        offload(cost_of_copy(size_of_val(&values[..])) / 4, || {
            check_finite(&values, &rows, dimension as usize)
        })?;
        let matrix = Matrix::from_f32(dimension, values).ok_or(EngineError::Internal("a pool is ragged"))?;
        Ok(Pooled { matrix, rows })
    }
}

/// The device's bags, and how many of them each bag of the request became.
fn plan(mut pool: Pool, locator: Locator<'_>) -> Result<(Bags, Vec<u32>), RequestError> {
    let located = locator.locate(&pool.ids);
    let mut weights = pool.weights.take();
    weights.iter_mut().for_each(|weights| located.keep_found(weights));
    let mut bags =
        Bags { ends: Vec::with_capacity(pool.bags.len()), rows: located.rows, weights, divisors: None };
    let mut divisors = Vec::with_capacity(pool.bags.len());
    let mut counts = Vec::with_capacity(pool.bags.len());
    let mut skipped = 0;
    for (at, (bag, range)) in pool.ranges().enumerate() {
        let absent = located.absent[skipped..].iter().take_while(|&&absent| absent < range.end).count();
        if absent > 0 && bag.missing == Missing::Error {
            return Err(locator.not_found(pool.ids.at(located.absent[skipped])));
        }
        let (start, end) = (range.start - skipped, range.end - skipped - absent);
        skipped += absent;
        let bags_before = bags.ends.len();
        match bag.mode {
            PoolMode::Concat => bags.ends.extend(start as u32 + 1..=end as u32),
            PoolMode::Mean | PoolMode::Sum => bags.ends.push(end as u32),
        }
        let weights = bags.weights.as_ref().map(|weights| &weights[start..end]);
        divisors.resize(bags.ends.len(), divisor(bag.mode, end - start, weights, Item::Bag(at))?);
        counts.push((bags.ends.len() - bags_before) as u32);
    }
    let bytes = bags.ends.len() * locator.field.dense.dimension as usize * size_of::<f32>();
    RequestError::check_size("the pooled vectors", bytes, REPLY_BYTES_MAX)?;
    bags.divisors = divisors.iter().any(|&divisor| divisor != 1.0).then_some(divisors);
    Ok((bags, counts))
}

fn check_finite(values: &[f32], rows: &[u32], dimension: usize) -> Result<(), RequestError> {
    let overflows = |row: &[f32]| row.iter().fold(false, |any, value| any | !value.is_finite());
    let Some(row) = values.chunks(dimension).position(overflows) else { return Ok(()) };
    let ends = rows.iter().scan(0, |end, &rows| {
        *end += rows as usize;
        Some(*end)
    });
    let item = Item::Bag(ends.take_while(|&end| end <= row).count());
    Err(RequestError::Rule { item, rule: "pools to a value that overflows float32" })
}
