//! Ids for the rows of a matrix.

use truenear_core::limits::IDS_MAX;
use truenear_core::{PointId, RequestError};

use crate::Result;

/// Checks the count first, since an id takes more memory than a narrow row does.
pub(crate) fn numbered_ids(first_id: u64, rows: usize) -> Result<Vec<PointId>> {
    RequestError::check_limit("the number of points in the write", rows, IDS_MAX)?;
    Ok(PointId::range(first_id, rows)?)
}
