//! A TCP link on loopback that can be cut.

use std::net::SocketAddr;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// Bytes wait, and arrive late once it opens again.
    Stalled,
    /// Connections are closed.
    Broken,
}

/// It closes when it is dropped.
pub struct Link {
    pub address: SocketAddr,
    control: watch::Sender<(State, Option<SocketAddr>)>,
}

type Control = watch::Receiver<(State, Option<SocketAddr>)>;

impl Link {
    pub fn new(target: Option<SocketAddr>) -> Self {
        let (control, mut watched) = watch::channel((State::Open, target));
        let listener = crate::block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        crate::RUNTIME.spawn(async move {
            let own = watched.clone();
            let accept = async {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(carry(client, own.clone()));
                }
            };
            tokio::select! {
                () = accept => {}
                _ = watched.wait_for(|_| false) => {}
            }
        });
        Self { address, control }
    }

    pub fn lead_to(&self, target: SocketAddr) {
        self.control.send_modify(|control| control.1 = Some(target));
    }

    pub fn set(&self, state: State) {
        self.control.send_modify(|control| control.0 = state);
    }
}

async fn carry(client: TcpStream, mut control: Control) -> io::Result<()> {
    let target = control.borrow().1.ok_or(io::ErrorKind::NotConnected)?;
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    let both = [copy(from_client, to_server, control.clone()), copy(from_server, to_client, control.clone())];
    tokio::select! {
        biased;
        _ = control.wait_for(|&(state, _)| state == State::Broken) => Ok(()),
        copied = futures_util::future::try_join_all(both) => copied.map(drop),
    }
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, mut control: Control) -> io::Result<()> {
    let mut bytes = vec![0; 256 << 10];
    while let count @ 1.. = from.read(&mut bytes).await? {
        control.wait_for(|&(state, _)| state == State::Open).await.map(drop).map_err(io::Error::other)?;
        to.write_all(&bytes[..count]).await?;
    }
    Ok(())
}
