//! A device cannot pause within one query, so a filter that would hold it for long is evaluated on the host, in turns.

use truenear_core::{Predicate, offload, work};
use truenear_payload::Passing;

use super::run::Run;
use crate::Result;
use crate::collection::FILTER_COST;

impl Run {
    /// Replaces each such filter with its bitmap.
    pub(super) async fn precompute_costly(&self, filters: Vec<Predicate>) -> Result<Vec<Predicate>> {
        let (devices, points) = (&self.state.shared.devices, self.view.count);
        let is_costly = |filter| devices.iter().any(|device| device.is_too_costly(filter, points));
        let costly: Vec<bool> =
            offload(filters.len() * FILTER_COST, || filters.iter().map(is_costly).collect());
        if !costly.contains(&true) {
            return Ok(filters);
        }
        self.on_host(move |view, _| {
            let precompute = |(filter, is_costly): (Predicate, bool)| -> Result<_> {
                if !is_costly {
                    return Ok(filter);
                }
                work::reserve(view.live.capacity() * size_of::<u32>())?;
                Ok(Passing::of(&filter, &view.live)?.to_predicate())
            };
            filters.into_iter().zip(costly).map(precompute).collect()
        })
        .await
    }
}
