//! A reply on its way to the client, charged until its bytes have left.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use truenear_core::Charge;
use truenear_core::work::{Caller, SMALL_BYTES};

use super::connection::Active;
use super::{Guard, Peer, RouteStats};

struct ReplyBody {
    body: Body,
    guard: Guard,
    caller: Caller,
    peer: Arc<Peer>,
    /// Set for a streamed route. It keeps the connection active however long the stream pauses.
    stream: Option<(Active, Arc<RouteStats>)>,
}

pub(super) fn watch(
    guard: &Guard,
    caller: Caller,
    working: Active,
    stats: &Arc<RouteStats>,
    response: Response,
) -> Response {
    if response.body().size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BYTES as u64) {
        return response;
    }
    let (guard, peer) = (guard.clone(), working.0.clone());
    let stream = stats.rule.as_ref().is_some_and(|rule| rule.streamed).then(|| (working, stats.clone()));
    response.map(|body| Body::new(ReplyBody { body, guard, caller, peer, stream }))
}

impl http_body::Body for ReplyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let (Some((_, stats)), Poll::Ready(Some(frame))) = (&self.stream, &polled) {
            stats.record_frame(frame);
        }
        let charge = |data: Bytes| match data.len() {
            ..=SMALL_BYTES => data,
            _ => Bytes::from_owner(Unsent::new(data, &self)),
        };
        polled.map_ok(|frame| frame.map_data(charge))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Bytes that stay charged until they are dropped, since the connection may hold them long after the body has ended.
struct Unsent {
    data: Bytes,
    _charge: Charge,
    peer: Arc<Peer>,
}

impl Unsent {
    fn new(data: Bytes, ReplyBody { guard, caller, peer, .. }: &ReplyBody) -> Self {
        let mut charge = guard.load().budgets.replies.charge_to(*caller, 0);
        charge.resize(data.len());
        peer.unsent.begin();
        Self { data, _charge: charge, peer: peer.clone() }
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.peer.unsent.end();
    }
}
