//! Writes that commit in order, each travelling while the one before it commits.

use std::collections::VecDeque;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout};
use tonic::{Response, Status};
use truenear_proto::v1::{UpsertRequest, WriteResponse};

use crate::grpc::Client;
use crate::retry::Backoff;
use crate::{CALL_TIMEOUT, Error, Result};

/// The server commits one write and receives the next, so more would only hold memory.
const PENDING_MAX: usize = 2;

/// A queue of writes over `UpsertStream`. No write commits after one that failed.
///
/// Each write has a tag `T`, by which the caller learns what became of it.
pub struct OrderedWrites<T> {
    client: Client,
    /// Not yet acknowledged, the oldest first.
    pending: VecDeque<(UpsertRequest, T)>,
    /// How many of those the open call has been given.
    sent: usize,
    /// Open only while writes are pending, since the server ends a call that stays silent.
    call: Option<Call>,
    /// Set while the server is too busy for the oldest write.
    backoff: Option<Backoff>,
}

struct Call {
    requests: mpsc::UnboundedSender<UpsertRequest>,
    replies: BoxStream<'static, Result<WriteResponse, Status>>,
}

impl Call {
    fn open(mut client: Client) -> Self {
        let (requests, mut queue) = mpsc::unbounded_channel();
        let call = async move { client.upsert_stream(stream::poll_fn(move |cx| queue.poll_recv(cx))).await };
        Self { requests, replies: stream::once(call).map_ok(Response::into_inner).try_flatten().boxed() }
    }
}

impl<T> OrderedWrites<T> {
    pub fn new(client: Client) -> Self {
        Self { client, pending: VecDeque::new(), sent: 0, call: None, backoff: None }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < PENDING_MAX
    }

    /// Queues a write, which [`Self::next_committed`] sends.
    pub fn push(&mut self, request: UpsertRequest, tag: T) {
        self.pending.push_back((request, tag));
    }

    /// Forgets the writes that the server cannot have committed, since they have not been sent.
    pub fn drop_unsent(&mut self) {
        self.pending.truncate(self.sent);
    }

    /// The writes that are not acknowledged. After an error, these are the ones that may have committed.
    pub fn pending(&self) -> impl Iterator<Item = &T> {
        self.pending.iter().map(|(_, tag)| tag)
    }

    /// Waits for the oldest write to commit, and tries it again while the server is busy. Gives `None` if the
    /// queue is empty. The future may be dropped and asked for again. After an error, do not call it again.
    pub async fn next_committed(&mut self) -> Result<Option<T>> {
        while !self.pending.is_empty() {
            let Err(error) = self.next_reply().await else {
                (self.sent, self.backoff) = (self.sent - 1, None);
                self.call.take_if(|_| self.pending.len() == 1);
                return Ok(self.pending.pop_front().map(|(_, tag)| tag));
            };
            self.call = None;
            if !error.is_ambiguous() {
                self.sent = 0;
            }
            self.backoff.get_or_insert_with(Backoff::new).after(error).inspect_err(|_| self.drop_unsent())?;
        }
        Ok(None)
    }

    async fn next_reply(&mut self) -> Result<WriteResponse> {
        if let Some(backoff) = &self.backoff {
            sleep_until(backoff.retry_at).await;
        }
        let call = self.call.get_or_insert_with(|| Call::open(self.client.clone()));
        // A busy server gets one write at a time, since the second would hold memory that the first needs.
        let window = if self.backoff.is_some() { 1 } else { PENDING_MAX };
        for (request, _) in self.pending.iter().take(window).skip(self.sent) {
            // If the call has ended, its replies say why.
            let _ = call.requests.send(request.clone());
            self.sent += 1;
        }
        let reply = timeout(CALL_TIMEOUT, call.replies.try_next()).await.map_err(|_| Error::TimedOut)??;
        reply.ok_or_else(|| Error::Transport("the server ended the call".into()))
    }
}
