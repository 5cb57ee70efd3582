//! The messages of bags and pooled lookups.

use truenear_core::limits::BAGS_MAX;
use truenear_core::{Bag, BagShape, Item, Missing, Pool, PoolMode, RequestError};
use truenear_proto::v1 as pb;

use super::columns::{known, read_ids};
use crate::{ApiError, Result};

pub fn read_bag(pb::Bag { ids, weights, mode, missing }: pb::Bag) -> Result<Bag> {
    let (mode, missing) = read_reduction(mode, missing)?;
    Ok(Bag {
        ids: read_ids(ids)?,
        weights: Some(weights).filter(|weights| !weights.is_empty()),
        mode,
        missing,
    })
}

fn read_reduction(mode: i32, missing: i32) -> Result<(PoolMode, Missing)> {
    let mode = match known("mode", mode)? {
        pb::PoolMode::Mean => PoolMode::Mean,
        pb::PoolMode::Sum => PoolMode::Sum,
        pb::PoolMode::Concat => PoolMode::Concat,
    };
    let missing = match known("missing", missing)? {
        pb::Missing::Error => Missing::Error,
        pb::Missing::Skip => Missing::Skip,
    };
    Ok((mode, missing))
}

pub fn read_pool(request: pb::PoolRequest) -> Result<Pool> {
    let pb::PoolRequest { collection: _, bags, packed, field } = request;
    let Some(pb::PackedBags { ids, lengths, weights, mode, missing }) = packed else {
        let bags = bags
            .into_iter()
            .enumerate()
            .map(|(at, bag)| read_bag(bag).map_err(|error| error.within(Item::Bag(at))));
        return Ok(Pool::from_bags(field, bags.collect::<Result<Vec<_>>>()?)?);
    };
    if !bags.is_empty() {
        return Err(ApiError::rule("bags", "and `packed` cannot both be given"));
    }
    RequestError::check_limit("the number of bags", lengths.len(), BAGS_MAX)?;
    let (mode, missing) = read_reduction(mode, missing)?;
    Ok(Pool {
        field,
        bags: lengths.into_iter().map(|len| BagShape { len, mode, missing }).collect(),
        ids: read_ids(ids)?,
        weights: Some(weights).filter(|weights| !weights.is_empty()),
    })
}
