//! Point ids.

use std::fmt;
use std::sync::Arc;

/// A point's id. Integers order before strings, and strings order by their bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PointId {
    Int(u64),
    Text(Arc<str>),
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
