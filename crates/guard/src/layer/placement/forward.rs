//! Sends a request on to the node that must run it. It goes as it came, with its own key or token, so that node
//! admits it afresh and keeps it to the same rights.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use truenear_cluster::{Cluster, Destination, ForwardError};
use truenear_core::Code;
use truenear_engine::EngineError;

use super::peer::{FromPeer, NOT_RUN, REST, not_run};
use super::{Placed, hold_body};
use crate::layer::MessageBudget;
use crate::request_id::{CURRENT, REQUEST_ID};
use crate::{ApiError, Protocol, Result};

/// How long a write that no node has run is offered to whichever seems to lead.
const OFFER_LIMIT: Duration = Duration::from_secs(10);
const OFFER_PAUSE: Duration = Duration::from_millis(20);
/// This node has checked or answered these, and they would mean something else to the next.
const OWN_HEADERS: [HeaderName; 4] =
    [header::HOST, header::ORIGIN, header::EXPECT, HeaderName::from_static("sec-fetch-site")];

fn failure(code: Code, message: String) -> ApiError {
    EngineError::Cluster { code, message }.into()
}

impl Placed<'_> {
    /// A write is sent again only if it is certain that no node has run it.
    pub(super) async fn write(self, cluster: &Cluster, mut request: Request) -> Result<Response> {
        let (is_from_peer, started) = (request.extensions().get::<FromPeer>().is_some(), Instant::now());
        loop {
            let leader = match cluster.route_write().await {
                Ok(Destination::Here(_admitted)) => return Ok(self.run_here(request).await),
                _ if is_from_peer => return Ok(not_run()),
                Ok(Destination::Peer(leader)) => leader,
                Err(error) => return Err(error.into()),
            };
            match self.send(cluster, &leader, &mut request).await? {
                Ok(response) => return Ok(response),
                Err(ForwardError::Unanswered(cause)) => {
                    let message = format!(
                        "the leader {leader} did not answer ({cause}); the write may have been stored"
                    );
                    return Err(failure(Code::OutcomeUnknown, message));
                }
                Err(ForwardError::Unsent(cause)) if self.rule.streamed || started.elapsed() > OFFER_LIMIT => {
                    return Err(failure(
                        Code::NoLeader,
                        format!("the leader {leader} did not take the write: {cause}"),
                    ));
                }
                Err(ForwardError::Unsent(_)) => sleep(OFFER_PAUSE).await,
            }
        }
    }

    pub(super) async fn reach_job(self, cluster: &Cluster, mut request: Request) -> Result<Response> {
        let id =
            self.subject(&mut request).await?.filter(|_| request.extensions().get::<FromPeer>().is_none());
        let Some(node) = id.and_then(|id| cluster.node_of_job(&id)) else {
            return Ok(self.run_here(request).await);
        };
        self.send(cluster, &node, &mut request).await?.map_err(|error| {
            let (ForwardError::Unsent(cause) | ForwardError::Unanswered(cause)) = error;
            failure(
                Code::ReplicaBehind,
                format!("the job is on the node {node}, which does not answer: {cause}"),
            )
        })
    }

    /// Unless the route is streamed, `request` can be sent again afterwards.
    async fn send(
        &self,
        cluster: &Cluster,
        node: &str,
        request: &mut Request,
    ) -> Result<Result<Response, ForwardError>> {
        let body = match request.extensions().get::<MessageBudget>().cloned() {
            // No handler here will give back the memory of a stream's messages.
            Some(budget) => Body::new(std::mem::take(request.body_mut()).map_frame(move |frame| {
                budget.release(frame.data_ref().map_or(0, |data| data.len()));
                frame
            })),
            None if self.rule.streamed => std::mem::take(request.body_mut()),
            None => hold_body(request).await?.into(),
        };
        let mut sent = Request::new(tonic::body::Body::new(body));
        (*sent.method_mut(), *sent.uri_mut()) = (request.method().clone(), request.uri().clone());
        let headers = sent.headers_mut();
        headers.clone_from(request.headers());
        OWN_HEADERS.iter().chain([&REST, &REQUEST_ID]).for_each(|name| drop(headers.remove(name)));
        headers.extend(CURRENT.try_with(|id| (REQUEST_ID, id.clone())).ok());
        headers.extend((self.protocol == Protocol::Rest).then(|| (REST, HeaderValue::from(1))));
        Ok(cluster.forward(node, sent).await.and_then(|response| {
            match response.headers().contains_key(NOT_RUN) {
                true => Err(ForwardError::Unsent("it does not lead this cluster".into())),
                false => Ok(response.map(Body::new)),
            }
        }))
    }
}
