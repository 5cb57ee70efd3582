//! Helpers for the JSON that derived code cannot read, or not without buffering.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use truenear_guard::rest::lists::Capped;

/// Implements `Deserialize` for a type that is written in several ways, by the kind of the JSON value.
/// Each arm names a kind, takes the value as a type of its choice, and gives a `Result` of ours.
macro_rules! by_kind {
    ($target:ty, $expecting:literal, $($kind:ident($value:ident: $from:ty) => $made:expr),* $(,)?) => {
        impl<'de> serde::Deserialize<'de> for $target {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Kinds;

                impl<'de> serde::de::Visitor<'de> for Kinds {
                    type Value = $target;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expecting)
                    }

                    $(by_kind!(@$kind $value: $from => $made);)*
                }

                deserializer.deserialize_any(Kinds)
            }
        }
    };
    (@array $value:ident: $from:ty => $made:expr) => {
        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, array: A) -> Result<Self::Value, A::Error> {
            let array = serde::de::value::SeqAccessDeserializer::new(array);
            let $value: $from = serde::Deserialize::deserialize(array)?;
            $crate::error::Result::<_>::map_err($made, serde::de::Error::custom)
        }
    };
    (@object $value:ident: $from:ty => $made:expr) => {
        fn visit_map<A: serde::de::MapAccess<'de>>(self, object: A) -> Result<Self::Value, A::Error> {
            let object = serde::de::value::MapAccessDeserializer::new(object);
            let $value: $from = serde::Deserialize::deserialize(object)?;
            $crate::error::Result::<_>::map_err($made, serde::de::Error::custom)
        }
    };
    (@$visit:ident $value:ident: $from:ty => $made:expr) => {
        fn $visit<E: serde::de::Error>(self, $value: $from) -> Result<Self::Value, E> {
            $crate::error::Result::<_>::map_err($made, E::custom)
        }
    };
}

pub(super) use by_kind;

/// A member that Qdrant has and Truenear lacks. The error's path names it.
#[derive(Debug, Clone, Copy)]
pub enum Refused {}

impl<'de> Deserialize<'de> for Refused {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom("Truenear does not support this"))
    }
}

/// An array of at most `MAX` items.
#[derive(Debug, Clone)]
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> FromIterator<T> for List<T, MAX> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(Vec::from_iter(items))
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Capped::<T, MAX>::deserialize(deserializer)?;
        items.checked("the number of items").map(Self).map_err(D::Error::custom)
    }
}
