//! The one accept loop behind every port.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use futures_util::future::select_all;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tracing::{debug, warn};
use truenear_guard::{Guard, Peer};

use super::connection::{Protocols, Socket};
use super::descriptors::Descriptors;
use super::unix_socket::UnixSocket;

const BACKLOG: u32 = 4096;
/// The pause when accepting fails for lack of descriptors or memory, without which the loop would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

/// A bound socket and what it serves.
pub struct Port {
    listener: Listener,
    router: Router,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixSocket),
}

impl Port {
    /// `flag` is the option that gave the address, for the error. Also returns the address that it got.
    pub fn bind(flag: &str, address: SocketAddr, router: Router) -> anyhow::Result<(Self, SocketAddr)> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener = listen().with_context(|| format!("cannot listen on {address} (--{flag})"))?;
        let address = listener.local_addr()?;
        Ok((Self::new(Listener::Tcp(listener), router), address))
    }

    pub fn unix(path: &Path, router: Router) -> anyhow::Result<Self> {
        let failure = || format!("cannot listen on {} (--unix-socket)", path.display());
        Ok(Self::new(Listener::Unix(UnixSocket::bind(path).with_context(failure)?), router))
    }

    fn new(listener: Listener, router: Router) -> Self {
        // This builds each handler's layers once; otherwise each request would build them again.
        Self { listener, router: router.with_state(()) }
    }

    async fn accept(&self) -> io::Result<Socket> {
        match &self.listener {
            Listener::Tcp(listener) => {
                listener.accept().await.map(|(stream, from)| Socket::Tcp(stream, from))
            }
            Listener::Unix(listener) => listener.accept().await.map(Socket::Unix),
        }
    }
}

/// The open connections of all ports.
pub struct Connections {
    pub protocols: Arc<Protocols>,
    pub guard: Guard,
    /// One for each connection within the limit.
    slots: Arc<Semaphore>,
    /// One for each connection, surplus ones included. With none left, clients wait in the kernel's backlog.
    sockets: Arc<Semaphore>,
    drain: watch::Sender<()>,
}

impl Connections {
    pub fn new(protocols: Protocols, guard: Guard, descriptors: Descriptors) -> Self {
        let [slots, sockets] = [0, descriptors.surplus_connections]
            .map(|more| Arc::new(Semaphore::new(descriptors.connections + more)));
        Self { protocols: Arc::new(protocols), guard, slots, sockets, drain: watch::Sender::new(()) }
    }

    /// Accepts until it is dropped, which closes the ports and leaves the connections open.
    pub async fn accept(&self, mut ports: Vec<Port>) -> Infallible {
        loop {
            let socket = self.sockets.clone().acquire_owned().await.expect("it is never closed");
            let (accepted, at, _) = select_all(ports.iter().map(|port| Box::pin(port.accept()))).await;
            match accepted {
                Ok(stream) => self.serve(stream, ports[at].router.clone(), socket),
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

    fn serve(&self, stream: Socket, router: Router, socket: OwnedSemaphorePermit) {
        let address = stream.peer_address();
        let slot = self.slots.clone().try_acquire_owned().ok();
        let peer = Peer::new(&self.guard, slot.is_none());
        let (protocols, mut drain) = (self.protocols.clone(), self.drain.subscribe());
        tokio::spawn(async move {
            if let Err(error) = protocols.serve(stream, router, peer, &mut drain).await {
                debug!(peer = address.map(tracing::field::display), %error, "a connection failed");
            }
            drop((slot, socket));
        });
    }

    /// Lets each connection finish the requests that it has begun, and waits for all to close.
    pub async fn drain(self) {
        self.drain.send_replace(());
        self.drain.closed().await;
    }
}
