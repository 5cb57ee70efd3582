//! One server, or the nodes of a cluster, of which one is in use until it fails.

mod backoff;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::{sleep_until, timeout};

pub(crate) use self::backoff::Backoff;
use crate::{CALL_TIMEOUT, Credentials, Error, Method, Rest, Result, ServerUrl, grpc, read_json};

/// Clones share their connections, and the choice of a server.
#[derive(Clone)]
pub struct Servers(Arc<Shared>);

struct Shared {
    all: Vec<Arc<Server>>,
    current: AtomicUsize,
    have_answered: AtomicBool,
}

/// One address. Nothing connects to it until it is used.
pub struct Server {
    place: usize,
    url: ServerUrl,
    credentials: Credentials,
    pub rest: Rest,
    grpc: OnceCell<grpc::Client>,
}

impl Server {
    pub async fn grpc(&self) -> Result<grpc::Client> {
        let connect = || async { grpc::connect(&self.url, &self.credentials).await.map(grpc::client) };
        self.grpc.get_or_try_init(connect).await.cloned()
    }
}

impl Servers {
    /// There must be at least one address. The first is used first.
    pub fn new(urls: &[ServerUrl], credentials: &Credentials) -> Result<Self> {
        let all = urls.iter().enumerate().map(|(place, url)| {
            let (rest, credentials) = (Rest::new(url, credentials)?, credentials.clone());
            Ok(Arc::new(Server { place, url: url.clone(), credentials, rest, grpc: OnceCell::new() }))
        });
        let all = all.collect::<Result<_>>()?;
        Ok(Self(Arc::new(Shared {
            all,
            current: AtomicUsize::new(0),
            have_answered: AtomicBool::new(false),
        })))
    }

    /// The server in use, for a request that cannot be sent twice.
    pub fn current(&self) -> Arc<Server> {
        self.0.all[self.0.current.load(Relaxed)].clone()
    }

    /// Repeats `attempt` while the server is busy, and on the next server when one is unavailable or lost. So it
    /// must be safe to run twice. Each attempt has [`CALL_TIMEOUT`].
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn(Arc<Server>) -> F,
    ) -> Result<T> {
        let mut backoff = None;
        loop {
            let server = self.current();
            let error =
                match timeout(CALL_TIMEOUT, attempt(server.clone())).await.map_err(|_| Error::TimedOut)? {
                    Ok(reply) => {
                        self.note_answer();
                        return Ok(reply);
                    }
                    Err(error) => error,
                };
            let backoff = backoff.get_or_insert_with(Backoff::new);
            backoff.after(self, &server, error)?;
            sleep_until(backoff.retry_at).await;
        }
    }

    /// A REST request under `/v1` that is safe to repeat, and its JSON reply.
    pub async fn ask<T: DeserializeOwned>(&self, method: Method, route: &[&str], body: &str) -> Result<T> {
        let method = &method;
        self.retry(|server| async move {
            let path = [&["v1"], route].concat();
            read_json(server.rest.send_to(method.clone(), path, body.to_owned()).await?).await
        })
        .await
    }

    fn count(&self) -> usize {
        self.0.all.len()
    }

    /// Goes on to the next server, unless another request has already left this one.
    fn leave(&self, server: &Server) {
        let _ = self.0.current.compare_exchange(
            server.place,
            (server.place + 1) % self.count(),
            Relaxed,
            Relaxed,
        );
    }

    pub(crate) fn note_answer(&self) {
        self.0.have_answered.store(true, Relaxed);
    }

    fn have_answered(&self) -> bool {
        self.0.have_answered.load(Relaxed)
    }
}
