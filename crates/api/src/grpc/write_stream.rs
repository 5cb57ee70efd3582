//! `UpsertStream`: writes that commit in order, each received while the one before it commits.

use std::pin::pin;

use futures_util::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tonic::{Request, Status, Streaming};
use truenear_engine::EngineError;
use truenear_guard::{MessageBudget, StreamCredentials};
use truenear_proto::v1 as pb;

use super::generated::truenear_server::Truenear;
use crate::{Api, ApiError};

/// gRPC puts a flag and a length before each message.
const PREFIX_BYTES: usize = 5;

pub type Replies = BoxStream<'static, Result<pb::WriteResponse, Status>>;

struct WriteStream {
    api: Api,
    budget: MessageBudget,
    credentials: StreamCredentials,
    requests: Streaming<pb::UpsertRequest>,
    /// What arrived during the last commit.
    read_ahead: Option<Result<Option<pb::UpsertRequest>, Status>>,
}

/// The first failure ends the stream, so no write follows a failed one.
pub fn upsert_each(api: Api, request: Request<Streaming<pb::UpsertRequest>>) -> Result<Replies, ApiError> {
    let budget = request.extensions().get().cloned().ok_or(ApiError::Bug)?;
    let credentials = request.extensions().get().cloned().ok_or(ApiError::Bug)?;
    let writes = WriteStream { api, budget, credentials, requests: request.into_inner(), read_ahead: None };
    Ok(stream::try_unfold(writes, WriteStream::write_next).boxed())
}

impl WriteStream {
    async fn write_next(mut self) -> Result<Option<(pb::WriteResponse, Self)>, Status> {
        let received = match self.read_ahead.take() {
            Some(received) => received,
            None => self.requests.message().await,
        };
        let request = match received {
            Ok(None) => return Ok(None),
            Ok(Some(_)) if self.api.is_draining() => {
                return Err(ApiError::from(EngineError::ShuttingDown).into());
            }
            Ok(Some(request)) => request,
            Err(status) if status.code() == tonic::Code::OutOfRange => {
                return Err(ApiError::BodyTooLarge.into());
            }
            Err(status) => return Err(self.budget.failure().map_or(status, Status::from)),
        };
        let bytes = PREFIX_BYTES + request.encoded_len();
        let caller = self.credentials.admit().await?;
        let reply = {
            let mut commit =
                pin!(caller.run(self.budget.work().scope(self.api.upsert(Request::new(request)))));
            // The reply must not wait for the next request, which the client may send only once it has the reply.
            tokio::select! {
                biased;
                reply = &mut commit => reply,
                received = self.requests.message() => {
                    self.read_ahead = Some(received);
                    commit.await
                }
            }
        };
        self.budget.release(bytes);
        Ok(Some((reply?.into_inner(), self)))
    }
}
