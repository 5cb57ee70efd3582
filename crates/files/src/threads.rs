//! Threads that decode ahead of their reader. The formats' libraries panic on some damaged files, and a panic on
//! one of these threads is that file's fault.

use std::sync::{Once, mpsc};
use std::thread::{self, JoinHandle};
use std::{iter, panic};

use crate::FileFault;

const NAME: &str = "decoder";

pub struct Task<T>(JoinHandle<Result<T, FileFault>>);

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl FnOnce() -> Result<T, FileFault> + Send + 'static) -> Self {
        static QUIET: Once = Once::new();
        QUIET.call_once(|| {
            let print = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if thread::current().name() != Some(NAME) {
                    print(info)
                }
            }));
        });
        Self(thread::Builder::new().name(NAME.into()).spawn(work).expect("a thread can be started"))
    }

    pub fn finish(self) -> Result<T, FileFault> {
        self.0.join().unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(FileFault::damaged(text.unwrap_or("it cannot be decoded")))
        })
    }
}

/// Once the first item is asked for, a thread keeps `depth` more ready.
pub fn ahead<T: Send + 'static>(
    mut items: impl Iterator<Item = Result<T, FileFault>> + Send + 'static,
    depth: usize,
) -> impl Iterator<Item = Result<T, FileFault>> + Send {
    let start = move || {
        let (sender, ready) = mpsc::sync_channel(depth);
        // A send fails only when the reader has gone.
        let task = Task::start(move || Ok(items.all(|item| sender.send(item).is_ok())));
        ready.into_iter().chain(iter::once_with(|| task.finish().err().map(Err)).flatten())
    };
    iter::once_with(start).flatten()
}
