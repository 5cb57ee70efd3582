//! Who may cancel a job.

use axum::http::Extensions;
use truenear_engine::jobs::JobInfo;
use truenear_guard::{ReadOnlyKey, Refusal};

use crate::{Api, Result};

impl Api {
    /// A read-only key may cancel the kinds of job that it may start.
    pub(crate) fn cancel_job_for(&self, request: &Extensions, id: &str) -> Result<JobInfo> {
        if request.get::<ReadOnlyKey>().is_some() && self.engine().job_kind(id)?.writes() {
            return Err(Refusal::ReadOnly.into());
        }
        Ok(self.engine().cancel_job(id)?)
    }
}
