//! The order of a stream's writes.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::{OwnedRwLockReadGuard, RwLock};

/// Lets a stream queue a request before the one before it is answered. They commit in order, and none after one that
/// failed.
#[derive(Default)]
pub struct WriteOrder {
    /// Whether one has failed. Each request holds this for reading until it is answered.
    has_failed: Arc<RwLock<AtomicBool>>,
    collection: Option<Weak<dyn Any + Send + Sync>>,
}

impl WriteOrder {
    /// Only one collection's queue keeps an order, so this waits for the requests to any other.
    pub(crate) async fn next_in(&mut self, collection: Weak<dyn Any + Send + Sync>) -> Place {
        if self.collection.replace(collection.clone()).is_some_and(|last| !last.ptr_eq(&collection)) {
            drop(self.has_failed.write().await);
        }
        Place { has_failed: self.has_failed.clone().read_owned().await, is_stored: false }
    }
}

/// A request's place in a [`WriteOrder`].
pub struct Place {
    has_failed: OwnedRwLockReadGuard<AtomicBool>,
    pub(super) is_stored: bool,
}

impl Place {
    /// `refused` are those before it in its own group, which have not been answered yet.
    pub fn follows_failure(&self, refused: &[&Self]) -> bool {
        self.has_failed.load(Ordering::Acquire)
            || refused.iter().any(|other| std::ptr::eq(&*other.has_failed, &*self.has_failed))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.has_failed.fetch_or(!self.is_stored, Ordering::Release);
    }
}
