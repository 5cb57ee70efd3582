//! The job that compares a collection with itself: it finds every pair of points within a threshold, the groups that
//! those pairs join, or each point's nearest neighbours.
//!
//! Each point's stored vector is an exact query, so no vector leaves the device. Few points have many duplicates, so
//! all ask for few hits at first, and only those that get as many as they asked for are searched again.

mod compared;
mod groups;
mod pairs;

use std::sync::Arc;

use truenear_core::limits::RANK_MAX;
use truenear_core::{Filter, RequestError};

use self::compared::Compared;
use crate::jobs::{JobInfo, JobKind, JobOutput, Pairs};
use crate::{Collection, Deadline, Result};

/// The hits that a point asks for, in its first search and in those that follow.
const DEPTHS: [u32; 3] = [32, 512, 8192];

#[derive(Debug, Clone, Default)]
pub struct DuplicatesRequest {
    pub field: String,
    /// Both points of a pair pass it.
    pub filter: Option<Arc<Filter>>,
    /// The lowest score of a pair, or the greatest distance; inclusive.
    pub threshold: Option<f32>,
    /// Asks for each point's nearest neighbours, so that a pair may come in both orders.
    pub k: Option<u64>,
    /// Asks for the groups that the pairs join.
    pub groups: bool,
}

impl DuplicatesRequest {
    fn check(&self) -> Result<(), RequestError> {
        match (self.threshold, self.k) {
            (Some(threshold), _) if !threshold.is_finite() => {
                Err(RequestError::rule("threshold", "must be a finite float32"))
            }
            (None, None) => Err(RequestError::rule("threshold", "or `k` is needed")),
            (_, Some(_)) if self.groups => {
                Err(RequestError::rule("groups", "needs a `threshold`, and no `k`"))
            }
            (_, Some(k)) => RequestError::check_range("k", "`k`", k, RANK_MAX as usize),
            (Some(_), None) => Ok(()),
        }
    }
}

impl Collection {
    /// Starts on the collection as it is now. `deadline` is for starting.
    pub async fn find_duplicates(&self, request: DuplicatesRequest, deadline: Deadline) -> Result<JobInfo> {
        self.0.check_unsharded("a duplicates job")?;
        request.check()?;
        let DuplicatesRequest { field, filter, threshold, k, groups } = request;
        let (view, predicate) = self.pin(filter, deadline).await?;
        let field = view.schema.field(self.name(), &field)?;
        field.check_single()?;
        let (field, shared) = (field.index, self.0.shared.clone());
        self.start_job(JobKind::Duplicates, move |job| {
            let (compared, ids) =
                Compared::choose(view, field, predicate, threshold, (job, &shared.clients))?;
            let pairs = Arc::new(Pairs::new(ids, !groups));
            job.publish(&pairs);
            let groups = match k {
                Some(k) => compared.find_neighbours(k as u32, &pairs).map(|()| None)?,
                None if groups => Some(compared.find_groups(&pairs)?),
                None => compared.find_pairs(&pairs).map(|()| None)?,
            };
            Ok(JobOutput::Duplicates { pairs, groups })
        })
    }
}
