//! The one accept loop behind every port. Each connection may speak HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use futures_util::future::select_all;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::{debug, warn};
use truenear_proto::STREAM_WINDOW_BYTES;

use super::linger::Lingering;

const BACKLOG: u32 = 4096;
const STREAMS_PER_CONNECTION_MAX: u32 = 4096;
const FRAME_BYTES_MAX: u32 = 1 << 20;
/// For a request's headers, and so also for an idle HTTP/1.1 connection. It outlasts most client pools.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// The pause when accepting fails for want of descriptors or memory, which would otherwise spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

/// A bound socket and what it serves.
pub struct Port {
    pub address: SocketAddr,
    listener: TcpListener,
    router: Router,
}

impl Port {
    /// `flag` is the option that gave the address, for the error.
    pub fn bind(flag: &str, address: SocketAddr, router: Router) -> anyhow::Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener = listen().with_context(|| format!("cannot listen on {address} (--{flag})"))?;
        // Settles the routes now; otherwise each request would build its handler's layers again.
        Ok(Self { address: listener.local_addr()?, listener, router: router.with_state(()) })
    }
}

/// The open connections of all ports.
pub struct Connections {
    protocols: Builder<TokioExecutor>,
    graceful: GracefulShutdown,
}

impl Connections {
    pub fn new() -> Self {
        let mut protocols = Builder::new(TokioExecutor::new());
        protocols.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        protocols
            .http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
            // A client that cancels all of its calls at once is not an attacker.
            .max_pending_accept_reset_streams(STREAMS_PER_CONNECTION_MAX as usize);
        Self { protocols, graceful: GracefulShutdown::new() }
    }

    /// Accepts until it is dropped, which closes the ports and leaves the connections open.
    pub async fn accept<const N: usize>(&self, mut ports: [Port; N]) -> Infallible {
        loop {
            let (accepted, at, _) =
                select_all(ports.iter().map(|port| Box::pin(port.listener.accept()))).await;
            match accepted {
                Ok((stream, peer)) => self.serve(stream, peer, ports[at].router.clone()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
            // So that a flood on one port cannot starve another.
            ports.rotate_left(1);
        }
    }

    fn serve(&self, stream: TcpStream, peer: SocketAddr, router: Router) {
        if let Err(error) = stream.set_nodelay(true) {
            debug!(%peer, %error, "cannot set TCP_NODELAY");
        }
        let io = TokioIo::new(Lingering::new(stream));
        let connection = self.protocols.serve_connection(io, TowerToHyperService::new(router)).into_owned();
        let connection = self.graceful.watch(connection);
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                debug!(%peer, %error, "a connection failed");
            }
        });
    }

    /// Lets each connection finish the requests that it has begun, and waits for all to close.
    pub async fn drain(self) {
        self.graceful.shutdown().await;
    }
}
