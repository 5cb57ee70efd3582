//! The cache of one collection's columns, each with the version of the view that it describes.

mod answers;
mod budget;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use truenear_core::{Charge, Paged, Sequence};

use self::answers::Answers;
pub use self::budget::ColumnBudget;
use self::budget::Evictable;
use crate::column::{Column, Spec};

/// Every write updates every column of values, so the number of those that are not declared is bounded as well as their
/// size. Bitmaps are counted apart, so that a stream of new conditions cannot evict the columns of keys.
pub(crate) const VALUE_COLUMNS_MAX: usize = 128;
pub(crate) const BITMAPS_MAX: usize = 64;
/// A column that is behind keeps old slots in memory, so it is dropped if no request uses it for this long.
pub(crate) const BEHIND_IDLE_MAX: Duration = Duration::from_secs(10);
/// How long a column that outgrew the whole budget is not tried again.
const OVERSIZED_FOR: Duration = Duration::from_secs(60);

/// The view that a column describes.
#[derive(Clone)]
pub(crate) struct ViewVersion<S> {
    pub sequence: Sequence,
    pub slots: Paged<S>,
}

/// Columns that describe one view.
pub(crate) struct Group<S> {
    pub version: ViewVersion<S>,
    pub columns: Vec<Arc<Column>>,
}

/// Its lock is held only to look up or to swap.
pub(crate) struct ColumnCache<S> {
    budget: ColumnBudget,
    registered: Once,
    pub answers: Answers,
    state: Mutex<State<S>>,
}

struct State<S> {
    entries: HashMap<Spec, Entry<S>>,
    declared: HashSet<Spec>,
    oversized: HashMap<Spec, Instant>,
    /// The last sequence that the writer announced.
    head: Sequence,
}

struct Entry<S> {
    version: ViewVersion<S>,
    column: Arc<Column>,
    /// For requests that took their view just before a write was published.
    previous: Option<(Sequence, Arc<Column>)>,
    used: Instant,
    _charge: Charge,
}

impl<S> Entry<S> {
    fn at(&self, sequence: Sequence) -> Option<&Arc<Column>> {
        let previous = || self.previous.as_ref().filter(|(at, _)| *at == sequence).map(|(_, column)| column);
        if self.version.sequence == sequence { Some(&self.column) } else { previous() }
    }
}

