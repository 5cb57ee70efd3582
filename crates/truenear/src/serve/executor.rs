//! Where the streams of an HTTP/2 connection run.
//!
//! A stream with a task of its own contends for its connection's lock from another core, and has its reply
//! written alone. So single searches run within the connection's task: those that a device answers together
//! then cost one wake-up and share their writes. Heavy ones, and the backlog of a connection that one core
//! cannot keep up with, are spread over the cores.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::rt::Executor;
use parking_lot::Mutex;

const SEARCH: &str = "/truenear.v1.Truenear/Search";
/// A stream that works for longer at a stretch is heavy.
const LIGHT_TIME_MAX: Duration = Duration::from_micros(100);
/// Searches that are read at once beyond this many are a backlog.
const BURST_MAX: usize = 16;
/// After a heavy search, this many get tasks of their own.
const SPAWNED_AFTER_HEAVY: u32 = 32;

#[derive(Clone, Default)]
pub struct StreamExecutor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    next_is_light: AtomicBool,
    to_spawn: AtomicU32,
    new: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl StreamExecutor {
    /// Decides where the next stream runs. It must be called just before that stream is started.
    pub fn classify(&self, path: &str) {
        let must_spawn =
            || self.0.to_spawn.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        self.0.next_is_light.store(path == SEARCH && !must_spawn(), Relaxed);
    }

    pub fn inline_streams(&self) -> InlineStreams {
        InlineStreams { streams: self.clone(), running: FuturesUnordered::new() }
    }
}

/// The streams that run within their connection's task. Dropping it cancels them.
pub struct InlineStreams {
    streams: StreamExecutor,
    running: FuturesUnordered<BoxFuture<'static, ()>>,
}

impl InlineStreams {
    /// Runs `connection` and its light streams, until it ends.
    pub async fn run<F: Future>(&mut self, mut connection: Pin<&mut F>) -> F::Output {
        std::future::poll_fn(|cx| {
            while let Poll::Ready(Some(())) = self.running.poll_next_unpin(cx) {}
            let ended = connection.as_mut().poll(cx);
            let new = std::mem::take(&mut *self.streams.0.new.lock());
            if !new.is_empty() {
                self.running.extend(new);
                while let Poll::Ready(Some(())) = self.running.poll_next_unpin(cx) {}
            }
            ended
        })
        .await
    }
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        if !self.0.next_is_light.swap(false, Relaxed) || self.0.new.lock().len() >= BURST_MAX {
            return drop(tokio::spawn(stream));
        }
        let (shared, mut stream) = (self.0.clone(), Box::pin(stream));
        self.0.new.lock().push(Box::pin(std::future::poll_fn(move |cx| {
            let (start, polled) = (Instant::now(), stream.as_mut().poll(cx));
            if start.elapsed() > LIGHT_TIME_MAX {
                shared.to_spawn.store(SPAWNED_AFTER_HEAVY, Relaxed);
            }
            polled
        })));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    /// For each stream, all started at once, whether it ran within the connection's task.
    async fn ran_inline(streams: &StreamExecutor, paths: &[&str], work: Duration) -> Vec<bool> {
        let (own, mut inline) = (tokio::task::try_id(), streams.inline_streams());
        let connection = pin!(async {
            let start = |path: &&str| {
                let (tell, told) = tokio::sync::oneshot::channel();
                streams.classify(path);
                streams.execute(async move {
                    std::thread::sleep(work);
                    tell.send(tokio::task::try_id() == own).unwrap();
                });
                told
            };
            futures_util::future::try_join_all(paths.iter().map(start)).await.unwrap()
        });
        inline.run(connection).await
    }

    #[tokio::test]
    async fn other_calls_and_a_backlog_get_tasks_of_their_own() {
        let paths = [&["/truenear.v1.Truenear/Upsert"][..], &[SEARCH; BURST_MAX + 1]].concat();
        let expected = [&[false][..], &[true; BURST_MAX], &[false]].concat();
        assert_eq!(ran_inline(&StreamExecutor::default(), &paths, Duration::ZERO).await, expected);
    }

    #[tokio::test]
    async fn searches_get_their_own_tasks_for_a_while_after_a_heavy_one() {
        let streams = StreamExecutor::default();
        assert_eq!(ran_inline(&streams, &[SEARCH], 2 * LIGHT_TIME_MAX).await, [true]);
        let later = ran_inline(&streams, &[SEARCH; SPAWNED_AFTER_HEAVY as usize + 1], Duration::ZERO).await;
        assert_eq!(later.iter().position(|&is_inline| is_inline), Some(SPAWNED_AFTER_HEAVY as usize));
    }
}
