//! Changes to points.

use serde::Deserialize;
use serde_json::value::RawValue;
use truenear_core::limits::{FIELDS_MAX, IDS_MAX, UNSET_KEYS_MAX};
use truenear_core::{DEFAULT_FIELD, Members, PointId, RequestError};

use super::json::by_kind;
use super::{Key, List, ShardKeys, Vector, Vectors, Where};
use crate::error::{Error, Result};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Upsert(Upsert),
    Delete(Selection),
    SetPayload(SetPayload),
    OverwritePayload(SetPayload),
    DeletePayload(DeletePayload),
    ClearPayload(Selection),
    UpdateVectors(UpdateVectors),
    DeleteVectors(DeleteVectors),
}

impl Update {
    pub fn shard_key_mut(&mut self) -> &mut Option<ShardKeys> {
        match self {
            Self::Upsert(Upsert { shard_key, .. })
            | Self::UpdateVectors(UpdateVectors { shard_key, .. })
            | Self::Delete(Selection { shard_key, .. })
            | Self::ClearPayload(Selection { shard_key, .. })
            | Self::SetPayload(SetPayload { shard_key, .. })
            | Self::OverwritePayload(SetPayload { shard_key, .. })
            | Self::DeletePayload(DeletePayload { shard_key, .. })
            | Self::DeleteVectors(DeleteVectors { shard_key, .. }) => shard_key,
        }
    }

    /// Every id in the update and in its filter.
    pub fn ids_mut(&mut self) -> impl Iterator<Item = &mut PointId> {
        let (written, listed, filter) = match self {
            Self::Upsert(Upsert { points, update_filter, .. })
            | Self::UpdateVectors(UpdateVectors { points: List(points), update_filter, .. }) => {
                (Some(points), None, update_filter)
            }
            Self::Delete(Selection { points, filter, .. })
            | Self::ClearPayload(Selection { points, filter, .. })
            | Self::SetPayload(SetPayload { points, filter, .. })
            | Self::OverwritePayload(SetPayload { points, filter, .. })
            | Self::DeletePayload(DeletePayload { points, filter, .. })
            | Self::DeleteVectors(DeleteVectors { points, filter, .. }) => {
                (None, points.as_mut().map(|list| &mut list.0), filter)
            }
        };
        let written = written.into_iter().flatten().map(|point| &mut point.id);
        written.chain(listed.into_iter().flatten()).chain(Where::ids_mut(filter))
    }
}

#[derive(Debug, Deserialize)]
pub struct Point {
    pub id: PointId,
    #[serde(alias = "vectors")]
    pub vector: Vectors,
    pub payload: Option<Box<RawValue>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateMode {
    Upsert,
    InsertOnly,
    UpdateOnly,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "UpsertBody")]
pub struct Upsert {
    pub points: Vec<Point>,
    pub update_filter: Option<Where>,
    pub update_mode: Option<UpdateMode>,
    pub shard_key: Option<ShardKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UpsertBody {
    points: Option<List<Point, IDS_MAX>>,
    batch: Option<Columns>,
    update_filter: Option<Where>,
    update_mode: Option<UpdateMode>,
    shard_key: Option<ShardKeys>,
}

impl TryFrom<UpsertBody> for Upsert {
    type Error = Error;

    fn try_from(body: UpsertBody) -> Result<Self> {
        let points = match (body.points, body.batch) {
            (Some(points), None) => points.0,
            (None, Some(columns)) => columns.into_points()?,
            _ => return Err(Error::malformed("an upsert", "it needs exactly one of `points` and `batch`")),
        };
        Ok(Self {
            points,
            update_filter: body.update_filter,
            update_mode: body.update_mode,
            shard_key: body.shard_key,
        })
    }
}

#[derive(Deserialize)]
struct Columns {
    ids: List<PointId, IDS_MAX>,
    vectors: VectorColumns,
    payloads: Option<List<Option<Box<RawValue>>, IDS_MAX>>,
}

struct VectorColumns(Vec<(String, List<Vector, IDS_MAX>)>);

by_kind! {
    VectorColumns, "an array of vectors, or an object with such an array for each name",
    array(column: List<Vector, IDS_MAX>) => Ok(VectorColumns(vec![(DEFAULT_FIELD.to_owned(), column)])),
    object(named: Members<List<Vector, IDS_MAX>>) => Ok(VectorColumns(named.0)),
}

impl Columns {
    fn into_points(self) -> Result<Vec<Point>> {
        let point = |id| Point { id, vector: Vectors::default(), payload: None };
        let mut points: Vec<_> = self.ids.0.into_iter().map(point).collect();
        let ids = (points.len(), "ids");
        for (name, List(column)) in self.vectors.0 {
            // Each point gets a copy of the name.
            if name != DEFAULT_FIELD {
                truenear_core::check_field_name(&name)?;
            }
            RequestError::check_count((column.len(), "vectors"), ids)?;
            points.iter_mut().zip(column).for_each(|(point, row)| point.vector.0.push((name.clone(), row)));
        }
        if let Some(List(payloads)) = self.payloads {
            RequestError::check_count((payloads.len(), "payloads"), ids)?;
            points.iter_mut().zip(payloads).for_each(|(point, payload)| point.payload = payload);
        }
        Ok(points)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpdateVectors {
    pub points: List<Point, IDS_MAX>,
    pub update_filter: Option<Where>,
    pub shard_key: Option<ShardKeys>,
}

/// Declares a request with its own members, and those that choose its points.
macro_rules! selecting {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $member:ident: $kind:ty),* }) => {
        $(#[$doc])*
        #[derive(Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$attribute])* pub $member: $kind,)*
            pub points: Option<List<PointId, IDS_MAX>>,
            pub filter: Option<Where>,
            pub shard_key: Option<ShardKeys>,
        }
    };
}

selecting!(Selection {});
selecting!(SetPayload { payload: Box<RawValue>, key: Option<Key> });
selecting!(DeletePayload { keys: List<Key, UNSET_KEYS_MAX> });
selecting!(DeleteVectors { #[serde(alias = "vectors")] vector: List<String, FIELDS_MAX> });
