//! Single searches through a server's gRPC port, each of another of many small collections.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::K;
use crate::load::{Demand, Form, Load, Requests};
use crate::loading::Scratch;
use crate::reference::Verdict;
use crate::report::{Row, Table};
use crate::searches::Case;
use crate::session::Session;

pub fn small(session: &Session, table: &mut Table) -> Result<()> {
    let Session { cases, data, loader, target, .. } = *session;
    let each = data.rows() / cases.collections;
    ensure!(each > 0, "there are fewer rows than --collections");
    let ids = |at: usize| at * each..(at + 1) * each;
    let fill = |at: usize| {
        let scratch = Scratch::numbered(target, data, at)?;
        loader.writes(target, &scratch.name, ids(at))?.into_iter().try_for_each(|write| write().map(drop))?;
        Ok(scratch)
    };
    let collections = (0..cases.collections).into_par_iter().map(fill).collect::<Result<Vec<_>>>()?;

    let (form, mut asked, mut parts) = (Form::GrpcSingle, Vec::new(), Vec::new());
    for (at, collection) in collections.iter().enumerate() {
        let searcher = session.searcher(target, &collection.name, ids(at));
        let queries = searcher.ask(Case::plain(1, K), at)?;
        let searches = searcher.searches(K, &queries, searcher.vectors(&queries));
        parts.push(form.requests(&collection.name, [searches].into_par_iter())?);
        asked.push((searcher, queries));
    }
    let requests = &Arc::new(Requests::joined(&parts));
    let (endpoints, threads, connections) = (target.endpoints()?, cases.generators(), cases.connections);
    let load = Load { endpoints, requests, threads, connections, time: cases.seconds, kept: asked.len() };
    for &clients in &cases.clients {
        let (outcome, mut verdict) = (load.run(Demand::Waiting { clients })?, Verdict::default());
        for ((searcher, queries), reply) in asked.iter().zip(&outcome.replies) {
            if let Some(reply) = reply {
                verdict = verdict.and(searcher.check(K, queries, &form.decode(reply)?));
            }
        }
        let row = Row::default()
            .with("collections", collections.len())
            .with("points", each)
            .with("clients", clients);
        table.push(outcome.describe(row, 1), verdict);
    }
    collections.into_par_iter().for_each(drop);
    Ok(())
}
