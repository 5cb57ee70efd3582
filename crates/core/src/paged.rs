//! An array whose clones share pages, so that a snapshot costs nothing and an edit copies one page.

use std::fmt;
use std::sync::{Arc, Weak};

/// Elements in one page.
pub const PAGE_LEN: usize = 512;
const DIRECTORY_PAGES: usize = 128;
const DIRECTORY_LEN: usize = PAGE_LEN * DIRECTORY_PAGES;

type Page<T> = Arc<[T; PAGE_LEN]>;
/// A run of pages, which is itself shared and copied on write, so that an edit need not copy every page pointer.
type Directory<T> = Arc<Vec<Page<T>>>;

/// A copy-on-write array, a whole number of pages long. Writing past its end extends it with defaults.
#[derive(Clone, Default)]
pub struct Paged<T> {
    directories: Arc<Vec<Directory<T>>>,
    family: Arc<()>,
}

/// A bitmap or a column that a device can mirror. Reading past its end gives zero.
pub type Words = Paged<u32>;

/// Names an array and all its edited clones, without keeping them alive.
#[derive(Debug, Clone)]
pub struct Lineage(Weak<()>);

impl Lineage {
    /// Unique among the lineages that are held at any one time.
    pub fn key(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl<T> Paged<T> {
    pub fn page_count(&self) -> usize {
        self.directories.last().map_or(0, |last| (self.directories.len() - 1) * DIRECTORY_PAGES + last.len())
    }

    /// Elements held, defaults included.
    pub fn capacity(&self) -> usize {
        self.page_count() * PAGE_LEN
    }

    #[inline]
    pub fn page(&self, page: usize) -> Option<&[T; PAGE_LEN]> {
        Some(self.directories.get(page / DIRECTORY_PAGES)?.get(page % DIRECTORY_PAGES)?)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        Some(&self.page(index / PAGE_LEN)?[index % PAGE_LEN])
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.directories.iter().flat_map(|directory| directory.iter()).flat_map(|page| page.iter())
    }

    pub fn lineage(&self) -> Lineage {
        Lineage(Arc::downgrade(&self.family))
    }

    /// The same elements under a lineage of their own.
    pub fn detached(&self) -> Self {
        Self { directories: self.directories.clone(), family: Arc::default() }
    }

    /// Whether both are clones of one version.
    pub fn same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.directories, &other.directories)
    }

    /// The pages of `self` that `other` does not share, ascending.
    pub fn pages_changed_from(&self, other: &Self) -> Vec<usize> {
        let mut changed = Vec::new();
        if self.same_version(other) {
            return changed;
        }
        for (at, directory) in self.directories.iter().enumerate() {
            let theirs = other.directories.get(at);
            if theirs.is_some_and(|theirs| Arc::ptr_eq(directory, theirs)) {
                continue;
            }
            let shared =
                |i: usize| theirs.and_then(|t| t.get(i)).is_some_and(|t| Arc::ptr_eq(&directory[i], t));
            changed.extend((0..directory.len()).filter(|&i| !shared(i)).map(|i| at * DIRECTORY_PAGES + i));
        }
        changed
    }
}

impl<T: Clone + Default> Paged<T> {
    pub fn page_mut(&mut self, page: usize) -> &mut [T; PAGE_LEN] {
        if page >= self.page_count() {
            self.extend_to(page + 1);
        }
        let directory = Arc::make_mut(&mut Arc::make_mut(&mut self.directories)[page / DIRECTORY_PAGES]);
        Arc::make_mut(&mut directory[page % DIRECTORY_PAGES])
    }

    pub fn get_mut(&mut self, index: usize) -> &mut T {
        &mut self.page_mut(index / PAGE_LEN)[index % PAGE_LEN]
    }

    pub fn set(&mut self, index: usize, value: T) {
        *self.get_mut(index) = value;
    }

    /// Removes every element and keeps the lineage.
    pub fn clear(&mut self) {
        self.directories = Arc::default();
    }

    /// Frees every page but these, whose elements keep their values.
    pub fn keep_pages(&mut self, pages: &[usize]) {
        let old = self.clone();
        self.clear();
        for &page in pages {
            if let Some(values) = old.page(page) {
                self.page_mut(page).clone_from(values);
            }
        }
    }

    fn extend_to(&mut self, pages: usize) {
        let blank: Page<T> = Arc::new(std::array::from_fn(|_| T::default()));
        let first_open = self.capacity() / DIRECTORY_LEN;
        let directories = Arc::make_mut(&mut self.directories);
        directories.resize_with(pages.div_ceil(DIRECTORY_PAGES), Arc::default);
        for (at, directory) in directories.iter_mut().enumerate().skip(first_open) {
            Arc::make_mut(directory)
                .resize((pages - at * DIRECTORY_PAGES).min(DIRECTORY_PAGES), blank.clone());
        }
    }
}

impl Words {
    #[inline]
    pub fn word(&self, index: usize) -> u32 {
        self.get(index).copied().unwrap_or(0)
    }

    /// The 64-bit value in words `2 * index` (low) and `2 * index + 1`.
    #[inline]
    pub fn wide(&self, index: usize) -> u64 {
        let at = 2 * index % PAGE_LEN;
        self.page(2 * index / PAGE_LEN).map_or(0, |page| u64::from(page[at]) | u64::from(page[at + 1]) << 32)
    }

    pub fn set_wide(&mut self, index: usize, value: u64) {
        self.page_mut(2 * index / PAGE_LEN)[2 * index % PAGE_LEN..][..2]
            .copy_from_slice(&[value as u32, (value >> 32) as u32]);
    }

    /// Bits are numbered from the lowest of word 0.
    #[inline]
    pub fn bit(&self, index: usize) -> bool {
        self.word(index / 32) >> (index % 32) & 1 == 1
    }

    /// Copies no page when the bit already has that value.
    pub fn set_bit(&mut self, index: usize, value: bool) {
        if self.bit(index) != value {
            *self.get_mut(index / 32) ^= 1 << (index % 32);
        }
    }
}

impl<T> fmt::Debug for Paged<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Paged").field("pages", &self.page_count()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_clones_alone_and_changes_one_page() {
        let mut words = Words::default();
        words.set(3 * DIRECTORY_LEN + 5, 7);
        let before = words.clone();
        words.set(DIRECTORY_LEN + PAGE_LEN, 9);
        assert_eq!((before.word(DIRECTORY_LEN + PAGE_LEN), words.word(DIRECTORY_LEN + PAGE_LEN)), (0, 9));
        assert_eq!(words.iter().sum::<u32>(), 16);
        assert_eq!(words.pages_changed_from(&before), [DIRECTORY_PAGES + 1]);
        assert_eq!(words.page_count(), 3 * DIRECTORY_PAGES + 1);
    }

    #[test]
    fn a_lineage_ends_with_its_last_clone() {
        let words = Words::default();
        let (lineage, clone, detached) = (words.lineage(), words.clone(), words.detached());
        assert_ne!(lineage.key(), detached.lineage().key());
        drop(words);
        assert!(lineage.is_alive());
        drop(clone);
        assert!(!lineage.is_alive());
    }
}
