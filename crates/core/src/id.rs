//! Point ids.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use crate::limits::ID_BYTES_MAX;

/// A point's id. Integers order before strings, and strings order by their bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PointId {
    Int(u64),
    Text(Arc<str>),
}

/// A UUID with hyphens and in lower case, if `text` spells one in some other way.
pub fn usual_uuid(text: &str) -> Option<Arc<str>> {
    let mut buffer = Uuid::encode_buffer();
    let usual = &*Uuid::try_parse(text).ok()?.hyphenated().encode_lower(&mut buffer);
    (usual != text).then(|| usual.into())
}

impl From<u64> for PointId {
    fn from(id: u64) -> Self {
        Self::Int(id)
    }
}

impl From<&str> for PointId {
    fn from(id: &str) -> Self {
        Self::Text(id.into())
    }
}

impl fmt::Display for PointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(id) => write!(f, "{id}"),
            Self::Text(id) => write!(f, "{id:?}"),
        }
    }
}

impl Serialize for PointId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Int(id) => serializer.serialize_u64(*id),
            Self::Text(id) => serializer.serialize_str(id),
        }
    }
}

/// Takes an unsigned integer or a string, and never a float. [`PointId::check`] tests the length.
impl<'de> Deserialize<'de> for PointId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor)
    }
}

struct IdVisitor;

impl de::Visitor<'_> for IdVisitor {
    type Value = PointId;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an id: an integer from 0 to {} or a string of 1 to {ID_BYTES_MAX} bytes", u64::MAX)
    }

    fn visit_u64<E: de::Error>(self, id: u64) -> Result<PointId, E> {
        Ok(id.into())
    }

    fn visit_str<E: de::Error>(self, id: &str) -> Result<PointId, E> {
        Ok(id.into())
    }
}
