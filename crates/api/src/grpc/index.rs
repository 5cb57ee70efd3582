//! The messages about indexes.

use truenear_core::{IVF, IndexInfo, Recall};
use truenear_proto::v1 as pb;

use crate::ErrorReport;

pub fn write_index(
    IndexInfo { field, lists, recall, pending_rows, device_bytes, error }: IndexInfo,
) -> pb::Index {
    let recall = recall.into_iter().map(|Recall { probes, recall }| pb::Recall { probes, recall }).collect();
    let error = error.map(|(code, message)| ErrorReport::new(code, &message).into());
    pb::Index { field, kind: IVF.to_owned(), lists, recall, pending_rows, device_bytes, error }
}
