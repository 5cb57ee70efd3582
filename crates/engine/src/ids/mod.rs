//! From a point's id to its label, and the ids in order.

mod scoped;
mod sharded;

use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::Arc;

use truenear_core::{Ids, Label, PointId};

pub use self::scoped::ScopedIds;
use self::sharded::{Keyed, Sharded};

/// An integer id indexes the array if it is below this many times the number of points.
const ARRAY_SLOTS_PER_POINT: u64 = 4;
const ARRAY_SLOTS_MIN: u64 = 256;
/// No point has this label.
pub const NO_LABEL: Label = Label::MAX;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct IntEntry(u64, Label);

struct TextEntry(Arc<str>, Label);

impl Keyed for IntEntry {
    type Key<'a> = u64;

    fn key(&self) -> u64 {
        self.0
    }

    fn has_key(&self, key: u64) -> bool {
        self.key() == key
    }
}

impl Keyed for TextEntry {
    type Key<'a> = &'a str;

    fn key(&self) -> &str {
        &self.0
    }

    fn has_key(&self, key: &str) -> bool {
        self.key() == key
    }
}

/// Most collections number their points from about 0. Those ids index an array, at 4 bytes and one
/// cache miss each. Any other id is in a hash table, and in a tree for its order.
#[derive(Default)]
pub struct IdTable {
    array: Vec<Label>,
    hashed: Sharded<IntEntry>,
    hashed_order: BTreeSet<u64>,
    texts: Sharded<TextEntry>,
    text_order: BTreeSet<Arc<str>>,
    text_bytes: usize,
}

impl IdTable {
    pub fn get(&self, id: &PointId) -> Option<Label> {
        let label = match id {
            PointId::Int(id) => self.int_label(*id),
            PointId::Text(id) => self.texts.get(id)?.1,
        };
        (label != NO_LABEL).then_some(label)
    }

    /// Fills `labels` for `ids[range]`, with [`NO_LABEL`] for an unknown id.
    fn look_up(&self, ids: &Ids, range: Range<usize>, labels: &mut [Label]) {
        match ids {
            Ids::Int(ids) => {
                labels.iter_mut().zip(&ids[range]).for_each(|(to, &id)| *to = self.int_label(id))
            }
            Ids::Mixed(ids) => {
                labels.iter_mut().zip(&ids[range]).for_each(|(to, id)| *to = self.get(id).unwrap_or(NO_LABEL))
            }
        }
    }

    #[inline]
    fn int_label(&self, id: u64) -> Label {
        match self.array.get(id as usize) {
            Some(&label) if label != NO_LABEL => label,
            _ if self.hashed_order.is_empty() => NO_LABEL,
            _ => self.hashed.get(id).map_or(NO_LABEL, |entry| entry.1),
        }
    }

    /// The table of a collection whose points have these ids, labelled from 0.
    pub fn of(ids: impl Iterator<Item = (PointId, Label)>, points: usize) -> Self {
        let (mut table, mut hashed, mut texts) = (Self::default(), Vec::new(), Vec::new());
        for (id, label) in ids {
            match id {
                _ if table.insert_unordered(&id, label, points) => {}
                PointId::Int(id) => hashed.push(id),
                PointId::Text(id) => texts.push(id),
            }
        }
        // A tree is built from a sorted list many times faster than it grows.
        hashed.sort_unstable();
        texts.sort_unstable();
        Self { hashed_order: hashed.into_iter().collect(), text_order: texts.into_iter().collect(), ..table }
    }

    /// Adds a new id to a collection that is to hold `points`.
    pub fn insert(&mut self, id: &PointId, label: Label, points: usize) {
        if !self.insert_unordered(id, label, points) {
            match id {
                PointId::Int(id) => self.hashed_order.insert(*id),
                PointId::Text(id) => self.text_order.insert(id.clone()),
            };
        }
    }

