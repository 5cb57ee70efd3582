//! Chooses the nodes of a collection's shards. Each node gets a share in proportion to its free memory.

use std::collections::BTreeMap;

use super::Layout;

/// A copy moves between live nodes only if that lowers its node's load by this factor, so small changes move none.
const MOVE_GAIN: f64 = 1.2;
/// A shard counts as at least this part of the smallest node, since a new collection will grow.
const SHARD_PARTS: u64 = 256;
/// Every node counts as having this part of its room free, so that full nodes still differ by their size.
const FREE_PARTS: u64 = 16;

/// The nodes that take shards, with the bytes that each has for them and has been given.
pub struct Load(BTreeMap<String, Memory>);

struct Memory {
    room: u64,
    placed: u64,
}

impl Load {
    pub fn new(rooms: impl IntoIterator<Item = (String, u64)>) -> Self {
        Self(rooms.into_iter().map(|(node, room)| (node, Memory { room, placed: 0 })).collect())
    }

    /// Counts the shards of a collection whose vectors take `bytes`.
    pub fn add(&mut self, layout: &Layout, bytes: u64) {
        self.count(layout, bytes, u64::saturating_add);
    }

    pub fn remove(&mut self, layout: &Layout, bytes: u64) {
        self.count(layout, bytes, u64::saturating_sub);
    }

    /// The same layout, with every shard's copies on these nodes. The collection must have been added.
    pub fn rebalance(&mut self, layout: &Layout, bytes: u64) -> Layout {
        self.remove(layout, bytes);
        let layout = self.place(layout.clone());
        self.add(&layout, bytes);
        layout
    }

    fn count(&mut self, layout: &Layout, bytes: u64, change: fn(u64, u64) -> u64) {
        let least = self.0.values().map(|memory| memory.room / SHARD_PARTS).min().unwrap_or(0);
        for node in layout.nodes.iter().flatten() {
            if let Some(memory) = self.0.get_mut(node) {
                memory.placed = change(memory.placed, least.max(bytes / layout.nodes.len() as u64));
            }
        }
    }

    /// Places the shards of a collection that has not been added, and moves few of the copies that it has.
    pub fn place(&self, mut layout: Layout) -> Layout {
        let copies = self.0.len().min(layout.replicas as usize);
        for nodes in &mut layout.nodes {
            nodes.retain(|node| self.0.contains_key(node));
            nodes.truncate(copies);
        }
        for shard in 0..layout.nodes.len() {
            while layout.nodes[shard].len() < copies {
                let (node, _) = self.lightest_for(&layout, shard).expect("there are enough nodes");
                layout.nodes[shard].push(node.clone());
            }
        }
        while let Some((shard, copy, node)) = self.best_move(&layout) {
            layout.nodes[shard][copy].clone_from(node);
        }
        layout
    }

    /// A node's copies of the collection, with `more`, for each byte that other collections leave it.
    fn weight(&self, layout: &Layout, node: &String, more: usize) -> f64 {
        let Memory { room, placed } = self.0[node];
        let copies = layout.nodes.iter().filter(|nodes| nodes.contains(node)).count() + more;
        copies as f64 / room.saturating_sub(placed).max(room / FREE_PARTS).max(1) as f64
    }

    /// The node that another copy of a shard would weigh on least, and its weight then.
    fn lightest_for(&self, layout: &Layout, shard: usize) -> Option<(&String, f64)> {
        let others = self.0.keys().filter(|node| !layout.nodes[shard].contains(node));
        others.map(|node| (node, self.weight(layout, node, 1))).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The shard, the place among its nodes and the new node of the move that gains most, if any gains enough.
    fn best_move(&self, layout: &Layout) -> Option<(usize, usize, &String)> {
        let mut best = (MOVE_GAIN, None);
        for (shard, nodes) in layout.nodes.iter().enumerate() {
            let (lightest, weight) = self.lightest_for(layout, shard)?;
            for (copy, node) in nodes.iter().enumerate() {
                let gain = self.weight(layout, node, 0) / weight;
                if gain > best.0 {
                    best = (gain, Some((shard, copy, lightest)));
                }
            }
        }
        best.1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn load(gigabytes: &[u64]) -> Load {
        Load::new(gigabytes.iter().enumerate().map(|(node, room)| (node.to_string(), room << 30)))
    }

    fn empty(shards: usize, replicas: u32) -> Layout {
        Layout { replicas, nodes: vec![Vec::new(); shards] }
    }

    fn copies(layout: &Layout, nodes: usize) -> Vec<usize> {
        let on = |node: usize| layout.nodes.iter().filter(|own| own.contains(&node.to_string())).count();
        (0..nodes).map(on).collect()
    }

    #[test]
    fn equal_nodes_get_equal_shares_and_a_new_node_takes_only_its_own() {
        for (shards, replicas, count) in
            (1..20).flat_map(|s| (1..4).flat_map(move |r| (1..7).map(move |n| (s, r, n))))
        {
            let before = load(&vec![1; count]).place(empty(shards, replicas));
            let after = load(&vec![1; count + 1]).place(before.clone());
            let again = load(&vec![1; count]).place(after.clone());
            for (layout, count) in [(&before, count), (&after, count + 1), (&again, count)] {
                let wanted = count.min(replicas as usize);
                assert!(layout.nodes.iter().all(|nodes| BTreeSet::from_iter(nodes).len() == wanted));
                let held = BTreeSet::from_iter(copies(layout, count));
                assert!(5 * held.last().unwrap() <= 6 * (held.first().unwrap() + 1), "{layout:?}");
            }
            let gained =
                |node: usize| after.slices_on(&node.to_string()) - before.slices_on(&node.to_string());
            assert!((0..count).all(|node| gained(node).is_empty()), "{before:?} {after:?}");
        }
    }

    #[test]
    fn shares_follow_the_memory_that_other_collections_leave() {
        let mut load = load(&[10, 10, 40]);
        let first = load.place(empty(12, 1));
        assert_eq!(copies(&first, 3), [2, 2, 8]);
        load.add(&Layout { replicas: 1, nodes: vec![vec!["2".into()]] }, 30 << 30);
        assert_eq!(copies(&load.place(empty(12, 1)), 3), [4, 4, 4]);
    }

    #[test]
    fn many_empty_collections_spread_over_all_nodes() {
        let (mut load, mut all) = (load(&[8; 4]), empty(0, 2));
        for _ in 0..20 {
            let layout = load.place(empty(1, 2));
            load.add(&layout, 0);
            all.nodes.extend(layout.nodes);
        }
        assert_eq!(copies(&all, 4), [10; 4]);
    }

    #[test]
    fn collections_that_share_nodes_come_to_rest() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let rooms = Vec::from_iter((0..rng.random_range(2..9)).map(|_| rng.random_range(8..80)));
            let mut load = load(&rooms);
            let mut all = Vec::new();
            for _ in 0..rng.random_range(1..12) {
                let layout = load.place(empty(rng.random_range(1..9), rng.random_range(1..3)));
                all.push((layout, rng.random_range(0..16u64 << 30)));
            }
            all.iter().for_each(|(layout, bytes)| load.add(layout, *bytes));
            let is_at_rest = (0..10).any(|_| {
                let before = all.clone();
                all.iter_mut().for_each(|(layout, bytes)| *layout = load.rebalance(layout, *bytes));
                all == before
            });
            assert!(is_at_rest, "seed {seed}");
        }
    }
}
