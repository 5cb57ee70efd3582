//! What a caller may do on the server, and so in each collection.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use truenear_core::Quoted;

use super::{AccessError, Scope};

/// Its serialised form is the `access` claim of a token.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Permissions {
    /// Reads everything.
    Read,
    /// Does everything.
    Manage,
    /// Reaches only these collections, and creates or drops none.
    Collections(Arc<[Grant]>),
}

/// Access to one collection.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
// A misspelt `payload` must not open the whole collection.
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// A collection, or an alias that stands for whichever collection it names at the time.
    pub collection: String,
    pub access: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Arc<Scope>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    #[serde(rename = "r")]
    Read,
    /// Reads and writes points, but takes no snapshot and changes no index.
    #[serde(rename = "prw")]
    Points,
    #[serde(rename = "rw")]
    Write,
}

impl Permissions {
    /// Passes if it may write anything at all.
    pub fn check_some_write(&self) -> Result<(), AccessError> {
        match self {
            Self::Manage => Ok(()),
            Self::Collections(grants) if grants.iter().any(|grant| grant.access != Mode::Read) => Ok(()),
            Self::Read | Self::Collections(_) => Err(AccessError::ReadOnly),
        }
    }

    /// For reading what concerns the whole server, such as its metrics.
    pub fn check_server_read(&self) -> Result<(), AccessError> {
        if matches!(self, Self::Collections(_)) { Err(AccessError::WholeServer) } else { Ok(()) }
    }

    /// For creating, configuring and dropping collections, and for changing aliases.
    pub fn check_manage(&self) -> Result<(), AccessError> {
        self.check_server_read().and_then(|()| self.check_some_write())
    }

    /// The rights in the collection with this name or alias. `own_name` resolves aliases.
    pub(crate) fn rights<'a>(
        &'a self,
        name: &'a str,
        own_name: impl Fn(&'a str) -> &'a str,
    ) -> Result<Rights, AccessError> {
        let grants = match self {
            Self::Read => return Ok(Rights { mode: Mode::Read, scope: None }),
            Self::Manage => return Ok(Rights { mode: Mode::Write, scope: None }),
            Self::Collections(grants) => grants,
        };
        let exact = grants.iter().find(|grant| grant.collection == name);
        let grant =
            exact.or_else(|| grants.iter().find(|grant| own_name(&grant.collection) == own_name(name)));
        let grant = grant.ok_or_else(|| AccessError::NoGrant(name.to_owned()))?;
        Ok(Rights { mode: grant.access, scope: grant.payload.clone() })
    }
}

impl Serialize for Permissions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Read => serializer.serialize_str("r"),
            Self::Manage => serializer.serialize_str("m"),
            Self::Collections(grants) => grants.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Permissions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let grants = match Value::deserialize(deserializer)? {
            word if word == "r" => return Ok(Self::Read),
            word if word == "m" => return Ok(Self::Manage),
            list @ Value::Array(_) => Arc::<[Grant]>::deserialize(list).map_err(D::Error::custom)?,
            _ => return Err(D::Error::custom("`access` must be \"r\", \"m\" or a list of collections")),
        };
        let mut names = HashSet::new();
        match grants.iter().find(|grant| !names.insert(grant.collection.as_str())) {
            Some(grant) => {
                Err(D::Error::custom(format!("`access` lists {} twice", Quoted(&grant.collection))))
            }
            None => Ok(Self::Collections(grants.clone())),
        }
    }
}

/// What a caller may do in one collection. Every caller that has any may read the points in its scope.
#[derive(Debug, Clone)]
pub(crate) struct Rights {
    mode: Mode,
    pub scope: Option<Arc<Scope>>,
}

impl Rights {
    pub fn check_write_points(&self) -> Result<(), AccessError> {
        if self.mode == Mode::Read { Err(AccessError::ReadOnly) } else { Ok(()) }
    }

    /// For snapshots.
    pub fn check_read_whole(&self) -> Result<(), AccessError> {
        let is_whole = self.scope.is_none() && self.mode != Mode::Points;
        if is_whole { Ok(()) } else { Err(AccessError::WholeCollection) }
    }

    /// For indexes, settings and compaction.
    pub fn check_write_whole(&self) -> Result<(), AccessError> {
        self.check_write_points().and_then(|()| self.check_read_whole())
    }
}
