//! `UpsertStream`: writes that commit in order, each received and checked while those before it commit.

use std::collections::VecDeque;

use futures_util::future::{self, BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tonic::{Request, Status, Streaming};
use truenear_core::Written;
use truenear_engine::{Deadline, EngineError, WriteOrder};
use truenear_guard::{MessageBudget, StreamCredentials};
use truenear_proto::v1 as pb;

use super::columns::given;
use super::points::{read_mode, read_points};
use crate::upsert::queue_upsert;
use crate::{Api, ApiError, Result, offload};

/// gRPC puts a flag and a length before each message.
const PREFIX_BYTES: usize = 5;
/// No message is read while this much is unanswered. It is a group that commits, and one that gathers meanwhile.
const UNANSWERED_BYTES_MAX: usize = 128 << 20;
const UNANSWERED_MAX: usize = 256;

pub type Replies = BoxStream<'static, Result<pb::WriteResponse, Status>>;

/// Queues a request of `bytes`, and gives what waits for its commit.
pub async fn queue_request(
    api: &Api,
    pb::UpsertRequest { collection, points, packed, mode, replace }: pb::UpsertRequest,
    bytes: usize,
    order: Option<&mut WriteOrder>,
    deadline: Deadline,
) -> Result<impl Future<Output = Result<pb::WriteResponse>> + use<>> {
    let collection = api.engine().collection(&collection)?;
    let batch = offload(bytes, || read_points(&collection, points, packed))?;
    let queued = queue_upsert(&collection, batch, read_mode(mode)?, given(&replace), order, deadline).await?;
    Ok(async {
        let (Written { count, sequence }, deleted) = queued.await?;
        Ok(pb::WriteResponse { written: count, deleted: deleted.unwrap_or(0), sequence })
    })
}

/// A message that has been received and not answered.
struct Unanswered {
    bytes: usize,
    reply: BoxFuture<'static, Result<pb::WriteResponse, Status>>,
}

struct WriteStream {
    api: Api,
    budget: MessageBudget,
    credentials: StreamCredentials,
    requests: Streaming<pb::UpsertRequest>,
    /// False after the last request, or a refused one.
    is_reading: bool,
    order: WriteOrder,
    unanswered: VecDeque<Unanswered>,
}

/// The first failure ends the stream, so no write follows a failed one.
pub fn upsert_each(api: Api, request: Request<Streaming<pb::UpsertRequest>>) -> Result<Replies> {
    let budget = request.extensions().get().cloned().ok_or(ApiError::Bug)?;
    let credentials = request.extensions().get().cloned().ok_or(ApiError::Bug)?;
    let (requests, (order, unanswered)) = (request.into_inner(), Default::default());
    let writes = WriteStream { api, budget, credentials, requests, is_reading: true, order, unanswered };
    Ok(stream::try_unfold(writes, WriteStream::next_reply).boxed())
}

impl WriteStream {
    async fn next_reply(mut self) -> Result<Option<(pb::WriteResponse, Self)>, Status> {
        while self.is_reading || !self.unanswered.is_empty() {
            let reads = self.is_reading && self.has_room();
            let oldest = future::OptionFuture::from(self.unanswered.front_mut().map(|it| &mut it.reply));
            // A reply must not wait for the next request, which the client may send only once it has the reply.
            let received = tokio::select! {
                biased;
                Some(reply) = oldest => {
                    self.budget.release(self.unanswered.pop_front().map_or(0, |it| it.bytes));
                    return Ok(Some((reply?, self)));
                }
                received = self.requests.message(), if reads => received.transpose(),
            };
            let Some(received) = received else {
                self.is_reading = false;
                continue;
            };
            let queued = self.queue(received).await.unwrap_or_else(|status| {
                self.is_reading = false;
                Unanswered { bytes: 0, reply: future::err(status).boxed() }
            });
            self.unanswered.push_back(queued);
        }
        Ok(None)
    }

    fn has_room(&self) -> bool {
        let bytes: usize = self.unanswered.iter().map(|it| it.bytes).sum();
        self.unanswered.len() < UNANSWERED_MAX
            && bytes < UNANSWERED_BYTES_MAX.min(self.budget.bytes_max() / 4)
    }

    async fn queue(&mut self, received: Result<pb::UpsertRequest, Status>) -> Result<Unanswered, Status> {
        let request = received.map_err(|status| match status.code() {
            tonic::Code::OutOfRange => ApiError::BodyTooLarge.into(),
            _ => self.budget.failure().map_or(status, Status::from),
        })?;
        if self.api.is_draining() {
            return Err(ApiError::from(EngineError::ShuttingDown).into());
        }
        let (bytes, work) = (PREFIX_BYTES + request.encoded_len(), self.budget.work());
        let caller = self.credentials.admit().await?;
        let queuing = queue_request(&self.api, request, bytes, Some(&mut self.order), None);
        let queued = caller.run(work.clone().scope(queuing)).await?;
        Ok(Unanswered { bytes, reply: work.scope(async { Ok(queued.await?) }).boxed() })
    }
}
