//! Device input: a buffer and two events that a device shares with another process.
//!
//! That process is never waited for on the device. The worker polls its `ready` event and only then lets the
//! search queue, copies the queries before any kernel reads them, and never reads the results back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use truenear_device::{Exported, Result, SessionError, SessionShape, require};

use crate::device::Device;
use crate::multi_device::MultiDeviceView;
use crate::queue::{
    Answer, Class, Command, Job, OpenSession, Pending, Request, SessionCommand, SessionRequest,
};
use crate::search::{Found, Query, Search, SessionSearch, Source};

/// The longest that a search without a deadline waits for its queries.
const READY_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Session {
    open: Arc<OpenSession>,
    device: Device,
    shape: SessionShape,
    exported: Exported,
}

impl Session {
    /// Opens one on the device that holds the view's rows.
    pub async fn open(view: &MultiDeviceView, shape: SessionShape) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, device) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), view.only_table()?.device.clone());
        // Made first, so that a caller who gives up leaves nothing behind.
        let open = Arc::new(OpenSession { id, queue: device.queue.clone(), latest_turn: AtomicU64::new(0) });
        let opening = open.queue.ask(|reply| Command::Session(SessionCommand::Open(id, shape, reply)));
        Ok(Self { exported: opening.await?, open, device, shape })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn shape(&self) -> SessionShape {
        self.shape
    }

    pub fn exported(&self) -> &Exported {
        &self.exported
    }

    /// Gives the buffers to `turn`, which must exceed all before it.
    pub fn begin(&self, turn: u64) -> Result<()> {
        if self.open.latest_turn.fetch_max(turn, Ordering::Relaxed) >= turn {
            return Err(SessionError::Overtaken.into());
        }
        Ok(())
    }

    /// Waits for the `ready` event, holding neither a view nor a place in the queue.
    pub async fn until_ready(&self, deadline: Option<Instant>) -> Result<()> {
        let (open, deadline) = (self.open.clone(), deadline.unwrap_or(Instant::now() + READY_PATIENCE));
        self.open.queue.ask(|reply| Command::Session(SessionCommand::Await(open, deadline, reply))).await
    }

    /// Copies some of the queries to the host, once they are ready.
    pub(crate) async fn read_queries(
        &self,
        queries: Vec<usize>,
        deadline: Option<Instant>,
    ) -> Result<Vec<f32>> {
        require(
            queries.iter().all(|&at| at < self.shape.queries_max as usize),
            "a session has no such query",
        )?;
        self.until_ready(deadline).await?;
        let open = self.open.clone();
        self.open.queue.ask(|reply| Command::Session(SessionCommand::Read(open, queries, reply))).await
    }

    /// Answers, with no hits, once the search and then the `done` event are queued on the device. Unless the
    /// `ready` event completes almost at once, it fails with [`SessionError::NotReady`].
    pub fn search(&self, view: &MultiDeviceView, search: SessionSearch) -> Result<Pending<Found>> {
        let (view, shape) = (view.only_table()?, self.shape);
        let (session, collection) = (self.device.info().id, view.device.info().id);
        if session != collection {
            return Err(SessionError::OtherDevice { session, collection }.into());
        }
        let SessionSearch { count, ref query, offset, k, deadline, .. } = search;
        let fits = view.field().dimension == shape.dimension
            && !view.field().multi
            && (1..=shape.queries_max as usize).contains(&count)
            && offset.saturating_add(k) <= shape.k_max
            && query.k <= shape.k_max + 1;
        require(fits && !query.threshold.is_some_and(f32::is_nan), "a search does not suit its session")?;
        let queries: Vec<_> =
            (0..count).map(|at| Query { source: Source::Vector(at), ..query.clone() }).collect();
        let admission = &self.open.queue.admission;
        let ticket = admission.admit(
            Class::of_search(&queries, &admission.costs),
            count,
            size_of_val(&queries[..]) + query.exclude_bytes(),
        )?;
        let probing = search.probing.clone();
        let session = SessionRequest { open: self.open.clone(), has_bitmap: shape.exclusion_ids > 0, search };
        let search = Search { vectors: None, queries, hits_max: usize::MAX, deadline, probing };
        Ok(self.open.queue.ask(|reply| {
            let job = Job::Search(search, Answer::new(reply));
            let mut request = Request::new(view.rows.clone(), job, ticket, deadline);
            request.session = Some(Box::new(session));
            Command::Session(SessionCommand::Run(self.open.id, request))
        }))
    }
}
