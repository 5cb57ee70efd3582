//! Device input: a buffer and two events that a device shares with another process.
//!
//! That process is never waited for on the device. The worker polls its `ready` event and only then lets the
//! search queue, copies the queries before any kernel reads them, and only writes the results.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use truenear_device::{
    Exported, IdMap, Result, SessionBatch, SessionError, SessionId, SessionShape, require,
};

use crate::device::Device;
use crate::pending::Pending;
use crate::search::{Found, Query, Search, Source};
use crate::spread::MultiDeviceView;
use crate::worker::{Answer, Command, Job, Request, SessionCommand};

/// The longest that a search without a deadline waits for its queries.
const READY_PATIENCE: Duration = Duration::from_secs(60);

/// Keeps a session's memory, which is freed after the last search that holds this.
#[derive(Debug)]
pub(crate) struct Claim {
    pub id: SessionId,
    device: Device,
    latest_turn: AtomicU64,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.device.send(Command::Session(SessionCommand::Close(self.id)));
    }
}

#[derive(Debug)]
pub struct Session {
    claim: Arc<Claim>,
    shape: SessionShape,
    exported: Exported,
}

/// A search of the first `count` queries in a session's buffer.
#[derive(Debug, Clone)]
pub struct SessionSearch {
    /// From [`Session::begin`].
    pub turn: u64,
    pub count: usize,
    /// What each query is like, but for its source. Its `k` covers the offset and the page.
    pub query: Query,
    pub offset: u32,
    pub k: u32,
    pub ids: IdMap,
    pub deadline: Option<Instant>,
}

/// What a request from a session has, besides its [`Search`].
pub(crate) struct Share {
    pub claim: Arc<Claim>,
    pub has_bitmap: bool,
    pub search: SessionSearch,
}

impl Share {
    /// Fails once a later search has the buffers, since one that its client gave up on must not write over them.
    pub fn batch(&self, part: Range<usize>) -> Result<SessionBatch<'_>> {
        let SessionSearch { turn, count, offset, k, ref ids, .. } = self.search;
        if self.claim.latest_turn.load(Ordering::Relaxed) != turn {
            return Err(SessionError::Overtaken.into());
        }
        Ok(SessionBatch { id: self.claim.id, part, count, offset, k, has_bitmap: self.has_bitmap, ids })
    }
}

impl Session {
    /// Opens one on the device that holds the view's rows.
    pub async fn open(view: &MultiDeviceView, shape: SessionShape) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, device) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), view.only_table()?.device().clone());
        // Made first, so that a caller who gives up leaves nothing behind.
        let claim = Arc::new(Claim { id, device, latest_turn: AtomicU64::new(0) });
        let opening = claim.device.ask(|reply| Command::Session(SessionCommand::Open(id, shape, reply)));
        Ok(Self { exported: opening.await?, claim, shape })
    }

    pub fn device(&self) -> &Device {
        &self.claim.device
    }

    pub fn shape(&self) -> SessionShape {
        self.shape
    }

    pub fn exported(&self) -> &Exported {
        &self.exported
    }

    /// Gives the buffers to `turn`, which must exceed all before it.
    pub fn begin(&self, turn: u64) -> Result<()> {
        if self.claim.latest_turn.fetch_max(turn, Ordering::Relaxed) >= turn {
            return Err(SessionError::Overtaken.into());
        }
        Ok(())
    }

    /// Waits for the `ready` event, holding neither a view nor a place in the queue.
    pub async fn until_ready(&self, deadline: Option<Instant>) -> Result<()> {
        let (claim, deadline) = (self.claim.clone(), deadline.unwrap_or(Instant::now() + READY_PATIENCE));
        self.device().ask(|reply| Command::Session(SessionCommand::Await(claim, deadline, reply))).await
    }

    /// Answers, with no hits, once the search and then the `done` event are queued on the device. Unless the
    /// `ready` event completes almost at once, it fails with [`SessionError::NotReady`].
    pub fn search(&self, view: &MultiDeviceView, search: SessionSearch) -> Result<Pending<Found>> {
        let (view, shape) = (view.only_table()?, self.shape);
        let (session, collection) = (self.device().info().id, view.device().info().id);
        if session != collection {
            return Err(SessionError::OtherDevice { session, collection }.into());
        }
        let SessionSearch { count, ref query, offset, k, deadline, .. } = search;
        let fits = view.field().dimension == shape.dimension
            && (1..=shape.queries_max as usize).contains(&count)
            && offset.saturating_add(k) <= shape.k_max
            && query.k <= shape.k_max + 1;
        require(fits && !query.threshold.is_some_and(f32::is_nan), "a search does not suit its session")?;
        let queries: Vec<_> =
            (0..count).map(|at| Query { source: Source::Vector(at), ..query.clone() }).collect();
        let ticket =
            self.device().admission().admit(count, size_of_val(&queries[..]) + query.exclude_bytes())?;
        let share = Share { claim: self.claim.clone(), has_bitmap: shape.exclusion_ids > 0, search };
        let search = Search { vectors: None, queries, hits_max: usize::MAX, deadline, probing: None };
        Ok(self.device().ask(|reply| {
            let job = Job::Search(search, Answer::new(reply));
            let mut request = Request::new(view.clone(), job, ticket, deadline);
            request.share = Some(Box::new(share));
            Command::Session(SessionCommand::Run(self.claim.id, request))
        }))
    }
}
