//! The names of the objects in the bucket.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Names the parts of one [`Blob`](crate::Blob).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, prost::Message)]
#[serde(deny_unknown_fields)]
pub struct BlobId {
    /// The term in which it was written, or 0 if that was before the cluster began.
    #[prost(uint64, tag = 1)]
    pub term: u64,
    #[prost(fixed64, tag = 2)]
    pub nonce: u64,
}

/// The name of an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Head,
    Slot(u64),
    /// A part of a blob, by its index.
    Data(BlobId, u32),
    /// The heartbeat of a term.
    Beat(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Folder {
    Log,
    Data,
    Beat,
}

impl Folder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Data => "data",
            Self::Beat => "beat",
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => f.write_str("head"),
            Self::Slot(number) => write!(f, "log/{number:020}"),
            Self::Data(BlobId { term, nonce }, part) => write!(f, "data/{term:020}/{nonce:016x}-{part}"),
            Self::Beat(term) => write!(f, "beat/{term:020}"),
        }
    }
}

impl FromStr for Key {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let parse = || match *name.split(['/', '-']).collect::<Vec<_>>() {
            ["head"] => Some(Self::Head),
            ["log", number] => number.parse().ok().map(Self::Slot),
            ["beat", term] => term.parse().ok().map(Self::Beat),
            ["data", term, nonce, part] => {
                let id = BlobId { term: term.parse().ok()?, nonce: u64::from_str_radix(nonce, 16).ok()? };
                Some(Self::Data(id, part.parse().ok()?))
            }
            _ => None,
        };
        parse().filter(|key| key.to_string() == name).ok_or(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_keys() {
        for key in
            [Key::Head, Key::Slot(7), Key::Beat(u64::MAX), Key::Data(BlobId { term: 3, nonce: 10 }, 12)]
        {
            assert_eq!(key.to_string().parse(), Ok(key));
        }
        for foreign in ["log/7", "log/notes.txt", "data/3/a-1", "head/x", ""] {
            assert_eq!(foreign.parse::<Key>(), Err(()), "{foreign}");
        }
    }
}
