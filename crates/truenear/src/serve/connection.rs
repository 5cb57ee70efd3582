//! The life of one connection, which may speak HTTP/1.1 or HTTP/2.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use truenear_api::grpc::LocalConnection;
use truenear_guard::{Peer, Timeout};
use truenear_proto::{FRAME_BYTES_MAX, STREAM_WINDOW_BYTES};

use super::busy_poll::BusyPoll;
use super::executor::StreamExecutor;
use super::lingering_close::LingeringClose;

const STREAMS_PER_CONNECTION_MAX: u32 = 4096;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A connection past the limit has this long to send a request, and as long again to take the reply.
const SURPLUS_TIME: Duration = Duration::from_secs(2);

pub enum Socket {
    Tcp(TcpStream, SocketAddr),
    Unix(UnixStream),
}

impl Socket {
    pub fn peer_address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(_, address) = self { Some(*address) } else { None }
    }
}

/// How every connection is served.
pub struct Protocols {
    /// SIGHUP replaces it.
    pub tls: RwLock<Option<TlsAcceptor>>,
    client_timeout: Duration,
}

impl Protocols {
    pub fn new(tls: Option<TlsAcceptor>, client_timeout: Duration) -> Self {
        Self { tls: tls.into(), client_timeout }
    }

    fn http(executor: StreamExecutor) -> Builder<StreamExecutor> {
        let mut http = Builder::new(executor);
        // Headers that never end leave the connection idle, and the idle timeout covers both protocols.
        http.http1().header_read_timeout(None);
        http.http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
            // A client that cancels all of its calls at once is not an attacker.
            .max_pending_accept_reset_streams(STREAMS_PER_CONNECTION_MAX as usize);
        http
    }

    /// A change of `drain` lets the requests that have begun finish, and then closes the connection.
    pub async fn serve(
        &self,
        stream: Socket,
        router: Router,
        peer: Arc<Peer>,
        drain: &mut watch::Receiver<()>,
    ) -> anyhow::Result<()> {
        let stream = match stream {
            Socket::Tcp(stream, _) => stream,
            Socket::Unix(stream) => {
                let (stream, local) = (LingeringClose::new(stream, peer.clone()), LocalConnection::default());
                return self.serve_http(stream, router, peer, Some(local), drain).await;
            }
        };
        stream.set_nodelay(true)?;
        let stream = LingeringClose::new(BusyPoll::new(stream, peer.clone()), peer.clone());
        let tls = self.tls.read().clone();
        let Some(tls) = tls else { return self.serve_http(stream, router, peer, None, drain).await };
        let limit = if peer.surplus { SURPLUS_TIME } else { HANDSHAKE_LIMIT.min(self.client_timeout) };
        let stream = tokio::select! {
            handshake = timeout(limit, tls.accept(stream)) => handshake.context("the TLS handshake stalled")??,
            _ = drain.changed() => return Ok(()),
        };
        self.serve_http(stream, router, peer, None, drain).await
    }

    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        router: Router,
        peer: Arc<Peer>,
        local: Option<LocalConnection>,
        drain: &mut watch::Receiver<()>,
    ) -> anyhow::Result<()> {
        let (router, request_peer) = (TowerToHyperService::new(router), peer.clone());
        let executor = StreamExecutor::default();
        let (http, mut inline) = (Self::http(executor.clone()), executor.inline_streams());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            executor.classify(request.uri().path());
            request.extensions_mut().insert(request_peer.clone());
            if let Some(local) = &local {
                request.extensions_mut().insert(local.clone());
            }
            router.call(request)
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        let mut timed_out = pin!(peer.timed_out());
        let grace = tokio::select! {
            biased;
            ended = inline.run(connection.as_mut()) => return ended.map_err(anyhow::Error::from_boxed),
            _ = drain.changed() => Duration::MAX,
            () = sleep(SURPLUS_TIME), if peer.surplus => SURPLUS_TIME,
            timed_out = &mut timed_out => match timed_out {
                Timeout::Idle => self.client_timeout,
                Timeout::NotReading => bail!("the client is not reading its replies"),
            },
        };
        connection.as_mut().graceful_shutdown();
        // A request that slipped in as the connection was closing gets all the time that it needs.
        let grace_over = async {
            sleep(grace).await;
            while !peer.surplus && peer.is_working() {
                sleep(grace).await;
            }
        };
        tokio::select! {
            ended = inline.run(connection) => ended.map_err(anyhow::Error::from_boxed),
            () = grace_over => bail!("the client did not close"),
        }
    }
}
