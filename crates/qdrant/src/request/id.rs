//! Point ids as Qdrant has them: integers and UUIDs.

use truenear_core::PointId;
use uuid::Uuid;

use super::shapes::by_kind;
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct Id(pub PointId);

impl Id {
    /// Takes any spelling of a UUID, and gives the one that is stored: hyphenated, in lower case.
    pub fn uuid(text: &str) -> Result<Self> {
        let uuid = Uuid::try_parse(text).map_err(|_| Error::NotAnId(text.to_owned()))?;
        Ok(Self(PointId::from(&*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()))))
    }

    pub fn new(id: PointId) -> Result<Self> {
        match id {
            PointId::Int(_) => Ok(Self(id)),
            PointId::Text(text) => Self::uuid(&text),
        }
    }
}

impl From<Id> for PointId {
    fn from(id: Id) -> Self {
        id.0
    }
}

by_kind! {
    Id, "a point id: an unsigned integer or a UUID",
    visit_u64(id: u64) => Ok(Id(id.into())),
    visit_str(text: &str) => Id::uuid(text),
}
