//! Polls for the next request of a client that has the server to itself.
//!
//! Waking a sleeping thread can take a tenth as long as a search. So once an idle server has replied to a
//! client that has been coming straight back, it reads that socket for a moment before it sleeps.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use truenear_guard::Peer;

/// A client that asks again within this long of its reply is prompt.
const WATCH_TIME: Duration = Duration::from_micros(300);
/// How long a watching connection keeps its thread from other tasks.
const WATCH_TURN: Duration = Duration::from_micros(50);
const READ_BYTES: usize = 16 << 10;

/// On a small machine the client, or the search itself, needs the core.
static SPARES_A_CORE: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() >= 8));

pub struct Eager {
    stream: TcpStream,
    peer: Arc<Peer>,
    watch_time: Duration,
    /// When the server last wrote with nothing else to do, if it has read nothing since.
    replied_at: Option<Instant>,
    is_prompt: bool,
}

impl Eager {
    pub fn new(stream: TcpStream, peer: Arc<Peer>) -> Self {
        let watch_time = if *SPARES_A_CORE { WATCH_TIME } else { Duration::ZERO };
        Self { stream, peer, watch_time, replied_at: None, is_prompt: false }
    }

    fn is_fresh(&self) -> bool {
        self.replied_at.is_some_and(|at| at.elapsed() < self.watch_time)
    }

    /// Reads past the runtime, which learns that a socket is ready only when a thread of its own has woken.
    fn watch(&self, into: &mut ReadBuf<'_>) -> bool {
        let (mut scratch, start) = ([0; READ_BYTES], Instant::now());
        let scratch = &mut scratch[..into.remaining().min(READ_BYTES)];
        while start.elapsed() < WATCH_TURN {
            match rustix::io::read(&self.stream, &mut *scratch) {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => std::hint::spin_loop(),
                // A broken connection reads as a closed one.
                read => {
                    into.put_slice(&scratch[..read.unwrap_or(0)]);
                    return true;
                }
            }
        }
        false
    }
}

impl AsyncRead for Eager {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if Pin::new(&mut self.stream).poll_read(cx, into)?.is_pending() {
            if !(self.is_prompt && self.is_fresh() && self.peer.server_is_idle()) {
                return Poll::Pending;
            }
            if !self.watch(into) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        if self.replied_at.is_some() {
            (self.is_prompt, self.replied_at) = (self.is_fresh(), None);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Eager {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts));
        self.replied_at = self.peer.server_is_idle().then(Instant::now);
        if self.is_prompt && self.replied_at.is_some() {
            // The protocol may have made its read already.
            cx.waker().wake_by_ref();
        }
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::task::Waker;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use truenear_guard::{Guard, GuardConfig};

    use super::*;

    /// A read that gives the runtime no chance to learn that the socket is ready.
    fn read_now(server: &mut Eager) -> Option<Vec<u8>> {
        let mut bytes = [0; 8];
        let mut into = ReadBuf::new(&mut bytes);
        let read = Pin::new(server).poll_read(&mut Context::from_waker(Waker::noop()), &mut into);
        read.is_ready().then(|| into.filled().to_vec())
    }

    #[tokio::test]
    async fn only_a_prompt_client_is_watched_and_only_after_a_reply() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_nodelay(true).unwrap();
        let peer = Peer::new(&Guard::new(GuardConfig::default()), false);
        let stream = listener.accept().await.unwrap().0;
        let mut server = Eager { watch_time: Duration::MAX, ..Eager::new(stream, peer) };
        for (request, is_watched) in [(b"one", false), (b"two", true)] {
            server.write_all(b"!").await.unwrap();
            client.read_exact(&mut [0]).unwrap();
            // This also ends any belief of the runtime that the socket is ready.
            assert_eq!(read_now(&mut server), None);
            client.write_all(request).unwrap();
            if is_watched {
                assert_eq!(
                    std::iter::repeat_with(|| read_now(&mut server)).take(100_000).flatten().next().unwrap(),
                    request
                );
            } else {
                assert_eq!(read_now(&mut server), None);
                assert_eq!(server.read(&mut [0; 8]).await.unwrap(), 3);
            }
        }
        assert_eq!(read_now(&mut server), None);
        client.write_all(b"three").unwrap();
        assert_eq!(read_now(&mut server), None);
        assert_eq!(server.read(&mut [0; 8]).await.unwrap(), 5);
    }
}
