//! Searches through a server's ports, from the load generator.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::args::{CaseArgs, name};
use crate::load::{Demand, Form, Load, Outcome, Requests};
use crate::reference::Verdict;
use crate::report::{Row, Table};
use crate::searches::{Asked, Case, Searcher};
use crate::session::Session;

/// Different queries in one case, in at least `REQUESTS_MIN` requests.
const DISTINCT_QUERIES: usize = 4096;
const REQUESTS_MIN: usize = 8;
/// Queries whose answers are checked. More are, if the verified queries lie in more requests.
const KEPT_QUERIES: usize = 128;
/// Queries that are kept waiting to learn the most that a server answers.
const SATURATING_QUERIES: usize = 1024;
const SATURATING_CLIENTS_MIN: usize = 4;
/// Each halves the range in which the best rate lies.
const TRIALS: usize = 6;
/// Waiting clients get a little less than the best rate, so the search for it starts this much higher.
const HEADROOM: f64 = 1.125;

/// One case's requests, and what is needed to check their answers.
pub struct LoadCase<'a> {
    cases: &'a CaseArgs,
    searcher: Searcher<'a>,
    case: Case,
    form: Form,
    requests: Arc<Requests>,
    /// The queries of the first requests.
    asked: Vec<Vec<Asked>>,
}

impl<'a> LoadCase<'a> {
    /// The requests hold `queries` different queries, or fewer under `--calls`.
    pub fn new(
        cases: &'a CaseArgs,
        searcher: Searcher<'a>,
        case: Case,
        form: Form,
        queries: usize,
    ) -> Result<Self> {
        let count = cases.calls.unwrap_or((queries / case.batch).max(REQUESTS_MIN));
        let verified = searcher.verified_calls(case);
        let asked = (0..count.min(queries).max(verified)).map(|call| searcher.ask(case, call));
        let mut asked = asked.collect::<Result<Vec<_>>>()?;
        let calls = asked.par_iter().map(|asked| searcher.searches(case.k, asked, searcher.vectors(asked)));
        let requests = form.requests(searcher.collection, calls)?;
        asked.truncate(verified.max(KEPT_QUERIES / case.batch));
        Ok(Self { cases, searcher, case, form, requests, asked })
    }

    pub fn run(&self, demand: Demand) -> Result<Outcome> {
        let (target, cases) = (self.searcher.target, self.cases);
        let (requests, threads, kept) = (&self.requests, cases.generators(), self.asked.len());
        Load {
            endpoints: target.endpoints()?,
            requests,
            threads,
            connections: cases.connections,
            time: cases.seconds,
            kept,
        }
        .run(demand)
    }

    pub fn check(&self, outcome: &Outcome) -> Result<Verdict> {
        let answered = self.asked.par_iter().zip(&outcome.replies);
        answered
            .filter_map(|(asked, reply)| Some((asked, reply.as_ref()?)))
            .map(|(asked, reply)| Ok(self.searcher.check(self.case.k, asked, &self.form.decode(reply)?)))
            .try_reduce(Verdict::default, |one, other| Ok(one.and(other)))
    }

    pub fn push(&self, row: Row, outcome: &Outcome, table: &mut Table) -> Result<()> {
        let verdict = self.check(outcome)?;
        table.push(outcome.describe(row, self.case.batch).with("recall", verdict.recall()), verdict);
        Ok(())
    }

    /// Whether every call was answered, and the p99 was within `--p99-ms`.
    fn holds(&self, outcome: &Outcome) -> bool {
        let limit_ms = self.cases.p99_ms;
        outcome.unanswered() == 0 && outcome.percentile_ms(99).is_some_and(|ms| ms <= limit_ms)
    }

    fn offer(&self, queries_per_s: f64) -> Result<(f64, Outcome)> {
        Ok((
            queries_per_s,
            self.run(Demand::Arriving { per_second: queries_per_s / self.case.batch as f64 })?,
        ))
    }

    /// The highest rate tried that holds, or else the lowest tried. A trial with a wrong answer ends the search.
    fn best_below(&self, mut high: f64) -> Result<(f64, Outcome)> {
        let (mut low, mut best) = (0.0, None);
        for _ in 0..TRIALS {
            let (rate, outcome) = self.offer((low + high) / 2.0)?;
            if !self.check(&outcome)?.wrong.is_empty() {
                return Ok((rate, outcome));
            }
            let holds = self.holds(&outcome);
            if holds || low == 0.0 {
                best = Some((rate, outcome));
            }
            *(if holds { &mut low } else { &mut high }) = rate;
        }
        Ok(best.expect("the first trial is always kept"))
    }
}

/// Runs `measure` for each protocol, k and batch size, with the start of its rows.
fn for_each_case(session: &Session, mut measure: impl FnMut(&LoadCase, Row) -> Result<()>) -> Result<()> {
    let cases = session.cases;
    for (&protocol, &k) in
        cases.protocol.iter().flat_map(|protocol| cases.k.iter().map(move |k| (protocol, k)))
    {
        for &batch in &cases.batch {
            let (case, form) = (Case::plain(batch, k), Form::of(protocol, batch));
            let row = Row::default().with("protocol", name(protocol));
            let load_case = LoadCase::new(cases, session.loaded_searcher()?, case, form, DISTINCT_QUERIES)?;
            measure(&load_case, row.with("batch", batch).with("k", k))?;
        }
    }
    Ok(())
}

pub fn clients(session: &Session, table: &mut Table) -> Result<()> {
    for_each_case(session, |load_case, row| {
        session.cases.clients.iter().try_for_each(|&clients| {
            load_case.push(
                row.clone().with("clients", clients),
                &load_case.run(Demand::Waiting { clients })?,
                table,
            )
        })
    })
}

pub fn arrivals(session: &Session, table: &mut Table) -> Result<()> {
    for_each_case(session, |load_case, row| {
        let mut push = |saturated: Option<f64>, (rate, outcome): (f64, Outcome)| {
            let row = row.clone().with("saturated_per_s", saturated).with("offered_per_s", rate);
            load_case.push(row.with("holds", load_case.holds(&outcome)), &outcome, table)
        };
        if !session.cases.rate.is_empty() {
            return session.cases.rate.iter().try_for_each(|&rate| push(None, load_case.offer(rate as f64)?));
        }
        let clients = (SATURATING_QUERIES / load_case.case.batch).max(SATURATING_CLIENTS_MIN);
        let clients = clients.min(session.cases.calls.unwrap_or(usize::MAX));
        let calls_per_s = load_case.run(Demand::Waiting { clients })?.answers_per_second();
        anyhow::ensure!(calls_per_s > 0.0, "no call was answered");
        let saturated = calls_per_s * load_case.case.batch as f64;
        push(Some(saturated), load_case.best_below(HEADROOM * saturated)?)
    })
}
