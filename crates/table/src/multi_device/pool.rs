//! Pools bags whose rows lie on several devices. Each pools its own rows, and the host adds the parts.

use std::time::Instant;

use futures_util::future::try_join_all;
use truenear_core::{cost_of_copy, cost_of_ids, offload};
use truenear_device::{Bags, Result, require};

use super::MultiDeviceView;
use crate::search::Pooled;

/// One device's members of the bags that have any there.
#[derive(Clone, Default)]
struct DeviceBags {
    bags: Bags,
    /// The bag of the request that each is a part of.
    owners: Vec<usize>,
}

pub(super) async fn run(all: MultiDeviceView, bags: Bags, deadline: Option<Instant>) -> Result<Pooled> {
    let (dimension, mut pending, mut owners) = (all.field().dimension as usize, Vec::new(), Vec::new());
    offload(cost_of_ids(bags.rows.len() + bags.ends.len()), || -> Result<()> {
        require(bags.is_well_formed(), "bags are malformed")?;
        for (part, own) in all.tables().zip(divide(&all, &bags)).filter(|(_, own)| !own.owners.is_empty()) {
            pending.push(part.pool(own.bags, deadline)?);
            owners.push(own.owners);
        }
        Ok(())
    })?;
    let sums = try_join_all(pending).await?;
    Ok(offload(cost_of_copy(4 * bags.ends.len() * dimension), || combine(&bags, dimension, &owners, &sums)))
}

fn divide(all: &MultiDeviceView, bags: &Bags) -> Vec<DeviceBags> {
    let mut divided = vec![DeviceBags::default(); all.tables().len()];
    for bag in 0..bags.ends.len() {
        for member in bags.span(bag..bag + 1) {
            let (part, row) = all.locate(bags.rows[member]);
            let DeviceBags { bags: own, owners } = &mut divided[part];
            if owners.last() == Some(&bag) {
                own.ends.pop();
            } else {
                owners.push(bag);
                if let Some(divisors) = &bags.divisors {
                    own.divisors.get_or_insert_default().push(divisors[bag]);
                }
            }
            own.rows.push(row);
            own.ends.push(own.rows.len() as u32);
            if let Some(weights) = &bags.weights {
                own.weights.get_or_insert_default().push(weights[member]);
            }
        }
    }
    divided
}

fn combine(bags: &Bags, dimension: usize, owners: &[Vec<usize>], sums: &[Pooled]) -> Pooled {
    // Negative zero is the one value that changes nothing it is added to.
    let mut values = vec![-0.0; bags.ends.len() * dimension];
    for (owners, sums) in owners.iter().zip(sums) {
        for (&bag, sum) in owners.iter().zip(sums.values.chunks(dimension)) {
            values[bag * dimension..].iter_mut().zip(sum).for_each(|(total, sum)| *total += sum);
        }
    }
    for (bag, total) in values.chunks_mut(dimension).enumerate() {
        if bags.span(bag..bag + 1).is_empty() {
            total.fill(0.0);
        }
    }
    Pooled { values, device_time: sums.iter().map(|sums| sums.device_time).sum() }
}
