//! Inflates a body a little at a time, so that a small one that grows huge is stopped on the way and
//! never holds a thread for long.

use std::io::{self, Write};
use std::mem;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;

/// One step takes at most this much, and the decoder stops it at about as much output.
const STEP_BYTES: usize = 32 << 10;

pub(super) struct Inflater {
    decoder: MultiGzDecoder<Vec<u8>>,
    /// `None` once the client has sent everything.
    input: Option<Bytes>,
    finished: bool,
    has_yielded: bool,
}

impl Default for Inflater {
    fn default() -> Self {
        Self {
            decoder: MultiGzDecoder::new(Vec::new()),
            input: Some(Bytes::new()),
            finished: false,
            has_yielded: true,
        }
    }
}

impl Inflater {
    pub fn wants_input(&self) -> bool {
        self.input.as_ref().is_some_and(Bytes::is_empty)
    }

    pub fn feed(&mut self, input: Option<Bytes>) {
        self.input = input;
    }

    /// The next piece, which may be empty. Other tasks get a turn between two.
    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.finished {
            return Poll::Ready(Ok(None));
        } else if !mem::replace(&mut self.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.has_yielded = false;
        match &mut self.input {
            Some(input) => match self.decoder.write(&input[..input.len().min(STEP_BYTES)])? {
                0 => return Poll::Ready(Err(io::Error::other("it has bytes after its end"))),
                taken => input.advance(taken),
            },
            None => {
                self.finished = true;
                self.decoder.try_finish()?;
            }
        }
        Poll::Ready(Ok(Some(mem::take(self.decoder.get_mut()).into())))
    }
}
