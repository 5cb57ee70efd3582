//! Searches of one collection whose rows are grouped by tenant. Each query is that of a random tenant.

use anyhow::{Context, Result};

use super::served::LoadCase;
use super::{K, SUSTAINED_CALLS};
use crate::attributes::TENANT_KEY;
use crate::load::{Demand, Form};
use crate::loading::Scratch;
use crate::report::{Row, Table};
use crate::searches::{Case, Searcher};
use crate::session::Session;
use crate::timing::Pace;

/// Different queries in one case.
const QUERIES: usize = 1 << 16;
const SERVED_QUERIES: usize = 4096;

pub fn tenants(session: &Session, table: &mut Table) -> Result<()> {
    let Session { args, cases, data, loader, target, .. } = *session;
    let tenants = args.data.tenants.context("it needs --tenants")?;
    let collection = Scratch::create(target, data)?;
    target.declare_tenant_key(&collection.name, TENANT_KEY)?;
    let load_time = loader.load(target, &collection.name, 0..data.rows())?;
    let sealed_before = session.sealing_time.get();
    session.sealed(&collection.name)?;
    let sealing_time = session.sealing_time.get() - sealed_before;
    let searcher =
        || Searcher { by_tenant: true, ..session.searcher(target, &collection.name, 0..data.rows()) };
    for (&clients, &batch) in
        cases.clients.iter().flat_map(|clients| cases.batch.iter().map(move |batch| (clients, batch)))
    {
        let case = Case::plain(batch, K);
        let row = Row::default()
            .with("tenants", tenants)
            .with("load_s", load_time.as_secs_f64())
            .with("sealing_s", sealing_time.as_secs_f64())
            .with("clients", clients)
            .with("batch", batch);
        if target.endpoints().is_ok() {
            let load_case = LoadCase::new(cases, searcher(), case, Form::GrpcPacked, SERVED_QUERIES)?;
            load_case.push(row, &load_case.run(Demand::Waiting { clients })?, table)?;
            continue;
        }
        let calls =
            (clients * cases.calls.unwrap_or(SUSTAINED_CALLS)).min(QUERIES.div_ceil(batch).max(clients));
        let prepared = searcher().prepare(case, calls, cases.seconds)?;
        let before = target.device()?;
        let (run, verdict) = searcher().run(prepared, Pace::new(clients, cases.seconds))?;
        let work = target.device()?.work_since(&before, run.calls(), batch);
        let row = row
            .with_calls(&run)
            .with("queries_per_s", run.calls_per_second() * batch as f64)
            .with("device_ms", work.map(|work| work.search_ms))
            .with("rescored", work.map(|work| work.rescored))
            .with("ranged", work.map(|work| work.ranged));
        table.push(row, verdict);
    }
    Ok(())
}
