//! What payloads and groups add to single REST searches, on the points of the `text` workload.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cases::TAGS;
use super::corpus::{Corpus, row_of};
use super::{BUSY_CLIENTS, COLLECTION, DISTINCT, Figures, ingest, send};
use crate::load::{Requests, Route};
use crate::reference::{Expected, Hit, Verdict};
use crate::report::Table;
use crate::session::Session;
use crate::target::Server;
use crate::workload::K;

const GROUP_SIZE: usize = 3;

#[derive(Deserialize)]
struct Found {
    #[serde(default)]
    hits: Vec<FoundHit>,
    #[serde(default)]
    groups: Vec<Found>,
}

#[derive(Deserialize)]
struct FoundHit {
    id: String,
    score: f32,
    payload: Option<Value>,
}

pub fn replies(session: &Session, table: &mut Table) -> Result<()> {
    let (rows, server) = (session.data.rows(), Server::start(&session.args.target)?);
    ingest(session, &server, &Corpus::new(rows, session.args.data.seed))?;
    Session::new(session.args, session.data, &server.client).sealed(COLLECTION)?;
    let count = session.cases.calls.unwrap_or(DISTINCT).max(session.cases.check);
    for (case, k, with_payload, is_grouped) in [
        ("ids", K, false, false),
        ("payloads", K, true, false),
        ("payloads_100", 100, true, false),
        ("groups", K, true, true),
    ] {
        let body = |number| {
            let mut options = json!({"k": k, "with_payload": with_payload});
            if is_grouped {
                (options["group_by"], options["group_size"]) = ("tag".into(), GROUP_SIZE.into());
            }
            // A `Value` would print each number as a float64.
            let vector = serde_json::to_string(&session.data.query(number))?;
            Ok(format!(r#"{{"vector":{vector},{}"#, &options.to_string()[1..]).into())
        };
        let bodies = (0..count).map(body).collect::<Result<Vec<Bytes>>>()?;
        let requests = Arc::new(Requests { route: Route::Rest(COLLECTION.into(), &["search"]), bodies });
        let (time, kept) = (session.cases.seconds, session.cases.check);
        let first = send(session, &server, &requests, 1, 1, Default::default())?;
        let alone = send(session, &server, &requests, 1, kept, time)?;
        let busy = send(session, &server, &requests, BUSY_CLIENTS.min(count), kept, time)?;
        let mut verdict = Verdict::default();
        for (number, reply) in alone.replies.iter().enumerate() {
            let found: Found =
                serde_json::from_slice(reply.as_ref().context("the server refused a lone request")?)?;
            verdict = verdict.and(match is_grouped {
                true => check_groups(session, number, &found.groups)?,
                false => check(session, number, &found.hits, k, with_payload, &|_| true)?,
            });
        }
        table.push(Figures::of(&first, &alone, &busy).row(rows, case), verdict);
    }
    Ok(())
}

/// Each group has the best hits of its tag, and its first is the best point that has no earlier group's tag.
fn check_groups(session: &Session, number: usize, groups: &[Found]) -> Result<Verdict> {
    let (tag_of, mut tags) = (|row| session.data.attributes.rank(row) % TAGS, Vec::new());
    let has_all = groups.len() == K.min(session.data.rows());
    let mut verdict =
        Verdict::of(if has_all { Ok(()) } else { Err(format!("{} groups came", groups.len())) });
    for Found { hits, .. } in groups {
        let tag = tag_of(row_of(&hits.first().context("a group is empty")?.id)?);
        verdict =
            verdict.and(check(session, number, &hits[..1], 1, true, &|row| !tags.contains(&tag_of(row)))?);
        verdict = verdict.and(check(session, number, hits, GROUP_SIZE, true, &|row| tag_of(row) == tag)?);
        tags.push(tag);
    }
    Ok(verdict)
}

fn check(
    session: &Session,
    number: usize,
    found: &[FoundHit],
    k: usize,
    with_payload: bool,
    passes: &(dyn Fn(usize) -> bool + Sync),
) -> Result<Verdict> {
    let mut hits = Vec::new();
    for FoundHit { id, score, payload } in found {
        let row = row_of(id)?;
        let time = payload.as_ref().and_then(|payload| payload["time"].as_u64());
        if time != with_payload.then(|| session.data.attributes.rank(row).into()) {
            return Ok(Verdict::of(Err(format!("point {id} came with the wrong payload"))));
        }
        hits.push(Hit { id: row as u64, score: *score });
    }
    let present = 0..session.data.rows();
    let expected = Expected { k, arriving_end: present.end, present, in_id_order: false, passes };
    Ok(session.reference().check(number, &hits, &expected))
}
