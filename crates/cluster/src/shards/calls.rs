//! Carries the engine's questions about shards. Those for one peer share a call, and each answer comes as soon as
//! it is ready, so a slow one holds up no other.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::bucket::Bucket;
use crate::error::last_cause;

/// A question goes at once unless its peer has this many calls unanswered.
const CALLS_AT_ONCE: usize = 2;
/// Then it waits for one of those to end, but no longer than this.
const WAIT_MAX: Duration = Duration::from_millis(1);
/// A larger question has a call of its own.
const SHARED_BYTES_MAX: usize = 64 << 10;

#[derive(prost::Message)]
pub struct Questions {
    #[prost(bytes = "vec", repeated, tag = 1)]
    pub questions: Vec<Vec<u8>>,
}

#[derive(prost::Message)]
pub struct Answered {
    /// The place of its question.
    #[prost(uint32, tag = 1)]
    pub question: u32,
    #[prost(bytes = "vec", tag = 2)]
    pub answer: Vec<u8>,
    #[prost(string, optional, tag = 3)]
    pub refusal: Option<String>,
}

type Asker = oneshot::Sender<Result<Vec<u8>, String>>;

struct Outbox {
    waiting: Mutex<Vec<(Vec<u8>, Asker)>>,
    calls: Semaphore,
}

pub(super) struct Calls {
    bucket: Bucket,
    /// The runtime that serves requests, so that a search changes threads as seldom as it can.
    pub runtime: Handle,
    outboxes: Mutex<HashMap<String, Arc<Outbox>>>,
}

impl Calls {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, runtime: Handle::current(), outboxes: Mutex::default() }
    }

    /// A search may take any time, so this fails only when the peer refuses or its connection does.
    pub async fn ask(&self, node: &str, question: Vec<u8>) -> Result<Vec<u8>, String> {
        let (asker, answer) = oneshot::channel();
        if question.len() > SHARED_BYTES_MAX {
            self.runtime.spawn(call(self.bucket.clone(), node.to_owned(), vec![(question, asker)]));
        } else {
            self.enqueue(node, question, asker);
        }
        answer.await.unwrap_or_else(|_| Err("this node is stopping".to_owned()))
    }

    /// Whoever finds the outbox empty starts the task that sends all that is in it by then.
    fn enqueue(&self, node: &str, question: Vec<u8>, asker: Asker) {
        let outbox = self.outbox(node);
        let mut waiting = outbox.waiting.lock();
        waiting.push((question, asker));
        if waiting.len() > 1 {
            return;
        }
        drop(waiting);
        let (bucket, node) = (self.bucket.clone(), node.to_owned());
        self.runtime.spawn(async move {
            let _turn = timeout(WAIT_MAX, outbox.calls.acquire()).await;
            let batch = std::mem::take(&mut *outbox.waiting.lock());
            call(bucket, node, batch).await;
        });
    }

    fn outbox(&self, node: &str) -> Arc<Outbox> {
        let mut outboxes = self.outboxes.lock();
        if let Some(outbox) = outboxes.get(node) {
            return outbox.clone();
        }
        outboxes.retain(|_, outbox| Arc::strong_count(outbox) > 1);
        let outbox = Outbox { waiting: Mutex::default(), calls: Semaphore::new(CALLS_AT_ONCE) };
        outboxes.entry(node.to_owned()).or_insert(Arc::new(outbox)).clone()
    }
}

async fn call(bucket: Bucket, node: String, batch: Vec<(Vec<u8>, Asker)>) {
    let (questions, askers): (_, Vec<_>) = batch.into_iter().unzip();
    let mut askers = askers.into_iter().map(Some).collect::<Vec<_>>();
    let cause = match exchange(&bucket, &node, Questions { questions }, &mut askers).await {
        Ok(()) => "it left a question unanswered".to_owned(),
        Err(error) => match error.downcast_ref::<tonic::Status>().filter(|it| it.source().is_none()) {
            Some(refusal) => refusal.message().to_owned(),
            None => last_cause(&*error),
        },
    };
    askers.into_iter().flatten().for_each(|asker| drop(asker.send(Err(cause.clone()))));
}

/// It ends the call, and so the peer's work, once nobody waits for the remaining answers.
async fn exchange(
    bucket: &Bucket,
    node: &str,
    questions: Questions,
    askers: &mut [Option<Asker>],
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut answers = tokio::select! {
        answers = bucket.peers.ask_about_shards(node, questions) => answers?,
        () = all_gone(askers) => return Ok(()),
    };
    loop {
        let is_awaited = askers.iter().any(Option::is_some);
        let next = tokio::select! {
            next = answers.message() => next?,
            // A call that is read to its end needs no reset.
            () = all_gone(askers), if is_awaited => None,
        };
        let Some(Answered { question, answer, refusal }) = next else { return Ok(()) };
        if let Some(asker) = askers.get_mut(question as usize).and_then(Option::take) {
            drop(asker.send(refusal.map_or(Ok(answer), Err)));
        }
    }
}

async fn all_gone(askers: &mut [Option<Asker>]) {
    join_all(askers.iter_mut().flatten().map(Asker::closed)).await;
}
