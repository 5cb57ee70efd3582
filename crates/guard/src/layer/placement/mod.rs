//! Where in a cluster a request runs, and what it waits for first. No handler knows that there is a cluster.

mod forward;
mod peer;
mod read_options;

use axum::extract::Request;
use axum::response::Response;
use axum::routing::Route;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use prost::Message;
use tower::ServiceExt;
use truenear_cluster::Cluster;
use truenear_engine::Engine;

pub(super) use self::peer::FromPeer;
pub use self::peer::{peer_routes, serve_peers};
use self::read_options::{Consistency, ReadOptions};
use crate::rest::read_body;
use crate::{ApiError, Placement, Protocol, Result, Rule};

/// One request, between the guard and its handler.
pub(crate) struct Placed<'a> {
    pub cluster: Option<&'a Cluster>,
    pub engine: &'a Engine,
    pub protocol: Protocol,
    pub rule: &'a Rule,
    pub route: Route,
}

/// Whether a lone server must look at the request, since it may hold options for replicas.
pub(crate) fn may_have_options(rule: &Rule, request: &Request) -> bool {
    rule.takes_read_options()
        || (rule.placement == Placement::Replica && ReadOptions::are_in(request.headers()))
}

impl Placed<'_> {
    pub async fn serve(self, request: Request) -> Result<Response> {
        match (self.rule.placement, self.cluster) {
            (Placement::Replica, _) => self.read(request).await,
            (Placement::Leader, Some(cluster)) => self.write(cluster, request).await,
            (Placement::Job, Some(cluster)) => self.reach_job(cluster, request).await,
            _ => Ok(self.run_here(request).await),
        }
    }

    async fn run_here(self, request: Request) -> Response {
        let Ok(response) = self.route.oneshot(request).await;
        response
    }

    async fn read(self, mut request: Request) -> Result<Response> {
        let ReadOptions { consistency, min_sequence } = ReadOptions::take(self.rule, &mut request).await?;
        let name = if min_sequence.is_some() { self.subject(&mut request).await? } else { None };
        let sequence =
            || self.engine.for_requests().collection(name.as_ref()?).and_then(|found| found.sequence()).ok();
        match self.cluster {
            Some(cluster)
                if consistency == Some(Consistency::Local)
                    && (min_sequence.is_none() || sequence() >= min_sequence) =>
            {
                cluster.check_whole()?
            }
            Some(cluster) => cluster.catch_up().await?,
            None => {}
        }
        // A node that was behind has caught up by now, so waiting would not help.
        if let Some((wanted, held)) = min_sequence.zip(sequence()).filter(|(wanted, held)| held < wanted) {
            let problem =
                format!("no write has had the sequence {wanted}; the collection's latest is {held}");
            return Err(ApiError::malformed("`min_sequence`", problem));
        }
        Ok(self.run_here(request).await)
    }

    /// The collection or the job that the request names: in its path, or in the first field of its gRPC message.
    async fn subject(&self, request: &mut Request) -> Result<Option<String>> {
        #[derive(prost::Message)]
        struct FirstField {
            #[prost(string, tag = 1)]
            text: String,
        }

        if self.protocol == Protocol::Rest {
            let mut segments = self.rule.path.split('/').zip(request.uri().path().split('/'));
            let named = segments.find(|(pattern, _)| pattern.starts_with('{'));
            return Ok(named
                .and_then(|(_, segment)| percent_decode_str(segment).decode_utf8().ok())
                .map(Into::into));
        }
        if self.rule.streamed {
            return Ok(None);
        }
        let body = hold_body(request).await?;
        let message = body.split_first_chunk::<5>().filter(|(prefix, _)| prefix[0] == 0);
        Ok(message.and_then(|(_, message)| FirstField::decode(message).ok()).map(|first| first.text))
    }
}

/// Reads the whole body, and leaves the request with the same bytes.
async fn hold_body(request: &mut Request) -> Result<Bytes> {
    let body = read_body(std::mem::take(request.body_mut())).await?;
    *request.body_mut() = body.clone().into();
    Ok(body)
}
