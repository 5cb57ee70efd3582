//! Writes while they wait: what each asks for, and the order in which they are grouped.

mod order;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;
use truenear_core::filter::Condition;
use truenear_core::work::{self, Work};
use truenear_core::{
    Charge, Filter, PayloadEdit, PointBatch, PointId, Schema, Selector, WriteCondition, WriteMode, Written,
    cost_of_copy, cost_of_ids, offload,
};

use self::order::Place;
pub use self::order::WriteOrder;
use crate::access::Scope;
use crate::journal::Upload;
use crate::{Deadline, EngineError, Result};

/// A group takes no further write past this size, which is far more than is needed to amortise a sync.
pub const GROUP_BYTES_MAX: usize = 64 << 20;
/// What a queued write holds besides its data.
pub const OVERHEAD_BYTES: usize = 512;

/// One atomic change that a client asks for.
pub enum Write {
    /// Writes whole points, dropping any vector or payload that they had before.
    Upsert(PointBatch, WriteMode),
    /// Upserts the points that meet the condition.
    UpsertIf(PointBatch, WriteCondition),
    /// Replaces only the vectors given, of the points that pass the filter. Every point must exist.
    UpdateVectors(PointBatch, Option<Arc<Filter>>),
    /// Drops the points' vectors in these fields, dense or sparse.
    DeleteVectors(Selector, Vec<String>),
    Delete(Selector),
    EditPayloads(Selector, PayloadEdit),
}

impl Write {
    /// The two writes that delete the points which pass `filter` and are not among `points`, and then upsert those.
    pub fn replace(points: PointBatch, mode: WriteMode, filter: Arc<Filter>) -> Vec<Self> {
        let others = offload(cost_of_ids(points.ids.len()), || Filter {
            must: vec![Condition::Filter(Arc::unwrap_or_clone(filter))],
            must_not: vec![Condition::HasId(points.ids.clone())],
            ..Filter::default()
        });
        vec![Self::Delete(Selector::Filter(Arc::new(others))), Self::Upsert(points, mode)]
    }

    fn selector(&self) -> Option<&Selector> {
        match self {
            Self::Delete(points) | Self::EditPayloads(points, _) | Self::DeleteVectors(points, _) => {
                Some(points)
            }
            Self::Upsert(..) | Self::UpsertIf(..) | Self::UpdateVectors(..) => None,
        }
    }

    pub(crate) fn filter(&self) -> Option<&Arc<Filter>> {
        match (self, self.selector()) {
            (Self::UpsertIf(_, WriteCondition { filter, .. }) | Self::UpdateVectors(_, filter), _) => {
                filter.as_ref()
            }
            (_, Some(Selector::Filter(filter))) => Some(filter),
            _ => None,
        }
    }

    /// The vector fields that it names, with repeats.
    fn fields(&self) -> Vec<&String> {
        let mut names = match self {
            Self::Upsert(points, _) | Self::UpsertIf(points, _) | Self::UpdateVectors(points, _) => points
                .vectors
                .iter()
                .map(|it| &it.field)
                .chain(points.sparse.iter().map(|it| &it.field))
                .collect(),
            Self::DeleteVectors(_, fields) => fields.iter().collect(),
            Self::Delete(_) | Self::EditPayloads(..) => Vec::new(),
        };
        for leaf in self.filter().iter().flat_map(|filter| filter.leaves()) {
            if let Condition::HasVector(name) = leaf {
                names.push(name);
            }
        }
        names
    }

    /// Whether it chooses its points by more than their ids.
    fn scans(&self) -> bool {
        self.filter().is_some() || matches!(self.selector(), Some(Selector::All))
    }

    /// Roughly the memory that it holds while it waits.
    pub(crate) fn bytes(&self) -> usize {
        let selected = |points: &Selector| match points {
            Selector::Ids(ids) | Selector::Existing(ids) => ids.bytes(),
            Selector::Filter(filter) => size_of::<PointId>() * filter.ids().count(),
            Selector::All => 0,
        };
        match self {
            Self::Upsert(points, _) | Self::UpsertIf(points, _) | Self::UpdateVectors(points, _) => {
                points.bytes()
            }
            Self::Delete(points) | Self::DeleteVectors(points, _) => selected(points),
            Self::EditPayloads(points, edit) => selected(points) + edit.bytes(),
        }
    }
}

/// What each write of a request did.
pub type Answer = Result<Vec<Written>>;

