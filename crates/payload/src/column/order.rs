//! The column behind `order_by`: every number and datetime under a key, sorted, with equal values in the order of ids.

use std::cmp::Ordering;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::Instant;

use immutable_chunkmap::set::Set;
use truenear_core::filter::{Json, Number};
use truenear_core::{Label, OrderBy, Paged, PointId, Predicate, Words, work};

use super::CHUNK_LEN;
use crate::error::{IndexError, check_deadline};
use crate::scan::Passing;

/// Testing one label by itself takes about as long as a scan takes for this many.
const SCANNED_A_TEST: usize = 128;
/// If no more than one label in this many passes, sorting those is quicker than walking past the others.
const SORTED_SHARE: usize = 16;
const WALKED_A_CHECK: usize = 4096;

/// What a value under the key counts as, if anything. A datetime is its microseconds.
pub fn order_value(value: &Json) -> Option<Number> {
    value.as_number().or_else(|| Some(super::micros(value.as_datetime()?)))
}

/// A number in half the size of a `Number`.
#[derive(Clone, Copy)]
struct Value {
    nearest: f64,
    /// What an integer exceeds that by.
    remainder: i16,
    is_float: bool,
}

impl Value {
    fn of(number: Number) -> Self {
        let nearest = number.to_f64();
        match number {
            Number::Int(whole) => {
                Self { nearest, remainder: (whole - nearest as i128) as i16, is_float: false }
            }
            Number::Float(_) => Self { nearest, remainder: 0, is_float: true },
        }
    }

    fn number(self) -> Number {
        let whole = || Number::Int(self.nearest as i128 + i128::from(self.remainder));
        if self.is_float { Number::Float(self.nearest) } else { whole() }
    }

    fn compare(&self, other: &Self) -> Ordering {
        (self.nearest + 0.0).total_cmp(&(other.nearest + 0.0)).then(self.remainder.cmp(&other.remainder))
    }
}

/// The label takes no part in the order, since the id already tells points apart.
#[derive(Clone)]
struct Entry {
    value: Value,
    id: PointId,
    label: Label,
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value.compare(&other.value).then_with(|| self.id.cmp(&other.id))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry {}

#[derive(Clone, Default)]
enum Held {
    #[default]
    Nothing,
    One(Entry),
    Several(Arc<[Entry]>),
}

impl Held {
    fn entries(&self) -> &[Entry] {
        match self {
            Self::Nothing => &[],
            Self::One(entry) => std::slice::from_ref(entry),
            Self::Several(entries) => entries,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct OrderColumn {
    sorted: Set<Entry, CHUNK_LEN>,
    by_label: Paged<Held>,
}

impl OrderColumn {
    pub fn is_empty(&self) -> bool {
        self.sorted.len() == 0
    }

    /// Chunks are taken to be half full.
    pub fn bytes(&self) -> usize {
        self.by_label.capacity() * size_of::<Held>() + 2 * self.sorted.len() * size_of::<Entry>()
    }

    fn entries(&self, label: Label) -> &[Entry] {
        self.by_label.get(label as usize).map_or(&[], Held::entries)
    }

    pub(super) fn set(&mut self, label: Label, values: &[&Json], id: impl Fn() -> PointId) {
        let numbers = values.iter().filter_map(|value| order_value(value));
        let mut new: Vec<_> =
            numbers.map(|number| Entry { value: Value::of(number), id: id(), label }).collect();
        new.sort();
        new.dedup();
        let old = self.by_label.get(label as usize).cloned().unwrap_or_default();
        let spelling = |entry: &Entry| (entry.value.is_float, entry.value.nearest.to_bits());
        if old.entries() == new && old.entries().iter().map(spelling).eq(new.iter().map(spelling)) {
            return;
        }
        // A point that was deleted and written again may have moved to a label that was set before this one.
        for entry in old.entries() {
            if self.sorted.get(entry).is_some_and(|held| held.label == label) {
                self.sorted.remove_cow(entry);
            }
        }
        for entry in &new {
            if self.sorted.insert_cow(entry.clone()) {
                self.sorted.remove_cow(entry);
                self.sorted.insert_cow(entry.clone());
            }
        }
        let held = if new.len() > 1 {
            Held::Several(new.into())
        } else {
            new.pop().map_or(Held::Nothing, Held::One)
        };
        self.by_label.set(label as usize, held);
    }

    /// The first `k` values of the points that pass. Without a filter, that takes no longer at one depth than another.
    pub fn page(
        &self,
        order: &OrderBy,
        filter: Option<&Predicate>,
        k: usize,
        live: &Words,
        deadline: Option<Instant>,
    ) -> Result<Vec<(Number, Label)>, IndexError> {
        let span = span_of(order);
        let mut range = self.sorted.range(span.clone());
        let mut walk = std::iter::from_fn(|| if order.descending { range.next_back() } else { range.next() });
        let (mut page, mut passing) = (Vec::<&Entry>::new(), None::<Passing>);
        for walked in 0.. {
            let Some(entry) = walk.next().filter(|_| page.len() < k) else { break };
            if walked % WALKED_A_CHECK == 0 {
                check_deadline(deadline)?;
            }
            let refused = walked - page.len();
            if let Some(filter) = filter.filter(|_| passing.is_none())
                && refused * SCANNED_A_TEST > self.by_label.capacity()
            {
                let found = passing.insert(Passing::of(filter, live)?);
                if found.count() * SORTED_SHARE <= self.sorted.len() {
                    let entries = found.labels().flat_map(|label| self.entries(label));
                    page = first_of(entries.filter(|entry| span.contains(*entry)), order.descending, k)?;
                    break;
                }
            }
            let tested = || filter.is_none_or(|filter| filter.passes(entry.label));
            if passing.as_ref().map_or_else(tested, |passing| passing.has(entry.label)) {
                page.push(entry);
            }
        }
        Ok(page.into_iter().map(|entry| (entry.value.number(), entry.label)).collect())
    }
}

/// The entries that are not before the page's start.
fn span_of(order: &OrderBy) -> (Bound<Entry>, Bound<Entry>) {
    let Some(value) = order.start_from.map(Value::of) else { return (Bound::Unbounded, Bound::Unbounded) };
    let lowest = |value| Entry { value, id: PointId::Int(0), label: 0 };
    let start = match order.after.clone() {
        Some(id) => Bound::Excluded(Entry { id, ..lowest(value) }),
        None if order.descending => {
            Bound::Excluded(lowest(Value { remainder: value.remainder + 1, ..value }))
        }
        None => Bound::Included(lowest(value)),
    };
    if order.descending { (Bound::Unbounded, start) } else { (start, Bound::Unbounded) }
}

fn first_of<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    descending: bool,
    k: usize,
) -> Result<Vec<&'a Entry>, IndexError> {
    let directed = |a: &&Entry, b: &&Entry| if descending { b.cmp(a) } else { a.cmp(b) };
    let mut kept = Vec::new();
    for entry in entries {
        kept.push(entry);
        if kept.len() > 2 * k + WALKED_A_CHECK {
            work::check()?;
            kept.select_nth_unstable_by(k, directed);
            kept.truncate(k);
        }
    }
    kept.sort_unstable_by(directed);
    kept.truncate(k);
    Ok(kept)
}