    /// Returns whether the id went into the array. If not, it has yet to be put in its tree.
    fn insert_unordered(&mut self, id: &PointId, label: Label, points: usize) -> bool {
        let array_end =
            (ARRAY_SLOTS_PER_POINT * points as u64 + ARRAY_SLOTS_MIN).max(self.array.len() as u64);
        match *id {
            PointId::Int(id) if id < array_end => {
                self.array.resize(self.array.len().max(id as usize + 1), NO_LABEL);
                self.array[id as usize] = label;
                return true;
            }
            PointId::Int(id) => self.hashed.insert(IntEntry(id, label)),
            PointId::Text(ref id) => {
                self.texts.insert(TextEntry(id.clone(), label));
                self.text_bytes += id.len();
            }
        }
        false
    }

    pub fn remove(&mut self, id: &PointId) {
        match id {
            PointId::Int(id) => match self.array.get_mut(*id as usize) {
                Some(label) if *label != NO_LABEL => *label = NO_LABEL,
                _ => {
                    self.hashed.remove(*id);
                    self.hashed_order.remove(id);
                }
            },
            PointId::Text(id) => {
                self.texts.remove(id);
                self.text_bytes -= self.text_order.take(id).map_or(0, |id| id.len());
            }
        }
    }

    /// The labels of the points from id `first` on, in id order.
    fn labels_from<'a>(&'a self, first: &'a PointId) -> impl Iterator<Item = Label> + 'a {
        let (first_int, first_text) = match first {
            PointId::Int(id) => (Some(*id), ""),
            PointId::Text(id) => (None, &**id),
        };
        let texts = self.text_order.range::<str, _>((Bound::Included(first_text), Bound::Unbounded));
        let texts = texts.filter_map(|id| Some(self.texts.get(id)?.1));
        first_int
            .into_iter()
            .flat_map(|first| self.ints_from(first))
            .map(|id| self.int_label(id))
            .chain(texts)
    }

    fn ints_from(&self, first: u64) -> impl Iterator<Item = u64> {
        let mut array =
            (first..self.array.len() as u64).filter(|&id| self.array[id as usize] != NO_LABEL).peekable();
        let mut hashed = self.hashed_order.range(first..).copied().peekable();
        std::iter::from_fn(move || match (array.peek(), hashed.peek()) {
            (Some(a), Some(b)) if a > b => hashed.next(),
            (Some(_), _) => array.next(),
            (None, _) => hashed.next(),
        })
    }

    /// Gives back the room that removed ids left, in a collection that now holds `points`.
    pub fn shrink(&mut self, points: usize) {
        let kept = self.array.len().min(ARRAY_SLOTS_PER_POINT as usize * points);
        for (id, label) in (kept as u64..).zip(self.array.split_off(kept)) {
            if label != NO_LABEL {
                self.hashed.insert(IntEntry(id, label));
                self.hashed_order.insert(id);
            }
        }
        self.array.shrink_to_fit();
        self.hashed.shrink();
        self.texts.shrink();
    }

    /// Host memory held. A tree's nodes are taken to be half full.
    pub fn bytes(&self) -> usize {
        let text_header = 2 * size_of::<usize>();
        size_of_val(&self.array[..])
            + self.hashed.bytes()
            + self.hashed_order.len() * 2 * size_of::<u64>()
            + self.texts.bytes()
            + self.text_order.len() * (2 * size_of::<Arc<str>>() + text_header)
            + self.text_bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_an_ordered_map_as_ids_move_between_the_array_and_the_hash_table() {
        let mut rng = StdRng::seed_from_u64(1);
        let (mut table, mut model) = (IdTable::default(), BTreeMap::new());
        for step in 0..40_000u32 {
            let id = match rng.random_range(0..8) {
                0 => PointId::Int(u64::MAX - rng.random_range(0..50)),
                1 => PointId::from(rng.random_range(0..50).to_string().as_str()),
                _ => PointId::Int(rng.random_range(0..2_000)),
            };
            assert_eq!(table.get(&id), model.get(&id).copied(), "step {step}");
            let filling = step / 10_000 % 2 == 0;
            if model.remove(&id).is_some() {
                table.remove(&id);
            } else if filling {
                model.insert(id.clone(), step);
                table.insert(&id, step, model.len());
            }
            if step % 500 == 0 {
                table.shrink(model.len());
                assert!(
                    table.labels_from(&id).eq(model.range(&id..).map(|(_, &label)| label)),
                    "step {step}"
                );
            }
        }
    }
}
