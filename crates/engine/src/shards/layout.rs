//! Where a collection's shards should be, which is the member `shards` of its settings.
//!
//! No answer depends on it. It tells a node what to load, and whom to ask first.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use truenear_core::RequestError;

use super::Slices;
use crate::{EngineError, Result};

const SHARDS_MAX: usize = 64;
const REPLICAS_MAX: usize = 8;
const REPLICAS_DEFAULT: u32 = 2;

/// The numbers that a request gives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sharding {
    pub shards: Option<u32>,
    pub replicas: Option<u32>,
}

impl Sharding {
    pub(crate) fn check(self) -> Result<(), RequestError> {
        let check = |member, what, number: Option<u32>, limit| {
            number.map_or(Ok(()), |number| RequestError::check_range(member, what, number.into(), limit))
        };
        check("shards", "the number of shards", self.shards, SHARDS_MAX)?;
        check("replicas", "the number of replicas", self.replicas, REPLICAS_MAX)
    }

    /// Whether a collection with this layout has the numbers that are given.
    pub(crate) fn agrees_with(self, layout: Option<&Layout>) -> bool {
        self.shards.is_none_or(|shards| shards as usize == layout.map_or(1, |it| it.nodes.len()))
            && self.replicas.is_none_or(|replicas| Some(replicas) == layout.map(|it| it.replicas))
    }

    /// That of a new collection, with no copy placed yet, unless every node is to hold all of it.
    pub(crate) fn layout(self) -> Result<Option<Layout>, RequestError> {
        self.check()?;
        let (shards, replicas) = (self.shards.unwrap_or(1), self.replicas.unwrap_or(REPLICAS_DEFAULT));
        let is_sharded = shards > 1 || self.replicas.is_some();
        Ok(is_sharded.then(|| Layout { replicas, nodes: vec![Vec::new(); shards as usize] }))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The copies that each shard should have. A cluster with fewer nodes has one on each.
    pub replicas: u32,
    /// For each shard, the addresses of its nodes.
    pub nodes: Vec<Vec<String>>,
}

impl Layout {
    /// `None` unless these are the settings of a sharded collection.
    pub fn of_settings(settings: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Settings {
            shards: Layout,
        }
        let Settings { shards } = serde_json::from_str(settings).ok()?;
        let count = u32::try_from(shards.nodes.len()).ok();
        Sharding { shards: count, replicas: Some(shards.replicas) }.check().ok().map(|()| shards)
    }

    /// The same settings with this layout.
    pub(crate) fn put_in(&self, settings: &str) -> Result<String> {
        let edit = || {
            let mut members: Map<String, Value> =
                serde_json::from_str(if settings.is_empty() { "{}" } else { settings })?;
            members.insert("shards".to_owned(), serde_json::to_value(self)?);
            serde_json::to_string(&members)
        };
        edit().map_err(|_| EngineError::Internal("the collection's settings are not a JSON object"))
    }

    /// Each shard's slices and nodes.
    pub(crate) fn shards(&self) -> impl Iterator<Item = (Slices, &[String])> {
        self.nodes.iter().enumerate().map(|(at, nodes)| (Slices::of_shard(at, self.nodes.len()), &nodes[..]))
    }

    pub(crate) fn slices_on(&self, node: &str) -> Slices {
        let own = self.shards().filter(|(_, nodes)| nodes.iter().any(|other| other == node));
        own.fold(Slices::NONE, |all, (slices, _)| all | slices)
    }

    /// With the numbers that are given. Each new shard begins on the nodes that have most of it.
    pub(crate) fn resized(&self, Sharding { shards, replicas }: Sharding) -> Self {
        let count = shards.map_or(self.nodes.len(), |count| count as usize);
        let nodes = |shard| {
            let own = Slices::of_shard(shard, count);
            let parent = self.shards().max_by_key(|&(slices, _)| (slices & own).len());
            parent.map_or_else(Vec::new, |(_, nodes)| nodes.to_vec())
        };
        Self { replicas: replicas.unwrap_or(self.replicas), nodes: (0..count).map(nodes).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed_and_other_settings_are_kept() {
        let stored = r#"{"recall":0.5,"shards":{"nodes":[["a:1"],["b:1"]],"replicas":1}}"#;
        let layout = Layout { replicas: 1, nodes: vec![vec!["a:1".into()], vec!["b:1".into()]] };
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&layout.put_in(r#"{"recall":0.5}"#).unwrap()), json(stored));
        assert_eq!(Layout::of_settings(stored), Some(layout));
        assert_eq!(Layout::of_settings(""), None);
    }
}
