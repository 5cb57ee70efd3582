//! Busy-polls for the next request of a client that has the server to itself.
//!
//! Waking a sleeping thread can take a tenth as long as a search. So once an idle server has replied to a
//! client whose requests follow its replies at once, it reads that socket for a moment before it sleeps.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use truenear_guard::Peer;

/// A client that asks again within this long of its reply is prompt.
const POLL_TIME: Duration = Duration::from_micros(300);
/// How long a polling connection keeps its thread before it yields to other tasks.
const POLL_SLICE: Duration = Duration::from_micros(50);
const READ_BYTES: usize = 16 << 10;

/// On a small machine the client, or the search itself, needs the core.
static HAS_SPARE_CORE: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() >= 8));

pub struct BusyPoll {
    stream: TcpStream,
    peer: Arc<Peer>,
    poll_time: Duration,
    /// When the server last wrote with nothing else to do, if it has read nothing since.
    replied_at: Option<Instant>,
    is_prompt: bool,
}

impl BusyPoll {
    pub fn new(stream: TcpStream, peer: Arc<Peer>) -> Self {
        let poll_time = if *HAS_SPARE_CORE { POLL_TIME } else { Duration::ZERO };
        Self { stream, peer, poll_time, replied_at: None, is_prompt: false }
    }

    fn replied_recently(&self) -> bool {
        self.replied_at.is_some_and(|at| at.elapsed() < self.poll_time)
    }

    /// Reads the socket directly, since the runtime learns that it is ready only once one of its threads has woken.
    fn spin_read(&self, into: &mut ReadBuf<'_>) -> bool {
        let (mut scratch, start) = ([0; READ_BYTES], Instant::now());
        let scratch = &mut scratch[..into.remaining().min(READ_BYTES)];
        while start.elapsed() < POLL_SLICE {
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

impl AsyncRead for BusyPoll {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if Pin::new(&mut self.stream).poll_read(cx, into)?.is_pending() {
            if !(self.is_prompt && self.replied_recently() && self.peer.server_is_idle()) {
                return Poll::Pending;
            }
            if !self.spin_read(into) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        if self.replied_at.is_some() {
            (self.is_prompt, self.replied_at) = (self.replied_recently(), None);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for BusyPoll {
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
            // hyper may already have tried its read and be waiting, so wake it to read again.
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
    fn read_now(server: &mut BusyPoll) -> Option<Vec<u8>> {
        let mut bytes = [0; 8];
        let mut into = ReadBuf::new(&mut bytes);
        let read = Pin::new(server).poll_read(&mut Context::from_waker(Waker::noop()), &mut into);
        read.is_ready().then(|| into.filled().to_vec())
    }

    #[tokio::test]
    async fn only_a_prompt_client_is_polled_and_only_after_a_reply() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_nodelay(true).unwrap();
        let peer = Peer::new(&Guard::new(GuardConfig::default()), false);
        let stream = listener.accept().await.unwrap().0;
        let mut server = BusyPoll { poll_time: Duration::MAX, ..BusyPoll::new(stream, peer) };
        for (request, is_polled) in [(b"one", false), (b"two", true)] {
            server.write_all(b"!").await.unwrap();
            client.read_exact(&mut [0]).unwrap();
            // This also ends any belief of the runtime that the socket is ready.
            assert_eq!(read_now(&mut server), None);
            client.write_all(request).unwrap();
            if is_polled {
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
