//! `UpsertStream`: writes that commit in order, each received while the one before it commits.

use std::pin::pin;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Status, Streaming};
use truenear_engine::EngineError;
use truenear_proto::v1 as pb;

use super::generated::truenear_server::Truenear;
use crate::{Api, ApiError};

pub type Replies = BoxStream<'static, Result<pb::WriteResponse, Status>>;

/// The first failure ends the stream, so no write follows a failed one.
pub fn upsert_each(api: Api, requests: Streaming<pb::UpsertRequest>) -> Replies {
    let write_next = |(api, mut requests, read_ahead): (Api, Streaming<_>, Option<_>)| async move {
        let request = match read_ahead {
            Some(request) => request,
            None => requests.message().await,
        };
        let Some(request) = request? else { return Ok(None) };
        if api.is_draining() {
            return Err(ApiError::from(EngineError::ShuttingDown).into());
        }
        let (reply, read_ahead) = {
            let mut commit = pin!(api.upsert(Request::new(request)));
            // The reply must not wait for the next request, which the client may send only once it has the reply.
            tokio::select! {
                biased;
                reply = &mut commit => (reply, None),
                next = requests.message() => (commit.await, Some(next)),
            }
        };
        Ok(Some((reply?.into_inner(), (api, requests, read_ahead))))
    };
    stream::try_unfold((api, requests, None), write_next).boxed()
}
