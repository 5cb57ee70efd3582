//! Exact MaxSim searches of a bare table, over every point and as a rerank of some candidates.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use truenear_core::{Label, Predicate};
use truenear_table::{Found, Query, Search, Source, select};

use super::CALLS;
use super::bare_table::{BareTable, hits_of};
use crate::generate::split_mix;
use crate::reference::{Expected, Grouping, Reference, Verdict};
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::timing::{Call, Pace, drive, timed, warm_up};

pub fn multivectors(session: &Session, table: &mut Table) -> Result<()> {
    let Session { args, cases, data, .. } = *session;
    let grouping = Grouping { point: cases.point_vectors, query: cases.query_vectors };
    let (points, vectors_max) = (data.rows() / grouping.point, data.field.into_multi().vectors_max());
    ensure!(points > 0, "there are fewer rows than --point-vectors");
    ensure!(
        grouping.point.max(grouping.query) <= vectors_max,
        "a multivector has at most {vectors_max} vectors"
    );
    let devices = &args.target.devices;
    let device = select(&devices.choices, &devices.config)?.devices[0].clone();
    let bare = BareTable::load_multivectors(data, device, grouping.point)?;
    let reference = Reference::grouped(data, cases.check, grouping);

    for (candidates, &k) in [None, Some(cases.candidates.min(points))]
        .into_iter()
        .flat_map(|it| cases.k.iter().map(move |k| (it, k)))
    {
        let filter = |query: usize| candidates.map(|count| Arc::new(drawn(query, count, points)));
        let call = |numbers: Range<usize>| -> Call<Found> {
            let query = |(at, number)| Query {
                source: Source::Multi(at * grouping.query..(at + 1) * grouping.query),
                filter: filter(number),
                ..Query::nearest(0, k as u32)
            };
            let vectors = data.queries(numbers.start * grouping.query..numbers.end * grouping.query);
            let search =
                Search { queries: numbers.enumerate().map(query).collect(), ..Search::nearest(vectors, 0) };
            let view = bare.view.clone();
            Box::new(move || timed(|| Ok(view.search(search)?.wait()?)))
        };
        let check = |(query, hits): (usize, &Vec<_>)| {
            let filter = filter(query);
            let passes = |id: usize| filter.as_ref().is_none_or(|filter| filter.passes(id as Label));
            let expected =
                Expected { k, present: 0..points, arriving_end: points, in_id_order: true, passes: &passes };
            reference.check(query, hits, &expected)
        };
        for &batch in &cases.batch {
            let (count, numbered) =
                (cases.calls.unwrap_or(CALLS), |at: usize| call(at * batch..(at + 1) * batch));
            warm_up(cases.seconds, || Ok(numbered(count)))?;
            let run = drive(
                (0..count).into_par_iter().map(numbered).collect(),
                Pace::new(1, cases.seconds),
                count,
            )?;
            let answers = run.replies.iter().map(hits_of).collect::<Result<Vec<_>>>()?.concat();
            let verdict = answers
                .par_iter()
                .take(cases.check)
                .enumerate()
                .map(check)
                .reduce(Verdict::default, Verdict::and);
            let scored: u64 = run.replies.iter().map(|found| found.work.rows_rescored).sum();
            let row = Row::default()
                .with("points", points)
                .with("candidates", candidates.unwrap_or(points))
                .with("batch", batch)
                .with("k", k)
                .with_calls(&run)
                .with("scored", scored as f64 / answers.len() as f64)
                .with("device_mib", mebibytes(bare.device.memory().used_bytes));
            table.push(row, verdict);
        }
    }
    Ok(())
}

/// A query's own random choice of `count` points, as a prefetch would give them.
fn drawn(query: usize, count: usize, points: usize) -> Predicate {
    let (mut labels, mut turns) = (BTreeSet::new(), 0..);
    while let Some(turn) = turns.next().filter(|_| labels.len() < count) {
        labels.insert((split_mix(query as u64, turn) % points as u64) as Label);
    }
    Predicate::Labels(labels.into_iter().collect())
}
