//! An upsert, which may replace a set of points.

use truenear_core::{PointBatch, WriteMode, Written};
use truenear_engine::{Collection, Deadline};

use crate::filters::parse_write_filter;
use crate::{ApiError, Result, offload};

/// `replace` is the text of a filter. With one, the number of points that it deleted comes too.
pub async fn upsert(
    collection: &Collection,
    points: PointBatch,
    mode: WriteMode,
    replace: Option<&str>,
    deadline: Deadline,
) -> Result<(Written, Option<u64>)> {
    let Some(filter) = offload(replace.map_or(0, str::len), || parse_write_filter(collection, replace))?
    else {
        return Ok((collection.upsert(points, mode, deadline).await?, None));
    };
    // As in a delete, these are the filters that an unset variable or an empty list makes.
    if !filter.has_condition() || filter.constant() == Some(true) || filter.has_unbounded_test() {
        return Err(ApiError::rule(
            "replace",
            "needs a condition that a point could fail, and a bound in each test",
        ));
    }
    let (written, deleted) = collection.replace(points, mode, filter, deadline).await?;
    Ok((written, Some(deleted)))
}
