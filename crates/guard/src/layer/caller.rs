//! From a request's headers to the caller for whom the engine acts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::HeaderMap;
use truenear_engine::access::{Caller, Permissions};

use super::Guard;
use crate::auth::Identity;
use crate::{Access, Refusal, Result};

impl Guard {
    /// `None` if the route asks for no key.
    pub(super) fn identify(&self, request: &Request, access: Access) -> Result<Option<Identity>, Refusal> {
        let config = self.config();
        let keys = config.keys.read();
        match access {
            Access::Open => Ok(None),
            _ if keys.is_empty() => {
                config.hosts.check(request, &config.origins).map(|()| Some(Identity::anonymous()))
            }
            Access::Monitor if config.open_metrics => Ok(None),
            _ => keys.identify(request.headers()).map(Some),
        }
    }

    /// Counts a request against its sender's rate. A refusal comes with the time until it would fit.
    pub(super) fn count_request(&self, identity: &Identity) -> Result<(), (Refusal, Duration)> {
        let Some(rate) = identity.requests_per_second.or(self.config().requests_per_second) else {
            return Ok(());
        };
        let taken = self.0.rates.take((identity.is_token, identity.name.clone()), rate, Instant::now());
        taken.map_err(|wait| (Refusal::Rate(rate), wait))
    }
}

/// Refuses from the headers alone what the engine would surely refuse, so that the body is never read.
pub(super) fn check_route(permissions: &Permissions, access: Access) -> Result<(), Refusal> {
    Ok(match access {
        Access::Open | Access::Read => Ok(()),
        Access::Monitor => permissions.check_server_read(),
        Access::Write => permissions.check_some_write(),
    }?)
}

/// The key or token of a stream of requests. The stream may outlast it, so each message is admitted on its own.
#[derive(Clone)]
pub struct StreamCredentials {
    pub(super) guard: Guard,
    pub(super) headers: HeaderMap,
}

impl StreamCredentials {
    /// The caller of the next message. Past its rate the message waits, since a refusal would end the stream.
    pub async fn admit(&self) -> Result<Arc<Caller>> {
        let identity = match &*self.guard.config().keys.read() {
            keys if keys.is_empty() => Ok(Identity::anonymous()),
            keys => keys.identify(&self.headers),
        }?;
        while let Err((_, wait)) = self.guard.count_request(&identity) {
            tokio::time::sleep(wait).await;
        }
        if let Some(condition) = identity.value_exists {
            condition.check(&self.guard.config().engine).await?;
        }
        Ok(Caller::new(identity.name, identity.permissions))
    }
}
