//! A bound on open files, however many collections and chunks there are.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::fs::File;

/// Where one file's handle is kept while it is open. A hit touches nothing that other files share.
#[derive(Default)]
pub(crate) struct HandleSlot {
    file: Mutex<Option<Arc<dyn File>>>,
    used_lately: AtomicBool,
}

impl HandleSlot {
    pub fn get(&self) -> Option<Arc<dyn File>> {
        self.used_lately.store(true, Relaxed);
        self.file.lock().clone()
    }

    /// The file closes once those who are using it have finished.
    pub fn close(&self) {
        self.file.lock().take();
    }
}

/// Closes files that have not been used lately, by the second-chance rule.
pub(crate) struct Handles {
    open_max: usize,
    filled: Mutex<VecDeque<Weak<HandleSlot>>>,
}

impl Handles {
    pub fn new(open_max: usize) -> Self {
        Self { open_max: open_max.max(1), filled: Mutex::default() }
    }

    pub fn fill(&self, slot: &Arc<HandleSlot>, file: Arc<dyn File>) {
        if slot.file.lock().replace(file).is_some() {
            return;
        }
        let mut filled = self.filled.lock();
        let mut chances = filled.len();
        while filled.len() >= self.open_max {
            let Some(oldest) = filled.pop_front().and_then(|slot| slot.upgrade()) else { continue };
            if chances > 0 && oldest.used_lately.swap(false, Relaxed) {
                chances -= 1;
                filled.push_back(Arc::downgrade(&oldest));
            } else {
                oldest.close();
            }
        }
        filled.push_back(Arc::downgrade(slot));
    }
}