impl<S: Clone + Send + Sync + 'static> ColumnCache<S> {
    pub fn new(budget: ColumnBudget) -> Self {
        let state =
            State { entries: HashMap::new(), declared: HashSet::new(), oversized: HashMap::new(), head: 0 };
        Self { budget, registered: Once::new(), answers: Answers::default(), state: Mutex::new(state) }
    }

    /// The column as of `sequence`, if that version is cached. Asking counts as a use.
    pub fn at(&self, spec: &Spec, sequence: Sequence, now: Instant) -> Option<Arc<Column>> {
        let mut state = self.state.lock();
        let entry = state.entries.get_mut(spec)?;
        entry.used = now;
        entry.at(sequence).cloned()
    }

    /// The latest versions of those of `specs` that are kept.
    pub fn latest<'a>(&self, specs: impl Iterator<Item = &'a Spec>) -> Vec<Group<S>> {
        let state = self.state.lock();
        grouped(specs.filter_map(|spec| state.entries.get(spec)))
    }

    /// Notes that `sequence` is about to be published. Returns the previous sequence, and the columns of values that are
    /// out of date.
    pub fn announce(&self, sequence: Sequence) -> (Sequence, Vec<Group<S>>) {
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.head, sequence);
        let is_behind = |entry: &Entry<S>| entry.version.sequence < sequence;
        let is_idle = |entry: &Entry<S>| is_behind(entry) && entry.used.elapsed() >= BEHIND_IDLE_MAX;
        let idle: Vec<_> =
            state.entries.extract_if(|spec, entry| spec.is_bitmap() && is_idle(entry)).collect();
        let behind =
            grouped(state.entries.values().filter(|it| is_behind(it) && !it.column.spec.is_bitmap()));
        drop(state);
        drop(idle);
        (before, behind)
    }

    /// Replaces the declared columns' names, and drops the columns that are outdated.
    pub fn declare(&self, specs: HashSet<Spec>, is_outdated: impl Fn(&Spec) -> bool) {
        let mut state = self.state.lock();
        state.declared = specs;
        let outdated: Vec<_> = state.entries.extract_if(|spec, _| is_outdated(spec)).collect();
        drop(state);
        drop(outdated);
    }

    /// Each with its last use.
    pub fn undeclared(&self) -> Vec<(Arc<Column>, Instant)> {
        let state = self.state.lock();
        let undeclared = state.entries.iter().filter(|(spec, _)| !state.declared.contains(spec));
        undeclared.map(|(_, entry)| (entry.column.clone(), entry.used)).collect()
    }

    /// Keeps a column that was just made.
    pub fn add(self: &Arc<Self>, version: &ViewVersion<S>, column: &Arc<Column>) {
        if column.bytes() > self.budget.bytes_max() {
            return;
        }
        self.registered.call_once(|| self.budget.register(Arc::<Self>::downgrade(self)));
        let is_bitmap = column.spec.is_bitmap();
        let same_kind = |spec: &Spec| spec.is_bitmap() == is_bitmap;
        let entry = self.entry(version, column, Instant::now());
        let mut state = self.state.lock();
        let replaced = state.entries.insert(column.spec.clone(), entry);
        let count =
            state.entries.keys().filter(|spec| same_kind(spec) && !state.declared.contains(spec)).count();
        let is_full = count > if is_bitmap { BITMAPS_MAX } else { VALUE_COLUMNS_MAX };
        let evicted = is_full.then(|| state.take_oldest(same_kind));
        drop(state);
        drop((replaced, evicted));
        self.budget.enforce();
    }

    /// Replaces a column with a later version, unless it was evicted or overtaken meanwhile.
    pub fn advance(&self, version: &ViewVersion<S>, column: &Arc<Column>) {
        if column.bytes() > self.budget.bytes_max() {
            self.note_oversized(&column.spec);
            return self.discard(&column.spec, Duration::ZERO);
        }
        let mut state = self.state.lock();
        let Some(entry) = state.entries.get_mut(&column.spec) else { return };
        if entry.version.sequence < version.sequence {
            let old = std::mem::replace(entry, self.entry(version, column, entry.used));
            entry.previous = Some((old.version.sequence, old.column.clone()));
            drop(state);
            drop(old);
            self.budget.enforce();
        }
    }

    /// Drops a column if it has not been used for `idle`.
    pub fn discard(&self, spec: &Spec, idle: Duration) {
        let mut state = self.state.lock();
        let is_idle = state.entries.get(spec).is_some_and(|entry| entry.used.elapsed() >= idle);
        let removed = is_idle.then(|| state.entries.remove(spec));
        drop(state);
        drop(removed);
    }

    /// Drops every version of a column that is older than `sequence`.
    pub fn drop_versions_before(&self, sequence: Sequence) {
        self.answers.drop_before(sequence);
        let mut state = self.state.lock();
        let behind: Vec<_> = state.entries.extract_if(|_, entry| entry.version.sequence < sequence).collect();
        let take_old = |entry: &mut Entry<S>| entry.previous.take_if(|(at, _)| *at < sequence);
        let previous: Vec<_> = state.entries.values_mut().filter_map(take_old).collect();
        drop(state);
        drop((behind, previous));
    }

    pub fn note_oversized(&self, spec: &Spec) {
        let oversized = &mut self.state.lock().oversized;
        oversized.retain(|_, since| since.elapsed() < OVERSIZED_FOR);
        if !spec.is_bitmap() && oversized.len() < VALUE_COLUMNS_MAX {
            oversized.insert(spec.clone(), Instant::now());
        }
    }

    pub fn is_oversized(&self, spec: &Spec) -> bool {
        self.state.lock().oversized.get(spec).is_some_and(|since| since.elapsed() < OVERSIZED_FOR)
    }

    fn entry(&self, version: &ViewVersion<S>, column: &Arc<Column>, used: Instant) -> Entry<S> {
        let _charge = self.budget.charge(column.bytes());
        Entry { version: version.clone(), column: column.clone(), previous: None, used, _charge }
    }
}

impl<S> State<S> {
    /// Declared columns go last. The caller drops the entry after unlocking, since freeing a large column takes a while.
    fn take_oldest(&mut self, among: impl Fn(&Spec) -> bool) -> Option<Entry<S>> {
        let candidates = self.entries.iter().filter(|(spec, _)| among(spec));
        let spec =
            candidates.min_by_key(|(spec, entry)| (self.declared.contains(spec), entry.used))?.0.clone();
        self.entries.remove(&spec)
    }
}

impl<S: Send + Sync> Evictable for ColumnCache<S> {
    fn oldest_use(&self) -> Option<Instant> {
        let answer = self.answers.oldest_use();
        self.state.lock().entries.values().map(|entry| entry.used).chain(answer).min()
    }

    /// An answer is far quicker to make again than a column, so answers go first.
    fn evict_oldest(&self) {
        if !self.answers.evict_oldest() {
            let evicted = self.state.lock().take_oldest(|_| true);
            drop(evicted);
        }
    }
}

fn grouped<'a, S: Clone + 'a>(entries: impl Iterator<Item = &'a Entry<S>>) -> Vec<Group<S>> {
    let mut groups: Vec<Group<S>> = Vec::new();
    for entry in entries {
        match groups.iter_mut().find(|group| group.version.sequence == entry.version.sequence) {
            Some(group) => group.columns.push(entry.column.clone()),
            None => {
                groups.push(Group { version: entry.version.clone(), columns: vec![entry.column.clone()] })
            }
        }
    }
    groups
}
