//! Helpers for the JSON that derived code cannot read, or not without buffering.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
pub(super) use truenear_guard::by_kind;
use truenear_guard::rest::lists::Capped;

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
