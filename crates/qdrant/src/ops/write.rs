//! Changes to points. Each is atomic, and is durable and visible before it is answered.

use serde_json::json;
use truenear_core::limits::IDS_MAX;
use truenear_core::{
    BatchBuilder, Item, Payload, PayloadEdit, PointBatch, PointId, Selector, Sequence, SparseVector,
    WriteCondition, WriteMode, offload,
};
use truenear_engine::{Collection, EngineError, SHARD_KEY_MEMBER, ShardKey, ShardKeyError, Write};

use super::Call;
use super::shard_keys::{check_keeps_keys, runs};
use crate::error::{Error, Result};
use crate::request::{List, Point, Update, UpdateMode, Vector, Where};

impl Call {
    pub async fn update(&self, update: Update) -> Result<Sequence> {
        let call = Self { only_deletes: matches!(update, Update::Delete(_)), ..self.clone() };
        Ok(call.update_batch(vec![update]).await?[0])
    }

    /// Applies updates in order. Neighbours with the same shard keys are one step, and all are checked before the first.
    pub async fn update_batch(&self, updates: Vec<Update>) -> Result<Vec<Sequence>> {
        let (whole, mut steps) = (self.collection()?, Vec::new());
        for (keys, mut updates) in runs(updates, Update::shard_key_mut) {
            let call = self.within(keys);
            let collection = if call.shard_keys.is_some() { call.collection()? } else { whole.clone() };
            call.resolve_ids(Vec::from_iter(updates.iter_mut().flat_map(Update::ids_mut))).await?;
            let keying = match call.chosen_keys(&collection)? {
                Some([key]) => Keying::One(key),
                _ if collection.has_shard_keys()? => Keying::Several,
                _ => Keying::Unkeyed,
            };
            let writes = updates.into_iter().map(|update| prepare(&collection, keying, update));
            let writes = offload(self.bytes, || writes.collect::<Result<Vec<_>>>())?;
            steps.push((collection, writes));
        }
        self.if_strict(&whole, |strict| strict.admit_writes(steps.iter().flat_map(|(_, writes)| writes)))?;
        let mut sequences = Vec::new();
        for (collection, writes) in steps {
            sequences
                .extend(collection.write_all(writes, self.deadline).await?.iter().map(|one| one.sequence));
        }
        Ok(sequences)
    }
}

/// The shard keys that a write's points may have.
#[derive(Clone, Copy)]
enum Keying<'a> {
    Unkeyed,
    One(&'a ShardKey),
    Several,
}

impl<'a> Keying<'a> {
    /// The key for a write that makes whole payloads, which must hold it.
    fn single(self) -> Result<Option<&'a ShardKey>> {
        match self {
            Self::Unkeyed => Ok(None),
            Self::One(key) => Ok(Some(key)),
            Self::Several => Err(EngineError::from(ShardKeyError::Needed).into()),
        }
    }

    fn replacing(self, json: &[u8]) -> Result<PayloadEdit> {
        let edit = PayloadEdit::replace(json)?;
        let Some(key) = self.single()? else { return Ok(edit) };
        let keying = PayloadEdit::merge(json!({SHARD_KEY_MEMBER: key}).to_string().as_bytes(), None)?;
        let keyed = edit.apply(&Payload::default()).and_then(|payload| keying.apply(&payload));
        Ok(PayloadEdit::replace(keyed.map_err(|fault| fault.of(Item::Member("payload")))?.json())?)
    }
}

fn prepare(collection: &Collection, keying: Keying, update: Update) -> Result<Write> {
    if !matches!(keying, Keying::Unkeyed) {
        check_keeps_keys(&update)?;
    }
    let existing = |points, filter| selector(points, filter, Selector::Existing);
    Ok(match update {
        Update::Upsert(upsert) => {
            keying.single()?;
            let (filter, mode) = (Where::given(upsert.update_filter), upsert.update_mode);
            let (inserts, updates) =
                (mode != Some(UpdateMode::UpdateOnly), mode != Some(UpdateMode::InsertOnly));
            let points = batch(collection, upsert.points)?;
            if filter.is_none() && inserts && updates {
                Write::Upsert(points, WriteMode::Upsert)
            } else {
                Write::UpsertIf(points, WriteCondition { filter, inserts, updates })
            }
        }
        Update::UpdateVectors(mut update) => {
            update.points.0.iter_mut().for_each(|point| point.payload = None);
            Write::UpdateVectors(batch(collection, update.points.0)?, Where::given(update.update_filter))
        }
        Update::Delete(which) => {
            Write::Delete(deletion(selector(which.points, which.filter, Selector::Ids)?))
        }
        Update::SetPayload(set) => {
            let edit = PayloadEdit::merge(set.payload.get().as_bytes(), set.key.map(|key| key.0))?;
            Write::EditPayloads(existing(set.points, set.filter)?, edit)
        }
        Update::OverwritePayload(set) if set.key.is_some() => {
            return Err(Error::unsupported("`key` when overwriting payloads"));
        }
        Update::OverwritePayload(set) => {
            let edit = keying.replacing(set.payload.get().as_bytes())?;
            Write::EditPayloads(existing(set.points, set.filter)?, edit)
        }
        Update::DeletePayload(delete) => {
            let edit = PayloadEdit::remove(delete.keys.0.into_iter().map(|key| key.0).collect())?;
            Write::EditPayloads(existing(delete.points, delete.filter)?, edit)
        }
        Update::ClearPayload(which) => {
            Write::EditPayloads(existing(which.points, which.filter)?, keying.replacing(b"")?)
        }
        Update::DeleteVectors(delete) => {
            Write::DeleteVectors(existing(delete.points, delete.filter)?, delete.vector.0)
        }
    })
}

fn selector(
    points: Option<List<PointId, IDS_MAX>>,
    filter: Option<Where>,
    by_ids: fn(truenear_core::Ids) -> Selector,
) -> Result<Selector> {
    match (points, filter) {
        (Some(ids), None) => Ok(by_ids(ids.0.into_iter().collect())),
        (None, Some(filter)) => Ok(Selector::Filter(filter.0)),
        _ => Err(Error::malformed("the update", "it needs exactly one of `points` and `filter`")),
    }
}

/// The engine will not delete by a filter that asks nothing of a point. In Qdrant that is the way to delete
/// everything, unless the filter's empty clauses pass nothing.
fn deletion(selector: Selector) -> Selector {
    match selector {
        Selector::Filter(filter) if !filter.has_condition() && filter.constant() == Some(true) => {
            Selector::All
        }
        Selector::Filter(filter) if !filter.has_condition() => Selector::Ids(Default::default()),
        selector => selector,
    }
}

fn batch(collection: &Collection, points: Vec<Point>) -> Result<PointBatch> {
    let mut builder = BatchBuilder::new(collection.name(), collection.schema());
    for Point { id, vector, payload } in points {
        builder.push(id.clone(), payload.as_ref().map_or(b"", |json| json.get().as_bytes()), [])?;
        for (name, vector) in &vector.0 {
            match vector {
                Vector::Dense(dense) => builder.push_dense(name, dense)?,
                Vector::Sparse { indices, values } => {
                    let sparse = SparseVector::new(indices, values);
                    builder.push_sparse(name, sparse.map_err(|fault| fault.of(Item::Point(id.clone())))?)?;
                }
            }
        }
    }
    Ok(builder.finish())
}
