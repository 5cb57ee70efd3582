//! Writes that commit in order, each travelling while those before it commit.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout};
use truenear_core::Code;
use truenear_proto::v1::{UpsertRequest, WriteResponse};

use crate::servers::Backoff;
use crate::{CALL_TIMEOUT, Error, Result, Server, Servers};

/// The server takes this much ahead of its commits, so more would only hold memory.
const PENDING_BYTES_MAX: usize = 128 << 20;
/// This also bounds how many writes a lost connection leaves in doubt.
const PENDING_MAX: usize = 16;

/// A queue of writes over `UpsertStream`. No write commits after one that failed.
///
/// Each write has a tag `T`, by which the caller learns what became of it. One whose reply is lost is sent again, with
/// those after it. An upsert then stores the same points twice, and an insert that had committed is refused.
pub struct OrderedWrites<T> {
    servers: Servers,
    /// Not yet acknowledged, the oldest first.
    pending: VecDeque<(UpsertRequest, T)>,
    /// How many of those the open call has been given.
    sent: usize,
    /// Open only while writes are pending, since the server ends a call that stays silent.
    call: Option<Call>,
    /// Set while the oldest write is being tried again.
    backoff: Option<Backoff>,
    /// How many of the pending writes an earlier call may have committed.
    unsure: usize,
}

struct Call {
    server: Arc<Server>,
    requests: mpsc::UnboundedSender<UpsertRequest>,
    replies: BoxStream<'static, Result<WriteResponse>>,
}

impl Call {
    fn open(server: Arc<Server>) -> Self {
        let ((requests, mut queue), called) = (mpsc::unbounded_channel(), server.clone());
        let call = async move {
            let requests = stream::poll_fn(move |cx| queue.poll_recv(cx));
            let replies = called.grpc().await?.upsert_stream(requests).await?.into_inner();
            Ok::<_, Error>(replies.map_err(Error::from))
        };
        Self { server, requests, replies: stream::once(call).try_flatten().boxed() }
    }
}

impl<T> OrderedWrites<T> {
    pub fn new(servers: Servers) -> Self {
        Self { servers, pending: VecDeque::new(), sent: 0, call: None, backoff: None, unsure: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn has_room(&self) -> bool {
        let bytes: usize = self.pending.iter().map(|(request, _)| request.encoded_len()).sum();
        self.pending.len() < PENDING_MAX && bytes < PENDING_BYTES_MAX
    }

    /// Queues a write, which [`Self::next_committed`] sends.
    pub fn push(&mut self, request: UpsertRequest, tag: T) {
        self.pending.push_back((request, tag));
    }

    /// Forgets the writes that the server cannot have committed, since they have not been sent.
    pub fn drop_unsent(&mut self) {
        self.pending.truncate(self.sent.max(self.unsure));
    }

    /// The writes that are not acknowledged. After an error, these are the ones that may have committed.
    pub fn pending(&self) -> impl Iterator<Item = &T> {
        self.pending.iter().map(|(_, tag)| tag)
    }

    /// Waits for the oldest write to commit, and tries it again as [`Servers::retry`] would. Gives `None` if the
    /// queue is empty. The future may be dropped and asked for again. After an error, do not call it again.
    pub async fn next_committed(&mut self) -> Result<Option<T>> {
        while !self.pending.is_empty() {
            let Err(mut error) = self.next_reply().await else {
                self.servers.note_answer();
                (self.sent, self.unsure, self.backoff) = (self.sent - 1, self.unsure.saturating_sub(1), None);
                self.call.take_if(|_| self.pending.len() == 1);
                return Ok(self.pending.pop_front().map(|(_, tag)| tag));
            };
            let Call { server, .. } = self.call.take().expect("a reply was waited for");
            let sent = std::mem::take(&mut self.sent);
            if error.is_ambiguous() {
                self.unsure = self.unsure.max(sent);
            } else if self.unsure > 0 && error.code() == Some(Code::PointExists) {
                error = Error::Unsure(Box::new(error));
            }
            let backoff = self.backoff.get_or_insert_with(Backoff::new);
            backoff.after(&self.servers, &server, error).inspect_err(|_| self.drop_unsent())?;
        }
        Ok(None)
    }

    async fn next_reply(&mut self) -> Result<WriteResponse> {
        if let Some(backoff) = &self.backoff {
            sleep_until(backoff.retry_at).await;
        }
        let call = self.call.get_or_insert_with(|| Call::open(self.servers.current()));
        // A busy server gets one write at a time, since the others would hold memory that the first needs.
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
