//! A light client's latency, alone and then beside each kind of abuser.

mod abusers;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::future::try_join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use truenear_client::{Rest, has_code};
use truenear_core::Code;

use self::abusers::{Abuser, EDITED, EDITED_POINTS, SEARCHED};
use super::K;
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::target::{Points, Searches, Server, Target};
use crate::timing::{Call, Pace, Run, drive, warm_up};

/// Between the light client's searches.
const PAUSE: Duration = Duration::from_millis(1);
/// Before an abuser sends a refused request again.
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// For the abusers' requests to arrive before a case, and for their work to stop after it.
const MARGIN: Duration = Duration::from_millis(200);
/// With fewer rows than this, the abusers are scaled down.
const FULL_ROWS: usize = 100_000;

/// How the abusers' requests ended.
#[derive(Default)]
struct Endings {
    answered: AtomicUsize,
    refused: AtomicUsize,
    left: AtomicUsize,
}

pub fn isolation(session: &Session, table: &mut Table) -> Result<()> {
    let Session { args, cases, data, .. } = session;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the case with the most connections says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let server = Server::start(&args.target)?;
    fill(session, &server, SEARCHED, 0..data.rows())?;
    EDITED.iter().try_for_each(|name| fill(session, &server, name, 0..data.rows().min(EDITED_POINTS)))?;
    let (url, runtime) = (server.client.endpoints()?.http.clone().context("no HTTP port")?, Runtime::new()?);
    let search = |at: usize| -> Result<Call<_>> {
        let call = server.client.search(SEARCHED, Searches::unrestricted(data.queries(at..at + 1), K))?;
        Ok(Box::new(move || call().inspect(|_| thread::sleep(PAUSE))))
    };
    warm_up(cases.seconds, || search(0))?;

    let mut alone_ms = None;
    for abuser in abusers::all(data, (data.rows() as f64 / FULL_ROWS as f64).min(1.0)) {
        let calls = (0..3 + cases.seconds.div_duration_f64(PAUSE) as usize).map(|at| search(at % 256));
        let (calls, endings) = (calls.collect::<Result<_>>()?, Endings::default());
        let rest = Rest::new(&url, &Default::default())?;
        let run = beside(&runtime, &rest, &abuser, &endings, || drive(calls, Pace::new(1, cases.seconds), 0));
        let run = run.with_context(|| format!("beside {}", abuser.name))?;
        let p99_ms = run.percentile_ms(99);
        let row = Row::default()
            .with("abuser", abuser.name)
            .with_calls(&run)
            .with("max_ms", run.percentile_ms(100))
            .with("p99_ratio", p99_ms / *alone_ms.get_or_insert(p99_ms))
            .with("answered", endings.answered.into_inner())
            .with("refused", endings.refused.into_inner())
            .with("left", endings.left.into_inner())
            .with("resident_mib", server.footprint().map(|footprint| mebibytes(footprint.resident_bytes)));
        thread::sleep(MARGIN);
        let searcher = session.searcher(&server.client, SEARCHED, 0..data.rows());
        table.push(row, searcher.search_verified(0..cases.check, K)?.1);
    }
    Ok(())
}

fn fill(session: &Session, server: &Server, name: &str, ids: Range<usize>) -> Result<()> {
    server.client.create(name, session.data.field)?;
    ids.clone().step_by(session.loader.batch).try_for_each(|first| {
        let part = first..ids.end.min(first + session.loader.batch);
        let (vectors, payloads) = (session.data.vectors(part.clone()), part.map(abusers::payload).collect());
        server.client.upsert(name, Points { first_id: first as u64, vectors, payloads })?().map(drop)
    })
}

/// Measures while the abuser's clients run. They all leave at the end.
fn beside<T>(
    runtime: &Runtime,
    rest: &Rest,
    abuser: &Abuser,
    endings: &Endings,
    measure: impl FnOnce() -> Result<Run<T>>,
) -> Result<Run<T>> {
    let (measuring, measured) = oneshot::channel::<()>();
    let abuse = async {
        let clients = abuser.requests.iter().map(|(path, body)| repeat(rest, abuser, path, body, endings));
        tokio::select! {
            failed = try_join_all(clients) => failed.map(drop),
            _ = measured => Ok(()),
        }
    };
    thread::scope(|scope| {
        let abusing = scope.spawn(|| runtime.block_on(abuse));
        thread::sleep(MARGIN);
        let run = measure();
        drop(measuring);
        abusing.join().expect("an abuser panicked").and(run)
    })
}

/// Ends only with an error that is not a refusal for the request's size or for the server's load.
async fn repeat(rest: &Rest, abuser: &Abuser, path: &str, body: &Bytes, endings: &Endings) -> Result<()> {
    loop {
        let exchange = async {
            let mut reply = rest.send_to(abuser.method.clone(), path.split('/'), body.clone()).await?;
            if !abuser.reads_replies {
                std::future::pending::<()>().await;
            }
            while reply.chunk().await?.is_some() {}
            anyhow::Ok(())
        };
        let ending = match timeout(abuser.patience, exchange).await {
            Ok(Ok(())) => &endings.answered,
            Ok(Err(error)) if is_refusal(&error) => {
                sleep(RETRY_DELAY).await;
                &endings.refused
            }
            Ok(Err(error)) => bail!(error),
            Err(_) => &endings.left,
        };
        ending.fetch_add(1, Relaxed);
    }
}

/// Qdrant's errors have no code, so the client reports their status.
fn is_refusal(error: &anyhow::Error) -> bool {
    [Code::QueueFull, Code::TooLarge, Code::LimitExceeded].into_iter().any(|code| has_code(&**error, code))
        || truenear_client::one_line(&**error).contains("answered 429")
}
