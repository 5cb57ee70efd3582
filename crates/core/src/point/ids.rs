//! Lists of ids, packed when they can be.

use serde::{Deserialize, Deserializer, de};

use crate::limits::{ID_BYTES_MAX, IDS_MAX};
use crate::{PointId, RequestError};

impl PointId {
    /// `position` is the id's place in its list, for the error.
    pub fn check(&self, position: usize) -> Result<(), RequestError> {
        match self {
            Self::Text(id) if id.is_empty() || id.len() > ID_BYTES_MAX => {
                Err(RequestError::IdLength { position, bytes: id.len() })
            }
            _ => Ok(()),
        }
    }

    /// The length of a string id, or 0.
    pub fn text_bytes(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }

    /// The ids of a matrix whose rows are numbered from `first_id`.
    pub fn range(first_id: u64, rows: usize) -> Result<Vec<Self>, RequestError> {
        // Checked first, since an id takes more memory than a narrow row does.
        RequestError::check_limit("the number of points in the write", rows, IDS_MAX)?;
        match first_id.checked_add(rows.saturating_sub(1) as u64) {
            Some(_) => Ok((0..rows as u64).map(|row| Self::Int(first_id + row)).collect()),
            None => Err(RequestError::IdOverflow { first_id, rows }),
        }
    }
}

/// A list of ids. Integers alone stay packed, as gRPC carries them and as the engine looks them up.
#[derive(Debug, Clone)]
pub enum Ids {
    Int(Vec<u64>),
    Mixed(Vec<PointId>),
}

impl Ids {
    pub fn len(&self) -> usize {
        match self {
            Self::Int(ids) => ids.len(),
            Self::Mixed(ids) => ids.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Int(ids) => size_of_val(&ids[..]),
            Self::Mixed(ids) => size_of_val(&ids[..]) + ids.iter().map(PointId::text_bytes).sum::<usize>(),
        }
    }

    /// Panics past the end, as indexing does.
    #[inline]
    pub fn at(&self, position: usize) -> PointId {
        match self {
            Self::Int(ids) => PointId::Int(ids[position]),
            Self::Mixed(ids) => ids[position].clone(),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = PointId> {
        (0..self.len()).map(|position| self.at(position))
    }

    #[inline]
    pub fn push(&mut self, id: PointId) {
        match (&mut *self, id) {
            (Self::Int(ids), PointId::Int(id)) => ids.push(id),
            (Self::Int(_), id) => *self = Self::Mixed(self.iter().chain([id]).collect()),
            (Self::Mixed(ids), id) => ids.push(id),
        }
    }

    /// Checks each id, and their number against `limit`. `what` names that number for the error.
    pub fn check(&self, what: &'static str, limit: usize) -> Result<(), RequestError> {
        RequestError::check_limit(what, self.len(), limit)?;
        match self {
            Self::Int(_) => Ok(()),
            Self::Mixed(ids) => ids.iter().enumerate().try_for_each(|(position, id)| id.check(position)),
        }
    }
}

impl Default for Ids {
    fn default() -> Self {
        Self::Int(Vec::new())
    }
}

impl PartialEq for Ids {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl From<Vec<u64>> for Ids {
    fn from(ids: Vec<u64>) -> Self {
        Self::Int(ids)
    }
}

impl From<Vec<PointId>> for Ids {
    fn from(ids: Vec<PointId>) -> Self {
        ids.into_iter().collect()
    }
}

impl<T: Into<PointId>> Extend<T> for Ids {
    fn extend<I: IntoIterator<Item = T>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.push(id.into()));
    }
}

impl<T: Into<PointId>> FromIterator<T> for Ids {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut list = Self::default();
        list.extend(ids);
        list
    }
}

impl<'de> Deserialize<'de> for Ids {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(IdsVisitor)
    }
}

struct IdsVisitor;

impl<'de> de::Visitor<'de> for IdsVisitor {
    type Value = Ids;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array of ids")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Ids, A::Error> {
        let mut ids = Ids::default();
        while let Some(id) = items.next_element()? {
            ids.push(id);
        }
        Ok(ids)
    }
}
