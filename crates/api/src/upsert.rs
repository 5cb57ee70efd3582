//! An upsert, which may replace a set of points.

use truenear_core::{PointBatch, WriteMode, Written};
use truenear_engine::{Collection, Deadline, Write, WriteOrder};

use crate::filters::parse_write_filter;
use crate::{ApiError, Result, offload};

/// Queues the write, and gives what waits for its commit. `replace` is the text of a filter. With one, the number of
/// points that it deleted comes too.
pub async fn queue_upsert(
    collection: &Collection,
    points: PointBatch,
    mode: WriteMode,
    replace: Option<&str>,
    order: Option<&mut WriteOrder>,
    deadline: Deadline,
) -> Result<impl Future<Output = Result<(Written, Option<u64>)>> + use<>> {
    let writes = match offload(replace.map_or(0, str::len), || parse_write_filter(collection, replace))? {
        None => vec![Write::Upsert(points, mode)],
        // As in a delete, these are the filters that an unset variable or an empty list makes.
        Some(filter)
            if !filter.has_condition() || filter.constant() == Some(true) || filter.has_unbounded_test() =>
        {
            return Err(ApiError::rule(
                "replace",
                "needs a condition that a point could fail, and a bound in each test",
            ));
        }
        Some(filter) => Write::replace(points, mode, filter),
    };
    let queued = collection.queue_writes(writes, order, deadline).await?;
    Ok(async {
        let mut done = queued.await?;
        Ok((done.pop().expect("the upsert comes last"), done.pop().map(|deleted| deleted.count)))
    })
}
