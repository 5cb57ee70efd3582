//! Where a collection's shards should be, which is the member `shards` of its settings.
//!
//! No answer depends on it. It tells a node what to load, and whom to ask first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use truenear_core::RequestError;

use super::Slices;
use crate::{EngineError, Result};

const SHARDS_MAX: usize = 64;
const REPLICAS_MAX: usize = 8;
const REPLICAS_DEFAULT: u32 = 2;

/// The live nodes, each with the number of other collections' shards that it has.
pub type Load = BTreeMap<String, usize>;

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

    /// That of a new collection, with no copy placed yet, unless it has one shard.
    pub(crate) fn layout(self) -> Result<Option<Layout>, RequestError> {
        self.check()?;
        match (self.shards.unwrap_or(1), self.replicas) {
            (1, None) => Ok(None),
            (1, Some(_)) => Err(RequestError::rule(
                "replicas",
                "needs 2 `shards` or more, since every node holds a collection that has one",
            )),
            (shards, replicas) => Ok(Some(Layout {
                replicas: replicas.unwrap_or(REPLICAS_DEFAULT),
                nodes: vec![Vec::new(); shards as usize],
            })),
        }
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

    /// Gives every shard its copies on live nodes, so that no node has two more than another. Few copies move.
    pub(crate) fn balanced(mut self, load: &Load) -> Self {
        let copies = load.len().min(self.replicas as usize);
        for nodes in &mut self.nodes {
            nodes.retain(|node| load.contains_key(node));
            nodes.truncate(copies);
        }
        let weight = |nodes: &[Vec<String>], node: &String| {
            (nodes.iter().filter(|own| own.contains(node)).count(), load[node])
        };
        for shard in 0..self.nodes.len() {
            while self.nodes[shard].len() < copies {
                let free = load.keys().filter(|node| !self.nodes[shard].contains(node));
                let lightest =
                    free.min_by_key(|node| weight(&self.nodes, node)).expect("there are enough nodes");
                self.nodes[shard].push(lightest.clone());
            }
        }
        while let Some(heaviest) = load.keys().max_by_key(|node| weight(&self.nodes, node))
            && let Some(lightest) = load.keys().min_by_key(|node| weight(&self.nodes, node))
            && weight(&self.nodes, heaviest).0 > weight(&self.nodes, lightest).0 + 1
        {
            let without = self.nodes.iter_mut().filter(|nodes| !nodes.contains(lightest));
            let copy = without.flatten().find(|node| *node == heaviest).expect("it has more shards");
            copy.clone_from(lightest);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn live(count: usize) -> Load {
        (0..count).map(|node| (format!("node{node}"), 0)).collect()
    }

    #[test]
    fn copies_are_spread_evenly_and_a_new_node_takes_only_its_share() {
        for (shards, replicas, count) in
            (2..20).flat_map(|s| (1..4).flat_map(move |r| (1..7).map(move |n| (s, r, n))))
        {
            let empty =
                Sharding { shards: Some(shards), replicas: Some(replicas) }.layout().unwrap().unwrap();
            let before = empty.balanced(&live(count));
            let after = before.clone().balanced(&live(count + 1));
            for (layout, count) in
                [(&before, count), (&after, count + 1), (&after.clone().balanced(&live(count)), count)]
            {
                let copies = count.min(replicas as usize);
                assert!(layout.nodes.iter().all(|nodes| BTreeSet::from_iter(nodes).len() == copies));
                let held = |node: &String| layout.nodes.iter().filter(|nodes| nodes.contains(node)).count();
                let held: BTreeSet<_> = live(count).keys().map(held).collect();
                assert!(held.last().unwrap() - held.first().unwrap() <= 1, "{layout:?}");
                assert_eq!(&layout.clone().balanced(&live(count)), layout);
            }
            assert!(
                live(count).keys().all(|node| (after.slices_on(node) - before.slices_on(node)).is_empty())
            );
        }
    }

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
