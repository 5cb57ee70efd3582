//! Text filters, BM25, hybrid searches, facets and ordered pages, through a server of the benchmark's own.

mod cases;
mod corpus;
mod replies;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use rayon::prelude::*;
use truenear_api::grpc::write_matrix;
use truenear_proto::v1;

use self::cases::{Case, Cases, TAGS};
use self::corpus::{Corpus, spelt, uuid};
pub use self::replies::replies;
use crate::load::{Demand, Load, Outcome, Requests};
use crate::reference::Verdict;
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::target::{Server, Target};

const COLLECTION: &str = "text";
/// Different requests in one case.
const DISTINCT: usize = 8192;
/// Clients that keep a server busy.
const BUSY_CLIENTS: usize = 256;
const WRITERS: usize = 2;

/// What one row of the table may have.
#[derive(Default)]
struct Figures {
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    per_s: Option<f64>,
    seconds: Option<f64>,
    host_mib: Option<f64>,
}

impl Figures {
    /// Of a case's first request, of one client, and of many.
    fn of(first: &Outcome, alone: &Outcome, busy: &Outcome) -> Self {
        Self {
            p50_ms: alone.percentile_ms(50),
            p99_ms: alone.percentile_ms(99),
            per_s: Some(busy.answers_per_second()),
            seconds: first.percentile_ms(100).map(|ms| ms / 1e3),
            host_mib: None,
        }
    }

    fn row(self, rows: usize, case: &str) -> Row {
        let row = Row::default().with("rows", rows).with("case", case);
        let row = row.with("p50_ms", self.p50_ms).with("p99_ms", self.p99_ms).with("per_s", self.per_s);
        row.with("seconds", self.seconds).with("host_mib", self.host_mib)
    }
}

pub fn text(session: &Session, table: &mut Table) -> Result<()> {
    for rows in [session.data.rows().div_ceil(10), session.data.rows()] {
        let corpus = Corpus::new(rows, session.args.data.seed);
        measure(session, &corpus, table)?;
        if let Some(folder) = session.cases.export.as_ref().filter(|_| rows == session.data.rows()) {
            corpus
                .export(folder, DISTINCT)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
    }
    Ok(())
}

fn measure(session: &Session, corpus: &Corpus, table: &mut Table) -> Result<()> {
    let (rows, server) = (corpus.rows(), Server::start(&session.args.target)?);
    let host_mib = |server: &Server| server.footprint().map(|it| mebibytes(it.resident_bytes));
    let seconds = ingest(session, &server, corpus)?;
    let points = server.client.size(COLLECTION)?.map_or(0, |size| size.points);
    let (per_s, seconds) = (Some(rows as f64 / seconds), Some(seconds));
    table.push(
        Figures { per_s, seconds, host_mib: host_mib(&server), ..Figures::default() }.row(rows, "ingest"),
        Verdict::of(if points == rows { Ok(()) } else { Err(format!("{points} points were stored")) }),
    );
    Session::new(session.args, session.data, &server.client).sealed(COLLECTION)?;

    let cases = Cases { session, corpus };
    let count = session.cases.calls.unwrap_or(DISTINCT).max(session.cases.check);
    for case in Case::ALL {
        let requests = cases.requests(case, count);
        // The first request on a key that is not declared builds its column.
        let first = send(session, &server, &requests, 1, 1, Duration::ZERO)?;
        let (time, kept) = (session.cases.seconds, session.cases.check);
        let alone = send(session, &server, &requests, 1, kept, time)?;
        let busy = send(session, &server, &requests, BUSY_CLIENTS.min(count), kept, time)?;
        let figures = Figures::of(&first, &alone, &busy);
        table.push(figures.row(rows, case.name()), cases.check(case, &alone.replies)?);
    }

    let server = server.restart()?;
    let first = send(session, &server, &cases.requests(Case::Bm25, 1), 1, 1, Duration::ZERO)?;
    let (p50_ms, seconds) = (first.percentile_ms(100), Some(server.start_time.as_secs_f64()));
    let figures = Figures { p50_ms, seconds, host_mib: host_mib(&server), ..Figures::default() };
    table.push(figures.row(rows, "restart"), cases.check(Case::Bm25, &first.replies)?);
    Ok(())
}

/// Declares the text index, writes every point, and gives the seconds that the writes took.
fn ingest(session: &Session, server: &Server, corpus: &Corpus) -> Result<f64> {
    server.client.create(COLLECTION, session.data.field)?;
    let index = v1::PayloadIndex { key: "text".into(), kind: "text".into(), ..Default::default() };
    let declaration = v1::CreatePayloadIndexRequest { collection: COLLECTION.into(), index: Some(index) };
    let declare = Requests::grpc("/truenear.v1.Truenear/CreatePayloadIndex", vec![encoded(declaration)]);
    send(session, server, &declare, 1, 1, Duration::ZERO)?;

    let (data, batch) = (session.data, session.loader.batch);
    let payload = |row: usize| {
        let (text, time) = (spelt(corpus.words(row)), data.attributes.rank(row));
        format!(r#"{{"text":"{text}","tag":"t{}","time":{time}}}"#, time % TAGS).into()
    };
    let write = |first: usize| {
        let rows = first..corpus.rows().min(first + batch);
        let matrix = Some(write_matrix(&data.vectors(rows.clone())));
        let packed = v1::PackedPoints {
            ids: Some(v1::Ids { texts: rows.clone().map(uuid).collect(), ..Default::default() }),
            vectors: vec![v1::FieldVectors { matrix, ..Default::default() }],
            payloads: rows.map(payload).collect(),
            ..Default::default()
        };
        encoded(v1::UpsertRequest {
            collection: COLLECTION.into(),
            packed: Some(packed),
            ..Default::default()
        })
    };
    let writes: Vec<_> = (0..corpus.rows()).into_par_iter().step_by(batch).map(write).collect();
    let (count, writes) = (writes.len(), Requests::grpc("/truenear.v1.Truenear/Upsert", writes));
    let written = send(session, server, &writes, WRITERS.min(count), count, Duration::ZERO)?;
    Ok(written.answered().len() as f64 / written.answers_per_second())
}

fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

/// Sends the first `kept` requests, and more for as long as `time` allows.
fn send(
    session: &Session,
    server: &Server,
    requests: &Arc<Requests>,
    clients: usize,
    kept: usize,
    time: Duration,
) -> Result<Outcome> {
    let (threads, connections) = (session.cases.generators(), session.cases.connections);
    Load { endpoints: server.client.endpoints()?, requests, threads, connections, time, kept }
        .run(Demand::Waiting { clients })
}
