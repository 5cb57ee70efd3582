//! Connections to the other nodes' gRPC ports.

use std::collections::HashMap;
use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout};
use tonic::Streaming;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::codegen::http::{self, HeaderMap, HeaderName, HeaderValue};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic_prost::ProstCodec;
use tower::{BoxError, ServiceExt};
use truenear_cluster_log::{LogError, Reply, Request, Result};
use truenear_proto::{FRAME_BYTES_MAX, STREAM_WINDOW_BYTES};

use crate::error::{causes, last_cause};

/// The header in which a node shows the key that the bucket holds.
pub const PEER_KEY: HeaderName = HeaderName::from_static("truenear-peer-key");
/// The gRPC method that takes a [`Request`] and gives a [`Reply`].
pub const LOG_METHOD: &str = "/truenear.peer.v1.Peer/Log";
/// The one that takes the engine's questions about shards, and streams their answers.
pub const SHARDS_METHOD: &str = "/truenear.peer.v1.Peer/Shards";

/// A leader answers within half a second.
const ASK_LIMIT: Duration = Duration::from_millis(1200);
/// A forwarded request fails once its connection has answered no ping for this long, as when the peer is frozen.
const SILENCE_MAX: Duration = Duration::from_secs(4);
const PING_EVERY: Duration = Duration::from_secs(1);
/// A connection is forgotten once it has not been used for this long.
const UNUSED_MAX: Duration = Duration::from_mins(10);
/// An unreachable peer is logged at most this often.
const WARN_EVERY: Duration = Duration::from_mins(1);

/// Each has a connection of its own, so that a read's question never queues behind a large write.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Traffic {
    Reads,
    Slots,
    Forwards,
    Shards,
}

pub enum ForwardError {
    /// No connection could be made, so the peer has not seen the request.
    Unsent(String),
    /// The peer may have acted on it.
    Unanswered(String),
}

#[derive(Default)]
pub(crate) struct Peers {
    /// With TLS, the PEM certificates to trust besides the system's.
    trusted: Option<Vec<u8>>,
    key: OnceLock<HeaderValue>,
    channels: Mutex<HashMap<(String, Traffic), (Channel, Instant)>>,
    warned_at: Mutex<Option<Instant>>,
}

impl Peers {
    pub fn new(trusted: Option<Vec<u8>>) -> Self {
        Self { trusted, ..Self::default() }
    }

    pub fn set_key(&self, key: &str) {
        let mut key = HeaderValue::from_str(key).expect("a cluster's key is hexadecimal");
        key.set_sensitive(true);
        self.key.get_or_init(|| key);
    }

    pub fn has_key(&self) -> bool {
        self.key.get().is_some()
    }

    pub fn is_key(&self, given: &HeaderValue) -> bool {
        self.key.get().is_some_and(|key| key.as_bytes().ct_eq(given.as_bytes()).into())
    }

    /// It connects when it is first used, and again whenever it has closed. Its tasks run on the caller's runtime.
    fn channel(&self, address: &str, traffic: Traffic) -> Result<Channel, tonic::transport::Error> {
        let (mut channels, name) = (self.channels.lock(), (address.to_owned(), traffic));
        if let Some((channel, used_at)) = channels.get_mut(&name) {
            *used_at = Instant::now();
            return Ok(channel.clone());
        }
        let scheme = if self.trusted.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(ASK_LIMIT)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(SILENCE_MAX)
            .max_frame_size(FRAME_BYTES_MAX)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(4 * STREAM_WINDOW_BYTES);
        if let Some(pem) = &self.trusted {
            // A certificate names an IPv6 address without its brackets.
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let tls = ClientTlsConfig::new().domain_name(host).timeout(SILENCE_MAX);
            let tls = tls.ca_certificate(Certificate::from_pem(pem));
            // A small image may have no certificates of its own.
            let with_system = endpoint.clone().tls_config(tls.clone().with_native_roots());
            endpoint = with_system.or_else(|_| endpoint.tls_config(tls))?;
        }
        channels.retain(|_, (_, used_at)| used_at.elapsed() < UNUSED_MAX);
        Ok(channels.entry(name).or_insert((endpoint.connect_lazy(), Instant::now())).0.clone())
    }

    /// A client that is ready for a call, and the message with the cluster's key.
    async fn prepare<T>(
        &self,
        address: &str,
        traffic: Traffic,
        message: T,
    ) -> Result<(Grpc<Channel>, tonic::Request<T>), BoxError> {
        let headers = HeaderMap::from_iter(self.key.get().map(|key| (PEER_KEY, key.clone())));
        let mut client = Grpc::new(self.channel(address, traffic)?).max_decoding_message_size(usize::MAX);
        client.ready().await?;
        Ok((
            client,
            tonic::Request::from_parts(MetadataMap::from_headers(headers), Default::default(), message),
        ))
    }

    pub async fn ask_about_shards<T: Message + 'static, R: Message + Default + 'static>(
        &self,
        address: &str,
        questions: T,
    ) -> Result<Streaming<R>, BoxError> {
        let (mut client, request) = self.prepare(address, Traffic::Shards, questions).await?;
        let method = PathAndQuery::from_static(SHARDS_METHOD);
        Ok(client.server_streaming(request, method, ProstCodec::default()).await?.into_inner())
    }

    pub async fn ask(&self, address: &str, request: Request) -> Result<Reply> {
        let traffic = if request.follower.is_some() { Traffic::Slots } else { Traffic::Reads };
        let call = async {
            let (mut client, request) = self.prepare(address, traffic, request).await?;
            let reply = client.unary(request, PathAndQuery::from_static(LOG_METHOD), ProstCodec::default());
            Ok::<_, BoxError>(reply.await?.into_inner())
        };
        let problem = match timeout(ASK_LIMIT, call).await {
            Ok(Ok(reply)) => return Ok(reply),
            // It answered that it does not lead, as is usual during a handover.
            Ok(Err(error)) if error.downcast_ref().and_then(truenear_proto::error_code).is_some() => {
                return Err(LogError::NoLeader);
            }
            Ok(Err(error)) => last_cause(&*error),
            Err(_) => "it did not answer in time".into(),
        };
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|time| time.elapsed() > WARN_EVERY) {
            tracing::warn!(address, problem, "the last known leader does not answer");
            *warned_at = Some(Instant::now());
        }
        Err(LogError::NoLeader)
    }

    /// Sends a client's request on, once.
    pub async fn forward(
        &self,
        address: &str,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, ForwardError> {
        if let Some(key) = self.key.get() {
            request.headers_mut().insert(PEER_KEY, key.clone());
        }
        let channel = self
            .channel(address, Traffic::Forwards)
            .map_err(|error| ForwardError::Unsent(last_cause(&error)))?;
        channel.oneshot(request).await.map_err(|error| {
            match causes(&error).any(<dyn Error>::is::<tonic::ConnectError>) {
                true => ForwardError::Unsent(last_cause(&error)),
                false => ForwardError::Unanswered(last_cause(&error)),
            }
        })
    }
}