/// The checked writes of one request, which share a commit.
pub struct WriteRequest {
    pub writes: Vec<Write>,
    /// What they were checked against.
    pub schema: Arc<Schema>,
    /// Those that went ahead to a cluster's bucket, by position.
    pub uploads: Vec<(usize, Upload)>,
    /// The tenant that asks for it, if one does.
    pub scope: Option<Arc<Scope>>,
    pub deadline: Deadline,
    pub place: Option<Place>,
    pub charge: Charge,
}

impl WriteRequest {
    /// Refuses it if a field that it names has been removed or replaced since it was checked.
    pub fn check_fields(&self, now: &Arc<Schema>) -> Result<()> {
        let is_kept = |name: &String| {
            self.schema.dense.get(name) == now.dense.get(name)
                && self.schema.sparse.contains_key(name) == now.sparse.contains_key(name)
        };
        let fits = Arc::ptr_eq(&self.schema, now) || self.writes.iter().flat_map(Write::fields).all(is_kept);
        if fits { Ok(()) } else { Err(EngineError::FieldGone) }
    }

    fn unfinished_upload(&self) -> Option<&Upload> {
        self.uploads.iter().map(|(_, upload)| upload).find(|upload| upload.get().is_none())
    }
}

pub struct QueuedWrite {
    pub request: WriteRequest,
    pub work: Work,
    reply: oneshot::Sender<Answer>,
}

impl QueuedWrite {
    pub fn is_cancelled(&self) -> bool {
        self.reply.is_closed()
    }

    /// The cost of resolving it. A short write that chooses points by a filter, or edits many, can take long.
    pub fn cost(&self) -> usize {
        let is_long = |write: &Write| {
            write.scans() || (matches!(write, Write::EditPayloads(..)) && write.bytes() > 2048)
        };
        let WriteRequest { writes, charge, .. } = &self.request;
        if writes.iter().any(is_long) { usize::MAX } else { cost_of_copy(charge.bytes()) }
    }

    pub fn answer(mut self, answer: Answer) {
        self.request.place.iter_mut().for_each(|place| place.is_stored = answer.is_ok());
        // The budget is free by the time the client can send its next write.
        drop((self.request.charge, self.work));
        let _ = self.reply.send(answer);
    }
}

#[derive(Default)]
pub struct WriteQueue {
    waiting: Mutex<Waiting>,
    idle: Condvar,
}

#[derive(Default)]
struct Waiting {
    writes: VecDeque<QueuedWrite>,
    draining: bool,
    closed: bool,
}

impl WriteQueue {
    /// Queues a write. Returns where its answer will arrive, and whether the caller must start to drain the queue.
    pub fn push(&self, request: WriteRequest) -> Result<(oneshot::Receiver<Answer>, bool)> {
        let (reply, answer) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        if waiting.closed {
            return Err(EngineError::ShuttingDown);
        }
        waiting.writes.push_back(QueuedWrite { request, work: Work::current(), reply });
        Ok((answer, !std::mem::replace(&mut waiting.draining, true)))
    }

    /// Takes no more writes, and blocks until those queued are done.
    pub fn close(&self) {
        let mut waiting = self.waiting.lock();
        waiting.closed = true;
        self.idle.wait_while(&mut waiting, |waiting| waiting.draining);
    }

    /// The next writes to commit together. With none, the drain is over.
    pub fn next_group(&self) -> Vec<QueuedWrite> {
        let mut waiting = self.waiting.lock();
        // A group is formed only once its first request can go, and takes those that are ready by then.
        while let Some(upload) = waiting.writes.front().and_then(|it| it.request.unfinished_upload().cloned())
        {
            MutexGuard::unlocked(&mut waiting, || work::idle(|| _ = upload.wait()));
        }
        let mut group = Vec::new();
        let mut bytes = 0;
        // A request with a filter leads its group, so the only unpublished changes that a filter meets are its own.
        while let Some(queued) = waiting.writes.pop_front_if(|QueuedWrite { request, .. }| {
            let can_join =
                || !request.writes.iter().any(Write::scans) && request.unfinished_upload().is_none();
            group.is_empty() || (bytes + request.charge.bytes() <= GROUP_BYTES_MAX && can_join())
        }) {
            bytes += queued.request.charge.bytes();
            group.push(queued);
        }
        if group.is_empty() {
            self.end_drain(&mut waiting);
        }
        group
    }

    /// Ends the drain early. The writes that are waiting fail.
    pub fn abandon(&self) {
        self.end_drain(&mut self.waiting.lock());
    }

    fn end_drain(&self, waiting: &mut Waiting) {
        waiting.writes.clear();
        waiting.draining = false;
        self.idle.notify_all();
    }
}
