//! The standard health service, which follows readiness.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use truenear_core::{Code, Quoted};
use truenear_guard::detailed_status;

use super::generated::truenear_server::SERVICE_NAME;
use crate::Api;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

impl Api {
    fn serving_status(&self, service: &str) -> ServingStatus {
        match service {
            "" | SERVICE_NAME if self.engine().ready().is_ok() && !self.is_draining() => {
                ServingStatus::Serving
            }
            "" | SERVICE_NAME => ServingStatus::NotServing,
            _ => ServingStatus::ServiceUnknown,
        }
    }

    /// Waits for a status other than `last`. `None` ends the watch, so that it does not hold up a drain.
    async fn next_status(&self, service: &str, last: Option<ServingStatus>) -> Option<ServingStatus> {
        loop {
            let draining = self.is_draining();
            match self.serving_status(service) {
                status if Some(status) != last => return Some(status),
                _ if draining => return None,
                _ => tokio::time::sleep(WATCH_INTERVAL).await,
            }
        }
    }
}

#[tonic::async_trait]
impl Health for Api {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        let HealthCheckRequest { service } = request.into_inner();
        match self.serving_status(&service) {
            ServingStatus::ServiceUnknown => {
                let message = format!("there is no service {}", Quoted(&service));
                Err(detailed_status(tonic::Code::NotFound, Code::RouteNotFound, message))
            }
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let HealthCheckRequest { service } = request.into_inner();
        let changes = stream::unfold((self.clone(), service, None), |(api, service, last)| async move {
            let status = api.next_status(&service, last).await?;
            Some((Ok(HealthCheckResponse { status: status.into() }), (api, service, Some(status))))
        });
        Ok(Response::new(changes.boxed()))
    }
}
