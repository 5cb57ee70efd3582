//! Reading a collection's live points and vectors back.

pub mod liveness;
mod replay;

use std::num::NonZero;
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::{Bytes, BytesMut};
use truenear_core::{DenseField, Matrix, PointId, Sequence, SparseVector};

use crate::error::{During, Flaw, Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::read::replay::{FieldBlock, NONE, Replay, Slot};
use crate::record::PayloadRef;

const BATCH_BYTES: usize = 8 << 20;
const READERS_MAX: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LivePoint {
    pub id: PointId,
    pub payload: PayloadRef,
    /// The sequence of the last mutation that named the point.
    pub version: Sequence,
}

/// What was live in a collection at one moment. It keeps that moment's files on disk.
pub struct Live {
    dir: Arc<CollectionDir>,
    state: Arc<State>,
    points: Vec<Slot>,
    /// By id.
    fields: Vec<Field>,
}

struct Field {
    /// For each row that was written, the index of its point if it is live.
    points: Vec<u32>,
    /// The same without the rows that are on other nodes, if there are any.
    stored: Option<Vec<u32>>,
    /// Those with a live row.
    blocks: Vec<FieldBlock>,
}

impl Field {
    fn points_of(&self, block: &FieldBlock) -> &[u32] {
        &self.stored.as_ref().unwrap_or(&self.points)[block.first_item..][..block.placed.block.rows]
    }

    fn renumber(&mut self, numbers: &[u32]) {
        let all = self.points.iter_mut().chain(self.stored.iter_mut().flatten());
        all.filter(|point| **point != NONE).for_each(|point| *point = numbers[*point as usize]);
    }

    /// Runs of blocks whose stored bytes fit a batch.
    fn batches(&self) -> Vec<&[FieldBlock]> {
        let mut bytes = 0;
        let fits = move |previous: &FieldBlock, next: &FieldBlock| {
            bytes += previous.placed.block.bytes;
            let fits = bytes + next.placed.block.bytes <= BATCH_BYTES;
            bytes = if fits { bytes } else { 0 };
            fits
        };
        self.blocks.chunk_by(fits).collect()
    }
}

/// Live rows, and the index of each one's point.
#[derive(Default)]
struct Batch {
    points: Vec<u32>,
    bytes: BytesMut,
}

impl Live {
    pub(crate) fn read(dir: Arc<CollectionDir>, state: Arc<State>) -> Result<Self> {
        state.check_not_dropped()?;
        let Replay { slots: mut points, heads, rows, blocks, .. } =
            Replay::run(&state.fields, &state.chunks)?;
        let (mut indexes, mut count) = (Vec::with_capacity(points.len()), 0);
        points.retain(|_| {
            let is_live = heads.holds(indexes.len());
            indexes.push(count);
            count += u32::from(is_live);
            is_live
        });
        let fields = rows.into_iter().zip(blocks).map(|(list, blocks)| {
            let mut field = Field { stored: list.stored_owners(), points: list.owners, blocks: Vec::new() };
            field.renumber(&indexes);
            let has_live_row = |block: &FieldBlock| field.points_of(block).iter().any(|&point| point != NONE);
            field.blocks = blocks.into_iter().filter(has_live_row).collect();
            field
        });
        Ok(Self { dir, state, points, fields: fields.collect() })
    }

    pub fn sequence(&self) -> Sequence {
        self.state.sequence
    }

    /// From now on, its vectors come with these numbers in place of their points' indexes.
    pub fn renumber(&mut self, numbers: &[u32]) {
        self.fields.iter_mut().for_each(|field| field.renumber(numbers));
    }

    pub fn point_count(&self) -> usize {
        self.points.len()
    }

    /// How many vectors `field` has, counting each one of a multivector.
    pub fn row_count(&self, field: &str) -> usize {
        let field = self.state.fields.schema.id_of(field).map(|id| &self.fields[id]);
        field.map_or(0, |field| field.points.iter().filter(|&&point| point != NONE).count())
    }

    /// The index of each point that has a vector in `field`, with the number that it has, in the order of writing.
    pub fn lengths(&self, field: &str) -> impl Iterator<Item = (u32, u32)> {
        let owners = self.state.fields.schema.id_of(field).map_or(&[][..], |id| &self.fields[id].points);
        owners.chunk_by(|a, b| a == b).filter(|run| run[0] != NONE).map(|run| (run[0], run.len() as u32))
    }

    /// The points, in no promised order. The nth has index n.
    pub fn points(&self) -> impl ExactSizeIterator<Item = LivePoint> + '_ {
        self.points.iter().map(|slot| LivePoint {
            id: slot.id.clone(),
            payload: slot.payload,
            version: slot.version,
        })
    }

    /// Visits a dense field's vectors in the order in which they were written, with the index of each one's point.
    /// It passes over those that are on other nodes, which [`Self::lengths`] lists too.
    ///
    /// Batches hold whole multivectors, and up to 8 MiB unless one is larger. Other threads read and check them ahead of `visit`.
    pub fn read_vectors<E: From<StoreError>>(
        &self,
        field: &str,
        mut visit: impl FnMut(&[u32], &Matrix) -> Result<(), E>,
    ) -> Result<(), E> {
        let schema = &self.state.fields.schema;
        let known = schema.id_of(field).zip(schema.dense.get(field));
        let (id, &shape) = known.ok_or(StoreError::Misuse("an unknown field was read"))?;
        let field = &self.fields[id];
        let batches = field.batches();
        if let [] | [_] = batches[..] {
            return batches.iter().try_for_each(|blocks| {
                deliver(self.fill(field, blocks, Batch::default())?, shape, &mut visit).map(drop)
            });
        }
        let count = thread::available_parallelism().map_or(1, NonZero::get).min(READERS_MAX);
        thread::scope(|scope| {
            let start =
                |first| self.start_reader(scope, field, batches.iter().copied().skip(first).step_by(count));
            let readers: Vec<Reader> = (0..count).map(start).collect::<Result<_>>()?;
            readers.iter().cycle().take(batches.len()).try_for_each(|reader| {
                let batch = reader.filled.recv().expect("a reader sends each of its batches")?;
                reader.spent.send(deliver(batch, shape, &mut visit)?).ok();
                Ok(())
            })
        })
    }

    /// Visits the sparse vectors in the order in which they were written, each with its field's place in
    /// the schema's sparse fields and the index of its point. It reads the logs again.
    pub fn read_sparse<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(usize, u32, SparseVector) -> Result<(), E>,
    ) -> Result<(), E> {
        let (schema, shapes) = (&self.state.fields.schema, &self.state.fields.shapes);
        // By id: a sparse field's place, and the points of its vectors that have yet to be read.
        let mut unread = vec![(0, &[][..]); self.fields.len()];
        for (place, id) in schema.sparse.keys().filter_map(|name| schema.id_of(name)).enumerate() {
            unread[id] = (place, &self.fields[id].points[..]);
        }
        for chunk in &self.state.chunks {
            if unread.iter().all(|(_, points)| points.is_empty()) {
                break;
            }
            let mut live = Vec::new();
            chunk.visit(shapes, |record, _| {
                let invalid = |fault| record.origin.error(Flaw::Invalid(format!("a sparse vector {fault}")));
                record.visit(|entry, _| {
                    for (field, terms) in entry.sparse_vectors(shapes) {
                        let (place, points) = &mut unread[field];
                        if let Some(&point) = points.split_off_first().filter(|&&point| point != NONE) {
                            live.push((*place, point, SparseVector::from_stored(terms).map_err(invalid)?));
                        }
                    }
                    Ok(())
                })
            })?;
            live.into_iter().try_for_each(|(field, point, vector)| visit(field, point, vector))?;
        }
        Ok(())
    }

    fn start_reader<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        field: &'scope Field,
        batches: impl Iterator<Item = &'scope [FieldBlock]> + Send + 'scope,
    ) -> Result<Reader> {
        let ((send_filled, filled), (spent, take_spent)) = (mpsc::sync_channel(0), mpsc::channel());
        let read = move || {
            for blocks in batches {
                if send_filled
                    .send(self.fill(field, blocks, take_spent.try_recv().unwrap_or_default()))
                    .is_err()
                {
                    return;
                }
            }
        };
        let started = thread::Builder::new().name("vector reader".into()).spawn_scoped(scope, read);
        started.during("start a thread to read", &self.dir.folder.path)?;
        Ok(Reader { filled, spent })
    }

    /// Reads `blocks` over whatever `batch` holds, and closes up the gaps that dead rows leave.
    fn fill(&self, field: &Field, blocks: &[FieldBlock], mut batch: Batch) -> Result<Batch> {
        batch.points.clear();
        batch.bytes.resize(blocks.iter().map(|block| block.placed.block.bytes).sum(), 0);
        let mut end = 0;
        for block in blocks {
            let (start, bytes) = (end, block.placed.block.bytes);
            self.state.chunks[block.chunk]
                .read_block(&block.placed, &mut batch.bytes[start..start + bytes])?;
            let row_bytes = bytes / block.placed.block.rows;
            for (row, &point) in
                field.points_of(block).iter().enumerate().filter(|(_, point)| **point != NONE)
            {
                let from = start + row * row_bytes;
                if from != end {
                    batch.bytes.copy_within(from..from + row_bytes, end);
                }
                end += row_bytes;
                batch.points.push(point);
            }
        }
        batch.bytes.truncate(end);
        Ok(batch)
    }
}

/// A thread that fills batches. Spent ones go back to it, since fresh memory costs more than the read.
struct Reader {
    filled: mpsc::Receiver<Result<Batch>>,
    spent: mpsc::Sender<Batch>,
}

/// Shows a batch to `visit`, and gives back its memory unless `visit` has kept it.
fn deliver<E>(
    Batch { points, bytes }: Batch,
    shape: DenseField,
    visit: &mut impl FnMut(&[u32], &Matrix) -> Result<(), E>,
) -> Result<Batch, E> {
    let bytes = Bytes::from(bytes);
    visit(
        &points,
        &Matrix::new(shape.dimension, shape.storage, bytes.clone()).expect("blocks hold whole rows"),
    )?;
    Ok(Batch { points, bytes: bytes.try_into_mut().unwrap_or_default() })
}
