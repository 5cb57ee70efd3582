//! The one accept loop behind every port.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use futures_util::future::select_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tracing::{debug, warn};
use truenear_api::{Guard, Peer};

use super::connection::Protocols;

const BACKLOG: u32 = 4096;
/// Connections past the limit that are kept just long enough to answer a probe or to say 429.
const SURPLUS_MAX: usize = 256;
/// Descriptors that connections must leave for the data files and the drivers.
const FILES_RESERVED: u64 = 384;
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

/// Raises the limit on open files as far as it goes, and gives the connections that then fit.
pub fn connections_that_fit(wanted: usize) -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the limit stays as it was.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = files.saturating_sub(FILES_RESERVED + SURPLUS_MAX as u64).max(files / 8);
    wanted.min(room.try_into().unwrap_or(usize::MAX))
}

/// The open connections of all ports.
pub struct Connections {
    protocols: Arc<Protocols>,
    guard: Guard,
    places: Arc<Semaphore>,
    /// Also counts the surplus. With none left, clients wait in the kernel's backlog.
    sockets: Arc<Semaphore>,
    drain: watch::Sender<()>,
}

impl Connections {
    pub fn new(protocols: Protocols, guard: Guard, connections_max: usize) -> Self {
        let [places, sockets] = [0, SURPLUS_MAX].map(|more| Arc::new(Semaphore::new(connections_max + more)));
        Self { protocols: Arc::new(protocols), guard, places, sockets, drain: watch::Sender::new(()) }
    }

    /// Accepts until it is dropped, which closes the ports and leaves the connections open.
    pub async fn accept<const N: usize>(&self, mut ports: [Port; N]) -> Infallible {
        loop {
            let socket = self.sockets.clone().acquire_owned().await.expect("it is never closed");
            let (accepted, at, _) =
                select_all(ports.iter().map(|port| Box::pin(port.listener.accept()))).await;
            match accepted {
                Ok((stream, peer)) => self.serve(stream, peer, ports[at].router.clone(), socket),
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

    fn serve(&self, stream: TcpStream, address: SocketAddr, router: Router, socket: OwnedSemaphorePermit) {
        let place = self.places.clone().try_acquire_owned().ok();
        let peer = Peer::new(&self.guard, place.is_none());
        let (protocols, mut drain) = (self.protocols.clone(), self.drain.subscribe());
        tokio::spawn(async move {
            if let Err(error) = protocols.serve(stream, router, peer, &mut drain).await {
                debug!(peer = %address, %error, "a connection failed");
            }
            drop((place, socket));
        });
    }

    /// Lets each connection finish the requests that it has begun, and waits for all to close.
    pub async fn drain(self) {
        self.drain.send_replace(());
        self.drain.closed().await;
    }
}
