//! What the gRPC port serves to the cluster's other nodes.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderName;
use axum::http::uri::{Authority, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use tonic_prost::ProstCodec;
use tower::{ServiceExt, service_fn};
use truenear_cluster::{Answered, Cluster, LOG_METHOD, PEER_KEY, Questions, SHARDS_METHOD};

use crate::{Access, ApiError, Refusal, Routes, grpc};

/// Marks a forwarded request as REST, although it comes to the gRPC port.
pub(super) const REST: HeaderName = HeaderName::from_static("truenear-rest");
/// Marks the reply to a forwarded request that this node has not run, so that it may be sent elsewhere.
pub(super) const NOT_RUN: HeaderName = HeaderName::from_static("truenear-not-run");

/// Marks a request that came with the cluster's key. It is never forwarded again.
#[derive(Clone, Copy)]
pub(crate) struct FromPeer;

pub(super) fn not_run() -> Response {
    [(NOT_RUN, "1")].into_response()
}

/// The calls by which followers get slots, and nodes search one another's shards. They take the cluster's key and no
/// other, and are answered under overload.
pub fn peer_routes(cluster: Cluster) -> Routes {
    Routes::new(grpc::refusal)
        .post(LOG_METHOD, Access::Open, answer)
        .post(SHARDS_METHOD, Access::Open, answer_about_shards)
        .with_state(cluster)
}

async fn answer(State(cluster): State<Cluster>, request: Request) -> Response {
    if request.extensions().get::<FromPeer>().is_none() {
        return grpc::refusal(Refusal::WrongKey.into());
    }
    let answer = service_fn(move |request: tonic::Request<truenear_cluster::Request>| {
        let cluster = cluster.clone();
        async move { Ok(cluster.answer(request.into_inner()).await.map_err(ApiError::from)?.into()) }
    });
    let mut server = tonic::server::Grpc::new(ProstCodec::<truenear_cluster::Reply, _>::default());
    server.unary(answer, request).await.map(Body::new)
}

async fn answer_about_shards(State(cluster): State<Cluster>, request: Request) -> Response {
    if request.extensions().get::<FromPeer>().is_none() {
        return grpc::refusal(Refusal::WrongKey.into());
    }
    let answer = service_fn(move |request: tonic::Request<Questions>| {
        let mut answers = cluster.answer_about_shards(request.into_inner());
        // The headers wait for the first answer, so that they share its packet.
        async move { Ok(stream::iter(answers.next().await).chain(answers).map(Ok).into()) }
    });
    let mut server =
        tonic::server::Grpc::new(ProstCodec::<Answered, _>::default()).max_decoding_message_size(usize::MAX);
    server.server_streaming(answer, request).await.map(Body::new)
}

/// The router of a node's gRPC port, from the two finished routers. A forwarded request passes the guard as any other.
pub fn serve_peers(cluster: Cluster, http: Router, calls: Router) -> Router {
    let (http, calls): (Router, Router) = (http.with_state(()), calls.with_state(()));
    Router::new().fallback_service(service_fn(move |mut request: Request| {
        let is_peer = request.headers_mut().remove(PEER_KEY).map(|key| cluster.is_peer_key(&key));
        let router = if is_peer.is_some() && request.headers().contains_key(REST) {
            http.clone()
        } else {
            calls.clone()
        };
        async move {
            match is_peer {
                Some(false) => return Ok::<_, Infallible>(not_run()),
                Some(true) => trust(&mut request),
                None => {}
            }
            router.oneshot(request).await
        }
    }))
}

/// The first node has checked the name under which its client came. The name under which it reached this one may
/// be any, so it is not checked again.
fn trust(request: &mut Request) {
    request.extensions_mut().insert(FromPeer);
    let mut uri = request.uri().clone().into_parts();
    uri.authority = uri.authority.map(|_| Authority::from_static("localhost"));
    *request.uri_mut() = Uri::from_parts(uri).expect("only its host has changed");
}
