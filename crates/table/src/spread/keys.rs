//! From a spread's keys to those of its tables.

use std::sync::Arc;

use crate::table::RowKey;

/// Consecutive keys that went to one table, where they are consecutive too.
#[derive(Debug, Clone, Copy)]
struct Run {
    first_key: u64,
    /// The last run is open, so that appending to it changes nothing that views share.
    end_key: u64,
    table: usize,
    own_first_key: u64,
}

/// The runs of one moment, ascending.
#[derive(Debug, Clone, Default)]
pub(super) struct KeyMap(Arc<Vec<Run>>);

impl KeyMap {
    /// The table that was given this key's row, and the key that it has there.
    #[inline]
    pub fn find(&self, key: RowKey) -> Option<(usize, RowKey)> {
        self.locate(key).map(|(at, own_key)| (self.0[at].table, own_key))
    }

    #[inline]
    fn locate(&self, RowKey(key): RowKey) -> Option<(usize, RowKey)> {
        let at = self.0.partition_point(|run| run.first_key <= key).checked_sub(1)?;
        let run = &self.0[at];
        (key < run.end_key).then(|| (at, RowKey(run.own_first_key + (key - run.first_key))))
    }
}

/// The writer's side. A run lasts at least until a segment is full, so there are few.
#[derive(Debug, Default)]
pub(super) struct KeyRuns {
    map: KeyMap,
    /// Live rows in each run.
    live: Vec<u64>,
    issued: u64,
}

impl KeyRuns {
    pub fn map(&self) -> KeyMap {
        self.map.clone()
    }

    pub fn next(&self) -> RowKey {
        RowKey(self.issued + 1)
    }

    /// Gives the next keys to rows that `table` knows from `own_key` on.
    pub fn extend(&mut self, table: usize, own_key: RowKey, rows: u64) {
        let first_key = self.next().0;
        if self.map.find(self.next()) != Some((table, own_key)) {
            let runs = Arc::make_mut(&mut self.map.0);
            if let Some(last) = runs.last_mut() {
                last.end_key = first_key;
            }
            runs.push(Run { first_key, end_key: u64::MAX, table, own_first_key: own_key.0 });
            self.live.push(0);
        }
        self.live[self.map.0.len() - 1] += rows;
        self.issued += rows;
    }

    /// `remove` deletes a row from a table, and tells whether it was live.
    pub fn remove(&mut self, key: RowKey, remove: impl FnOnce(usize, RowKey) -> bool) {
        if let Some((at, own_key)) = self.map.locate(key) {
            self.live[at] -= u64::from(remove(self.map.0[at].table, own_key));
        }
    }

    /// Forgets the closed runs that have no live row.
    pub fn prune(&mut self) {
        let runs = self.map.0.iter().copied().zip(self.live.iter().copied());
        let (runs, live) = runs.filter(|(run, live)| *live > 0 || run.end_key == u64::MAX).unzip();
        (self.map, self.live) = (KeyMap(Arc::new(runs)), live);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pruned_run_names_no_row_of_its_neighbours() {
        let mut keys = KeyRuns::default();
        for (table, own_key) in [(0, 1), (0, 3), (1, 1), (0, 5)] {
            keys.extend(table, RowKey(own_key), 2);
        }
        (5..=6).for_each(|key| keys.remove(RowKey(key), |_, _| true));
        keys.prune();
        assert_eq!(keys.map.0.len(), 2);
        let found = [0, 4, 5, 6, 7].map(|key| keys.map.find(RowKey(key)));
        assert_eq!(found, [None, Some((0, RowKey(4))), None, None, Some((0, RowKey(5)))]);
    }
}
