//! Everything that a worker can be asked to do.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use truenear_core::{DenseField, Matrix};
use truenear_device::{
    Centre, Centroids, Exported, HostRows, Purpose, Result, Row, RowTag, SessionBatch, SessionError,
    SessionId, SessionShape,
};

use super::{Coding, Queue, Reply, Request, RowSet, SegmentId};
use crate::search::SessionSearch;

pub(crate) enum Command {
    Run(Request),
    Create(Create, Reply<()>),
    Fill(Fill),
    /// Brings vectors and their tags back to the host. Unless the segment is split, the rows must lie close together.
    Read {
        id: SegmentId,
        rows: Vec<u32>,
        reply: Reply<(Vec<u8>, Vec<RowTag>)>,
    },
    /// Exchanges the memory of two segments that hold the same rows, and are not being written.
    Swap([SegmentId; 2]),
    /// Brings a view's codes up to a new centre, so that no search has to.
    Encode(Arc<RowSet>),
    /// Has the narrow codes that a view lacks made in the background.
    Project(Arc<RowSet>),
    Free(SegmentId),
    Session(SessionCommand),
    /// Gives the cell of each row, on a back end that can.
    Assign(Arc<RowSet>, Arc<Centroids>, Vec<Row>, Reply<Vec<u32>>),
    WaitUntilFreed(Reply<()>),
    Fault,
}

pub(crate) struct Create {
    pub id: SegmentId,
    pub field: DenseField,
    pub capacity: u32,
    pub purpose: Purpose,
    /// Where the vectors of a split segment go.
    pub host: Option<Box<HostRows>>,
}

/// At least one row, for consecutive rows of a segment.
pub(crate) enum Write {
    Upload { vectors: Matrix, tags: Vec<RowTag> },
    Repack { from: SegmentId, rows: Vec<u32> },
}

pub(crate) struct Fill {
    pub to: SegmentId,
    pub first: u32,
    pub write: Write,
    pub centre: Arc<Centre>,
    pub coding: Coding,
    pub reply: Reply<()>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are searches, which should cost no allocation")]
pub(crate) enum SessionCommand {
    Open(SessionId, SessionShape, Reply<Exported>),
    /// Queues a search once the `ready` event completes, or very soon fails it as not ready.
    Run(SessionId, Request),
    /// Answers when the `ready` event completes, or at the deadline.
    Await(Arc<OpenSession>, Instant, Reply<()>),
    /// Gives the values of these queries.
    Read(Arc<OpenSession>, Vec<usize>, Reply<Vec<f32>>),
    Close(SessionId),
}

/// Keeps a session's memory, which is freed after the last search that holds this.
#[derive(Debug)]
pub(crate) struct OpenSession {
    pub id: SessionId,
    pub queue: Arc<Queue>,
    pub latest_turn: AtomicU64,
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        self.queue.send(Command::Session(SessionCommand::Close(self.id)));
    }
}

/// What a request from a session has, besides its [`Search`](crate::Search).
pub(crate) struct SessionRequest {
    pub open: Arc<OpenSession>,
    pub has_bitmap: bool,
    pub search: SessionSearch,
}

impl SessionRequest {
    /// Fails once a later search has the buffers, since one that its client gave up on must not write over them.
    pub fn batch(&self, part: Range<usize>) -> Result<SessionBatch<'_>> {
        let SessionSearch { turn, count, offset, k, ref ids, .. } = self.search;
        if self.open.latest_turn.load(Ordering::Relaxed) != turn {
            return Err(SessionError::Overtaken.into());
        }
        Ok(SessionBatch { id: self.open.id, part, count, offset, k, has_bitmap: self.has_bitmap, ids })
    }
}
