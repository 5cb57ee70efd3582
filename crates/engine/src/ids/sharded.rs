//! A hash table in parts, so that growing it never rehashes more than a small share at once.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

const SHARDS: usize = 64;

/// An entry that carries its own key.
pub trait Keyed {
    type Key<'a>: Hash + Copy
    where
        Self: 'a;

    fn key(&self) -> Self::Key<'_>;

    fn has_key(&self, key: Self::Key<'_>) -> bool;
}

pub struct Sharded<T> {
    /// Empty until the first entry comes.
    shards: Vec<HashTable<T>>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Sharded<T> {
    fn default() -> Self {
        Self { shards: Vec::new(), hasher: DefaultHashBuilder::default() }
    }
}

/// A table itself uses the lowest and the highest bits of a hash.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

impl<T: Keyed> Sharded<T> {
    #[inline]
    pub fn get(&self, key: T::Key<'_>) -> Option<&T> {
        let hash = self.hasher.hash_one(key);
        self.shards.get(shard_of(hash))?.find(hash, |entry| entry.has_key(key))
    }

    /// The key must be new.
    pub fn insert(&mut self, entry: T) {
        self.shards.resize_with(SHARDS, HashTable::new);
        let hash = self.hasher.hash_one(entry.key());
        self.shards[shard_of(hash)].insert_unique(hash, entry, |entry| self.hasher.hash_one(entry.key()));
    }

    pub fn remove(&mut self, key: T::Key<'_>) {
        let hash = self.hasher.hash_one(key);
        let shard = self.shards.get_mut(shard_of(hash));
        if let Some(Ok(found)) = shard.map(|shard| shard.find_entry(hash, |entry| entry.has_key(key))) {
            found.remove();
        }
    }

    pub fn shrink(&mut self) {
        for shard in &mut self.shards {
            shard.shrink_to_fit(|entry| self.hasher.hash_one(entry.key()));
        }
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(|shard| size_of_val(shard) + shard.allocation_size()).sum()
    }
}
