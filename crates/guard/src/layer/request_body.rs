//! A request's body on its way to the handler: timed, inflated and charged.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};
use truenear_core::Quoted;
use truenear_core::limits::BODY_BYTES_MAX;
use truenear_core::work::SMALL_BYTES;

use super::connection::time_to_transfer;
use super::gzip::Inflater;
use super::load::{Account, MessageBudget};
use super::placement::FromPeer;
use crate::{ApiError, Refusal, Result, Rule};

/// The largest message, and the prefix that gRPC puts before it.
const HELD_BYTES_MAX: usize = BODY_BYTES_MAX + 5;

struct RequestBody {
    body: Body,
    account: Arc<Account>,
    streamed: bool,
    charged: bool,
    is_probe: bool,
    inflater: Option<Box<Inflater>>,
    started: Instant,
    received_bytes: usize,
    given_bytes: usize,
    /// Runs only while the next bytes are awaited from the client.
    timer: Option<Pin<Box<Sleep>>>,
}

/// Replaces the body of `request`.
pub(super) fn watch(
    account: &Arc<Account>,
    request: &mut Request,
    rule: &Rule,
    started: Instant,
) -> Result<()> {
    let inflater = take_encoding(request.headers_mut())?;
    if rule.streamed && rule.charged {
        request.extensions_mut().insert(MessageBudget(account.clone()));
    }
    // The cluster's nodes use open routes, and a question about shards may hold any number of queries.
    let is_probe = rule.access.is_probe() && request.extensions().get::<FromPeer>().is_none();
    *request.body_mut() = Body::new(RequestBody {
        body: std::mem::take(request.body_mut()),
        account: account.clone(),
        streamed: rule.streamed,
        charged: rule.charged,
        is_probe,
        inflater,
        started,
        received_bytes: 0,
        given_bytes: 0,
        timer: None,
    });
    Ok(())
}

fn take_encoding(headers: &mut HeaderMap) -> Result<Option<Box<Inflater>>> {
    let Some(encoding) = headers.remove(header::CONTENT_ENCODING) else { return Ok(None) };
    match &*String::from_utf8_lossy(encoding.as_bytes()).to_ascii_lowercase() {
        "identity" => Ok(None),
        "gzip" | "x-gzip" => {
            headers.remove(header::CONTENT_LENGTH);
            Ok(Some(Box::default()))
        }
        other => Err(ApiError::malformed(
            "Content-Encoding",
            format!("{} is not supported; gzip is", Quoted(other)),
        )),
    }
}

impl RequestBody {
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let Poll::Ready(frame) = http_body::Body::poll_frame(Pin::new(&mut self.body), cx) else {
            return self.poll_timeout(cx).map(Err);
        };
        // Trailers mean nothing to any route.
        let data = frame.transpose().map_err(ApiError::BodyBroken)?.and_then(|frame| frame.into_data().ok());
        self.timer = None;
        self.received_bytes += data.as_ref().map_or(0, Bytes::len);
        let fits = self.streamed || self.received_bytes <= HELD_BYTES_MAX;
        Poll::Ready(if fits { Ok(data) } else { Err(ApiError::BodyTooLarge) })
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<ApiError> {
        let timeout = self.account.guard.config().client_timeout;
        let timer = self.timer.get_or_insert_with(|| {
            let (now, earned) = (Instant::now(), self.started + time_to_transfer(self.received_bytes));
            Box::pin(sleep_until(if self.streamed { now } else { now.min(earned) } + timeout))
        });
        timer.as_mut().poll(cx).map(|()| Refusal::Slow(timeout).into())
    }

    fn poll_decoded(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        while self.inflater.as_ref().is_some_and(|inflater| inflater.wants_input()) {
            let input = ready!(self.poll_client(cx))?;
            self.inflater.as_mut().expect("just seen").feed(input);
        }
        match &mut self.inflater {
            Some(inflater) => {
                inflater.poll_piece(cx).map_err(|error| ApiError::malformed("the gzip body", error))
            }
            None => self.poll_client(cx),
        }
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.given_bytes += bytes;
        if self.is_probe && self.given_bytes > SMALL_BYTES {
            Err(ApiError::malformed("the body", format!("a probe takes at most {SMALL_BYTES} bytes")))
        } else if !self.charged {
            Ok(())
        } else if !self.streamed && self.given_bytes > HELD_BYTES_MAX {
            Err(ApiError::BodyTooLarge)
        } else {
            Ok(self.account.receive(bytes)?)
        }
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(data) = ready!(self.poll_decoded(cx)).transpose() else { return Poll::Ready(None) };
        let charged = data.and_then(|data| self.charge(data.len()).map(|()| Frame::data(data)));
        Poll::Ready(Some(charged.map_err(|failure| {
            let told = axum::Error::new(failure.to_string());
            self.account.failure.lock().get_or_insert(failure);
            told
        })))
    }

    fn size_hint(&self) -> SizeHint {
        if self.inflater.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}
