//! Closes a connection without losing its last reply.
//!
//! A socket closed with input unread is reset, and a client that is still sending a refused body then
//! sees a broken pipe instead of the refusal. So input is read and dropped for a while first.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use truenear_guard::Peer;

/// A client silent for this long has stopped sending.
const QUIET: Duration = Duration::from_millis(250);
const LINGER_MAX: Duration = Duration::from_secs(10);

pub struct LingeringClose<S> {
    stream: S,
    /// Is told of each write, so that a slow reader can be told from one that has stopped.
    peer: Arc<Peer>,
    closing: Option<Closing>,
}

struct Closing {
    quiet: Pin<Box<Sleep>>,
    limit: Instant,
}

impl<S> LingeringClose<S> {
    pub fn new(stream: S, peer: Arc<Peer>) -> Self {
        Self { stream, peer, closing: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for LingeringClose<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for LingeringClose<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.as_mut().poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts))?;
        self.peer.wrote(written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, closing, .. } = self.get_mut();
        if closing.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let Closing { quiet, limit } = closing.get_or_insert_with(|| Closing {
            quiet: Box::pin(sleep(QUIET)),
            limit: Instant::now() + LINGER_MAX,
        });
        let mut scratch = [0; 16 << 10];
        while Instant::now() < *limit {
            let mut dropped = ReadBuf::new(&mut scratch);
            match Pin::new(&mut *stream).poll_read(cx, &mut dropped) {
                Poll::Ready(Ok(())) if !dropped.filled().is_empty() => {
                    quiet.as_mut().reset(Instant::now() + QUIET)
                }
                Poll::Ready(_) => break,
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
