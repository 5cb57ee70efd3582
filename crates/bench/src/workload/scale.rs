//! Searches of more rows than the disk or the host could hold twice.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use pollster::block_on;
use rayon::prelude::*;
use truenear_table::{Calibration, Found, Search, Tier, select};

use super::bare_table::{BareTable, hits_of};
use super::judge::{self, CALIBRATION_BATCH, CALIBRATION_CHECKS, CALIBRATION_TIME_MAX};
use super::{CALLS, K};
use crate::reference::{Expected, Hit, Verdict};
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::timing::{Call, Pace, drive, timed, warm_up};

pub fn scale(session: &Session, table: &mut Table) -> Result<()> {
    let Session { args, cases, data, .. } = *session;
    let devices = &args.target.devices;
    let mut bare = BareTable::load(data, select(&devices.choices, &devices.config)?.devices[0].clone())?;
    let (sealing_time, ()) = timed(|| bare.seal())?;
    let calibration = Arc::<Calibration>::default();
    let call = |numbers: Range<usize>, recall: f64| -> Call<Found> {
        let (view, calibration, recalls) =
            (bare.view.clone(), calibration.clone(), vec![recall as f32; numbers.len()]);
        let search = Search::nearest(data.queries(numbers), K as u32);
        let run = move || -> Result<_> {
            Ok(if recall < 1.0 {
                block_on(calibration.search(&view, search, &recalls))?
            } else {
                view.search(search)?.wait()?
            })
        };
        Box::new(|| timed(run))
    };
    let answers = |numbers: Range<usize>, batch: usize, recall: f64| -> Result<Vec<Vec<Hit>>> {
        let mut hits = Vec::new();
        for first in numbers.clone().step_by(batch) {
            hits.extend(hits_of(&call(first..numbers.end.min(first + batch), recall)()?.1)?);
        }
        Ok(hits)
    };
    let rows = data.rows();
    let expected =
        Expected { k: K, present: 0..rows, arriving_end: rows, in_id_order: true, passes: &|_| true };
    let (reference, judged) = (session.reference(), judge::judged_queries(cases));
    let check = |numbers: Range<usize>, found: &[Vec<Hit>]| {
        let each =
            numbers.into_par_iter().zip(found).map(|(query, hits)| reference.check(query, hits, &expected));
        each.reduce(Verdict::default, Verdict::and)
    };
    let exact = answers(judged.clone(), judged.len(), 1.0)?;

    for &wanted in if cases.recall.is_empty() { &[1.0][..] } else { &cases.recall } {
        let (start, mut firsts) = (Instant::now(), (judged.end..).step_by(CALIBRATION_BATCH));
        let is_calibrating =
            || calibration.measured().checked < CALIBRATION_CHECKS && bare.view.partition().is_some();
        while let Some(first) = firsts
            .next()
            .filter(|_| wanted < 1.0 && is_calibrating() && start.elapsed() < CALIBRATION_TIME_MAX)
        {
            call(first..first + CALIBRATION_BATCH, wanted)()?;
        }
        for &batch in &cases.batch {
            let count = cases.calls.unwrap_or(CALLS);
            let numbered = |at: usize| call(judged.end + at * batch..judged.end + (at + 1) * batch, wanted);
            warm_up(cases.seconds, || Ok(numbered(count)))?;
            let run = drive(
                (0..count).into_par_iter().map(numbered).collect(),
                Pace::new(1, cases.seconds),
                count,
            )?;
            let share = |of: fn(&Found) -> u64| {
                run.replies.iter().map(of).sum::<u64>() as f64 / (run.calls() * batch) as f64
            };
            let (verified, mut recall) = (0..judged.start, None);
            let mut verdict = check(verified.clone(), &answers(verified, batch, 1.0)?);
            if wanted < 1.0 {
                let found = answers(judged.clone(), batch, wanted)?;
                verdict = verdict.and(check(judged.clone(), &found));
                recall = Some(judge::recall(data.field.metric, &exact, &found));
            }
            let row = Row::default()
                .with("batch", batch)
                .with("wanted", wanted)
                .with_calls(&run)
                .with("narrowed", share(|found| found.work.narrowed))
                .with("probed", share(|found| found.work.probed))
                .with("cells", bare.view.partition().map(|it| it.centroids.count()))
                .with("load_s", bare.load_time.as_secs_f64())
                .with("sealing_s", sealing_time.as_secs_f64())
                .with("split_pct", bare.share_pct(Tier::Split))
                .with("device_mib", mebibytes(bare.device.memory().used_bytes))
                .with("recall", recall.or(verdict.recall()));
            table.push(row, verdict);
        }
    }
    Ok(())
}
