//! Changes to points, from their messages. A call of its own and an entry of a batch share their members.

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::points_update_operation::Operation;

use super::filter;
use super::values::{each, enumerated, id, keys, needed, payload, shard_keys, vectors};
use crate::error::Result;
use crate::request::{
    DeletePayload, DeleteVectors, Key, List, Point, Selection, SetPayload, Update, UpdateMode, UpdateVectors,
    Upsert,
};

/// Declares how each call's message, and the batch entry with the same members, becomes an update.
macro_rules! updates {
    ($($name:ident($call:ident | $entry:ident) = |$message:ident| $update:expr;)*) => {
        $(pub fn $name($message: pb::$call) -> Result<Update> {
            keyed($update, $message.shard_key_selector)
        })*

        #[expect(deprecated, reason = "older clients send these")]
        pub fn entry(entry: pb::PointsUpdateOperation) -> Result<Update> {
            Ok(match needed("operation", entry.operation)? {
                $(Operation::$entry($message) => keyed($update, $message.shard_key_selector)?,)*
                Operation::DeleteDeprecated(points) => Update::Delete(selection(Some(points))?),
                Operation::ClearPayloadDeprecated(points) => Update::ClearPayload(selection(Some(points))?),
            })
        }
    };
}

updates! {
    upsert(UpsertPoints | Upsert) = |it| Update::Upsert(Upsert {
        points: each(it.points, point)?,
        update_filter: filter::read(it.update_filter)?,
        update_mode: it.update_mode.map(update_mode).transpose()?,
        shard_key: None,
    });
    delete(DeletePoints | DeletePoints) = |it| Update::Delete(selection(it.points)?);
    set_payload(SetPayloadPoints | SetPayload) = |it| {
        Update::SetPayload(setting(payload(&it.payload), it.key, it.points_selector)?)
    };
    overwrite_payload(SetPayloadPoints | OverwritePayload) = |it| {
        Update::OverwritePayload(setting(payload(&it.payload), it.key, it.points_selector)?)
    };
    delete_payload(DeletePayloadPoints | DeletePayload) = |it| {
        let Selection { points, filter, shard_key } = selection(it.points_selector)?;
        Update::DeletePayload(DeletePayload { keys: keys(it.keys)?, points, filter, shard_key })
    };
    clear_payload(ClearPayloadPoints | ClearPayload) = |it| Update::ClearPayload(selection(it.points)?);
    update_vectors(UpdatePointVectors | UpdateVectors) = |it| Update::UpdateVectors(UpdateVectors {
        points: each(it.points, |given| point(pb::PointStruct { id: given.id, vectors: given.vectors, ..Default::default() }))?,
        update_filter: filter::read(it.update_filter)?,
        shard_key: None,
    });
    delete_vectors(DeletePointVectors | DeleteVectors) = |it| {
        let Selection { points, filter, shard_key } = selection(it.points_selector)?;
        let vector = List(needed("vectors", it.vectors)?.names);
        Update::DeleteVectors(DeleteVectors { vector, points, filter, shard_key })
    };
}

fn keyed(mut update: Update, selector: Option<pb::ShardKeySelector>) -> Result<Update> {
    *update.shard_key_mut() = shard_keys(selector)?;
    Ok(update)
}

fn point(point: pb::PointStruct) -> Result<Point> {
    Ok(Point {
        id: id(needed("id", point.id)?)?,
        vector: vectors(point.vectors)?,
        payload: (!point.payload.is_empty()).then(|| payload(&point.payload)),
    })
}

fn update_mode(number: i32) -> Result<UpdateMode> {
    Ok(match enumerated("update_mode", number)? {
        pb::UpdateMode::Upsert => UpdateMode::Upsert,
        pb::UpdateMode::InsertOnly => UpdateMode::InsertOnly,
        pb::UpdateMode::UpdateOnly => UpdateMode::UpdateOnly,
    })
}

fn selection(selector: Option<pb::PointsSelector>) -> Result<Selection> {
    use pb::points_selector::PointsSelectorOneOf as Kind;
    let (points, filter) = match needed("points", selector.and_then(|it| it.points_selector_one_of))? {
        Kind::Points(list) => (Some(each(list.ids, id)?), None),
        Kind::Filter(given) => (None, filter::read(Some(given))?),
    };
    Ok(Selection { points, filter, shard_key: None })
}

fn setting(
    payload: Box<serde_json::value::RawValue>,
    key: Option<String>,
    selector: Option<pb::PointsSelector>,
) -> Result<SetPayload> {
    let Selection { points, filter, shard_key } = selection(selector)?;
    Ok(SetPayload { payload, key: key.as_deref().map(Key::parse).transpose()?, points, filter, shard_key })
}
