//! From labels to the points of a reply: ids from memory, payloads from disk, vectors from the device.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{
    Detail, FieldVectors, Label, Matrix, Points, RequestError, SparseVectors, cost_of_ids, offload, work,
};
use truenear_store::PayloadRef;
use truenear_table::Row;

use crate::error::check_deadline;
use crate::view::View;
use crate::{Deadline, EngineError, Result};

/// Reading this many bytes of payloads takes no turn on a core. It is a wait for the disk, or if they are in memory,
/// hardly longer than a move to another thread.
const SHORT_READ_BYTES: usize = 1 << 20;
/// Finding a payload takes about as long as reading this many bytes of it.
const PAYLOAD_BYTES_EXTRA: usize = 4096;

/// The points of a reply, and which of them need more than an id.
pub struct Wanted {
    pub labels: Vec<Label>,
    /// Ascending ranges of `labels`.
    pub details: Vec<(Range<usize>, Detail)>,
    /// Whether every point gets its version, even without its payload.
    pub all_versions: bool,
}

impl Wanted {
    pub fn all(labels: Vec<Label>, detail: Detail) -> Self {
        let details = (detail != Detail::default()).then_some((0..labels.len(), detail));
        Self { labels, details: details.into_iter().collect(), all_versions: false }
    }

    /// The place and label of each point whose detail passes `test`.
    fn having(&self, test: fn(Detail) -> bool) -> impl Iterator<Item = (usize, Label)> {
        let ranges = self.details.iter().filter(move |(_, detail)| test(*detail));
        ranges.flat_map(|(range, _)| range.clone()).map(|at| (at, self.labels[at]))
    }

    fn reply_bytes(&self, view: &View) -> usize {
        let texts =
            self.labels.iter().take_while(|_| view.has_text_ids()).map(|&label| id_bytes(view, label));
        let details = self.details.iter().flat_map(|(range, detail)| {
            self.labels[range.clone()].iter().map(|&label| detail_bytes(view, label, *detail))
        });
        texts.chain(details).sum()
    }
}

/// A point's share of the limit on a reply's bytes.
pub fn point_bytes(view: &View, label: Label, detail: Detail) -> usize {
    id_bytes(view, label) + detail_bytes(view, label, detail)
}

fn id_bytes(view: &View, label: Label) -> usize {
    view.text_id(label).map_or(0, |id| id.len())
}

/// Vectors count as float32, as the device gives them.
fn detail_bytes(view: &View, label: Label, detail: Detail) -> usize {
    let fields = view.fields.iter().filter(|_| detail.vectors);
    let vectors: usize = fields.map(|field| field.value_count(label) * size_of::<f32>()).sum();
    let sparse = view.sparse.iter().filter(|_| detail.vectors).filter_map(|field| field.vector(label));
    let sparse: usize = sparse.map(|vector| vector.stored().len()).sum();
    vectors + sparse + if detail.payload { view.slot(label).payload.bytes() as usize } else { 0 }
}

/// What can be had from memory, and where the rest is.
struct Located {
    points: Points,
    /// Of all that the reply will hold.
    bytes: usize,
    /// One for each point, if any payload is wanted.
    payloads: Vec<PayloadRef>,
    /// For each field, the point of each vector that is wanted, and each point's row. Empty if none do.
    rows: Vec<(Vec<u32>, Vec<Row>)>,
}

fn locate(view: &View, wanted: &Wanted) -> Result<Located> {
    if view.scope.as_ref().is_some_and(|scope| !wanted.labels.iter().all(|&label| scope.passes(label))) {
        return Err(EngineError::Internal("a point of the reply is outside the caller's scope"));
    }
    let what = "the payloads, vectors and string ids of the reply";
    let bytes = wanted.reply_bytes(view);
    RequestError::check_size(what, bytes, REPLY_BYTES_MAX)?;
    let mut points = Points { ids: view.ids(&wanted.labels), ..Points::default() };
    let (mut payloads, mut rows) = (Vec::new(), Vec::new());
    if wanted.details.iter().any(|(_, detail)| detail.payload) {
        payloads.resize(wanted.labels.len(), PayloadRef::EMPTY);
        points.versions.resize(wanted.labels.len(), 0);
        for (at, label) in wanted.having(|detail| detail.payload) {
            let slot = view.slot(label);
            (payloads[at], points.versions[at]) = (slot.payload, slot.version);
        }
    }
    if wanted.all_versions {
        points.versions = wanted.labels.iter().map(|&label| view.slot(label).version).collect();
    }
    if wanted.details.iter().any(|(_, detail)| detail.vectors) {
        points.schema = Some(view.schema.clone());
        rows.extend(view.fields.iter().map(|field| {
            let asking = wanted.having(|detail| detail.vectors);
            let (mut owners, mut rows) = (Vec::new(), Vec::new());
            for (at, label) in asking {
                owners.extend(repeat_n(at as u32, field.length(label)));
                rows.extend(field.row(label));
            }
            (owners, rows)
        }));
        for (name, field) in view.schema.sparse.keys().zip(&view.sparse) {
            let asking = wanted.having(|detail| detail.vectors);
            let vectors = asking.filter_map(|(at, label)| Some((at as u32, field.vector(label)?.clone())));
            points.sparse.push(SparseVectors { field: name.clone(), vectors: vectors.collect() });
        }
        points.sparse.retain(|field| !field.vectors.is_empty());
    }
    Ok(Located { points, bytes, payloads, rows })
}

/// Refuses a reply past the limit on bytes before it reads any of them.
pub async fn fetch(view: &Arc<View>, wanted: Wanted, deadline: Deadline) -> Result<Points> {
    let detailed: usize = wanted.details.iter().map(|(range, _)| range.len()).sum();
    // Integer ids are mapped several times faster than anything else is looked up.
    let mapping =
        cost_of_ids(wanted.labels.len()) / if view.has_text_ids() || wanted.all_versions { 1 } else { 8 };
    let Located { mut points, bytes, payloads, rows } =
        offload(mapping + cost_of_ids(detailed), || locate(view, &wanted))?;
    work::reserve_reply(bytes + points.len() * size_of::<(u64, f32)>())?;

    let is_long = bytes + PAYLOAD_BYTES_EXTRA * payloads.len() > SHORT_READ_BYTES;
    if payloads.iter().all(|payload| payload.is_empty()) {
        points.payloads.resize(payloads.len(), Default::default());
    } else if !is_long && let Some(cached) = view.payloads.read_cached(&payloads) {
        points.payloads = cached;
    } else {
        let view = view.clone();
        let read = move || check_deadline(deadline).and_then(|()| view.read_payloads(&payloads));
        points.payloads = if is_long { work::run(read).await } else { work::block(read).await }?;
    }

    for (field, ((name, dense), (owners, rows))) in view.schema.dense.iter().zip(rows).enumerate() {
        if rows.is_empty() {
            continue;
        }
        let values = view.gather(field, rows, deadline).await?;
        let matrix =
            Matrix::from_f32(dense.dimension, values).ok_or(EngineError::Internal("a gather is ragged"))?;
        let cost = if dense.storage == matrix.storage() { 0 } else { matrix.bytes().len() / 2 };
        let matrix = offload(cost, || matrix.to_storage(dense.storage));
        points.vectors.push(FieldVectors { field: name.clone(), points: owners, matrix });
    }
    Ok(points)
}
