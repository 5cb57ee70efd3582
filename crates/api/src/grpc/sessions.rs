//! Device sessions, which belong to the connection that opened them and last as long as their call.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tonic::{Extensions, Status};
use truenear_core::Rank;
use truenear_engine::table::{DeviceError, Exported, Session, SessionError, SessionLayout};
use truenear_engine::{Deadline, EngineError};
use truenear_proto::v1 as pb;

use super::search::read_options;
use crate::filters::BatchFilters;
use crate::{Api, ApiError, Result, offload};

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A connection to the Unix socket. The accept loop puts a clone among the extensions of each of its requests.
#[derive(Clone, Default)]
pub struct LocalConnection(Arc<Mutex<HashMap<u64, Arc<Session>>>>);

impl LocalConnection {
    pub(super) fn of(extensions: &Extensions) -> Result<Self> {
        extensions.get().cloned().ok_or(ApiError::NotLocal)
    }
}

/// Ends its session when dropped.
struct Registration(LocalConnection, u64);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

pub(super) async fn open(
    api: &Api,
    connection: LocalConnection,
    request: pb::OpenDeviceSessionRequest,
) -> Result<BoxStream<'static, Result<pb::DeviceSession, Status>>> {
    let pb::OpenDeviceSessionRequest { collection, field, queries_max, k_max, exclusion_ids } = request;
    let collection = api.engine().collection(&collection)?;
    let session = collection.open_session(&field, queries_max, k_max, exclusion_ids).await?;
    // Random, so that a client which has reconnected cannot mistake a new session for an old one.
    let id = RandomState::new().hash_one(());
    let opened = describe(id, &session);
    connection.0.lock().insert(id, Arc::new(session));
    let (api, registration) = (api.clone(), Registration(connection, id));
    let until_drain = async move {
        while !api.is_draining() {
            tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
        }
        drop(registration);
    };
    Ok(stream::iter([Ok(opened)]).chain(stream::pending().take_until(until_drain)).boxed())
}

pub(super) async fn search(
    api: &Api,
    connection: &LocalConnection,
    request: pb::SearchDeviceRequest,
    bytes: usize,
    deadline: Deadline,
) -> Result<pb::SearchDeviceResponse> {
    let pb::SearchDeviceRequest { collection, session, turn, queries, options } = request;
    let missing = EngineError::from(DeviceError::from(SessionError::NotFound(session)));
    let session = connection.0.lock().get(&session).cloned().ok_or(missing)?;
    let collection = api.engine().collection(&collection)?;
    let options = offload(bytes, || read_options(Rank::default(), options, &mut BatchFilters::default()))?;
    collection.search_session(&session, turn, queries, options, deadline).await?;
    Ok(pb::SearchDeviceResponse {})
}

fn describe(id: u64, session: &Session) -> pb::DeviceSession {
    let Exported { memory, ready, done, layout } = session.exported();
    let SessionLayout { queries, results, exclusion, total_bytes: _ } = layout;
    let region =
        |bytes: &Range<u64>| Some(pb::DeviceRegion { offset: bytes.start, size: bytes.end - bytes.start });
    let info = session.device().info();
    pb::DeviceSession {
        session: id,
        device: info.id.to_string(),
        pci_bus_id: info.pci_bus_id.clone().unwrap_or_default(),
        dimension: session.shape().dimension,
        memory: Bytes::copy_from_slice(memory),
        ready_event: Bytes::copy_from_slice(ready),
        done_event: Bytes::copy_from_slice(done),
        queries: region(queries),
        results: region(results),
        exclusion: region(exclusion),
    }
}
