//! Rows that a card cannot hold, against rows that it can.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand_distr::Zipf;
use rayon::prelude::*;
use truenear_core::{Matrix, PoolMode, Predicate, Words};
use truenear_table::{Bags, CacheStats, Device, DeviceConfig, Found, Query, RowKey, Search, Tier, select};

use super::bare_table::{BareTable, hits_of};
use super::{CALLS, K, pool};
use crate::args::{Args, BagShape};
use crate::data::Dataset;
use crate::generate::random;
use crate::reference::{Expected, Hit, Verdict};
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::target::Lookup;
use crate::timing::{Call, Pace, drive, timed, warm_up};

/// Rows that each filter passes.
const PASSING: usize = 4000;
/// The cache holds one row in this many.
const CACHED_SHARE: usize = 10;
/// Reads that warm the cache, for each row that it can hold.
const WARMING_READS: u64 = 64;
const WARMING_CALLS_MAX: u64 = 10_000;
const WARMING_BAGS: BagShape = BagShape { bags: 1024, length: 64 };
const WARMING_STREAM: u64 = 1 << 60;
const COUNTING_PAUSE: Duration = Duration::from_millis(2);

fn open(session: &Session, config: DeviceConfig) -> Result<Device> {
    let device = select(&session.args.target.devices.choices, &config)?.devices[0].clone();
    ensure!(
        device.host_memory().is_some(),
        "it needs a GPU that may use host memory, and {} is none",
        device.info().id
    );
    Ok(device)
}

impl BareTable {
    /// Loads onto each device at once.
    fn on_each(data: &Dataset, devices: Vec<Device>) -> Result<Vec<Self>> {
        thread::scope(|scope| {
            let loads: Vec<_> =
                devices.into_iter().map(|device| scope.spawn(|| Self::load(data, device))).collect();
            loads.into_iter().map(|load| load.join().expect("a load panicked")).collect()
        })
    }

    /// Waits until the cache has counted the reads so far, which it does in the background.
    fn counted(&self) -> CacheStats {
        loop {
            let before = self.device.tiers().cache;
            thread::sleep(COUNTING_PAUSE);
            if self.device.tiers().cache == before {
                return before;
            }
        }
    }

    fn hit_pct(&self, before: CacheStats) -> Option<f64> {
        let now = self.counted();
        let (hits, misses) = (now.hits - before.hits, now.misses - before.misses);
        (hits + misses > 0).then(|| 100.0 * hits as f64 / (hits + misses) as f64)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Filtering {
    None,
    /// The queries of a call share one filter.
    Shared,
    Own,
}

pub fn tiers(session: &Session, table: &mut Table) -> Result<()> {
    let (data, config) = (session.data, session.args.target.devices.config.clone());
    config.memory_bytes.context("give the budget to measure, with --device-memory")?;
    let tiered = open(session, config.clone())?;
    let loaded = BareTable::on_each(
        data,
        vec![open(session, DeviceConfig { memory_bytes: None, ..config })?, tiered],
    )?;
    ensure!(loaded[0].share_pct(Tier::Device) == 100.0, "the card cannot hold all the rows to compare with");
    let mut ranks = Words::default();
    (0..data.rows()).for_each(|row| ranks.set(row, data.attributes.rank(row)));
    let cases = [(0, Filtering::None), (1, Filtering::None), (1, Filtering::Shared), (1, Filtering::Own)];
    for &batch in &session.cases.batch {
        let mut medians = Vec::new();
        for (at, filtering) in
            cases.into_iter().filter(|&(_, filtering)| batch > 1 || filtering != Filtering::Own)
        {
            let (row, verdict, median) = search(session, &loaded[at], batch, filtering, &ranks)?;
            medians.push(median);
            table.push(
                row.with("ratio", median / medians[usize::from(filtering != Filtering::None)]),
                verdict,
            );
        }
    }
    Ok(())
}

fn search(
    session: &Session,
    loaded: &BareTable,
    batch: usize,
    filtering: Filtering,
    ranks: &Words,
) -> Result<(Row, Verdict, f64)> {
    let Session { data, cases, .. } = *session;
    let (count, passing) = (cases.calls.unwrap_or(CALLS), PASSING.min(data.rows()));
    let range_of = |query: usize| {
        let stream = if filtering == Filtering::Shared { query / batch } else { query };
        let start =
            random(session.args.data.seed, stream as u64).random_range(0..=data.rows() - passing) as u32;
        if filtering == Filtering::None { 0..u32::MAX } else { start..start + passing as u32 }
    };
    let call = |call: usize| -> Call<Found> {
        let numbers = call * batch..(call + 1) * batch;
        let mut search = Search::nearest(data.queries(numbers.clone()), K as u32);
        let mut filter = None;
        for (query, number) in search.queries.iter_mut().zip(numbers).filter(|_| filtering != Filtering::None)
        {
            if filter.is_none() || filtering == Filtering::Own {
                let range = range_of(number);
                filter = Some(Arc::new(Predicate::Range {
                    column: ranks.clone(),
                    min: range.start,
                    max: range.end - 1,
                }));
            }
            *query = Query { filter: filter.clone(), ..query.clone() };
        }
        let view = loaded.view.clone();
        Box::new(move || timed(|| Ok(view.search(search)?.wait()?)))
    };
    warm_up(cases.seconds, || Ok(call(count)))?;
    let before = loaded.counted();
    let run = drive((0..count).into_par_iter().map(call).collect(), Pace::new(1, cases.seconds), count)?;

    let reference = session.reference();
    let answers = run
        .replies
        .iter()
        .take(cases.check.div_ceil(batch))
        .map(hits_of)
        .collect::<Result<Vec<_>>>()?
        .concat();
    let check = |(query, hits): (usize, &Vec<Hit>)| {
        let (range, rows) = (range_of(query), data.rows());
        let passes = |id: usize| range.contains(&data.attributes.rank(id));
        let expected =
            Expected { k: K, present: 0..rows, arriving_end: rows, in_id_order: true, passes: &passes };
        reference.check(query, hits, &expected)
    };
    let verdict = answers.par_iter().enumerate().map(check).reduce(Verdict::default, Verdict::and);
    let mean = |of: fn(&Found) -> f64| run.replies.iter().map(of).sum::<f64>() / run.calls() as f64;
    let row = Row::default()
        .with("batch", batch)
        .with("filter", ["none", "shared", "own"][filtering as usize])
        .with("device_mib", mebibytes(loaded.device.memory().used_bytes))
        .with("host_mib", loaded.device.host_memory().map(|host| mebibytes(host.used_bytes)))
        .with("split_pct", loaded.share_pct(Tier::Split))
        .with("host_pct", loaded.share_pct(Tier::Host))
        .with("load_s", loaded.load_time.as_secs_f64())
        .with_calls(&run)
        .with("device_ms", mean(|found| 1e3 * found.work.device_time.as_secs_f64()))
        .with("rescored", mean(|found| found.work.rows_rescored as f64) / batch as f64)
        .with("hit_pct", loaded.hit_pct(before));
    Ok((row, verdict, run.percentile_ms(50)))
}

/// Every vector is in host memory, with the cache off and then holding a tenth of them; and last, none is.
pub fn cache(session: &Session, table: &mut Table) -> Result<()> {
    let Session { args, data, .. } = *session;
    let config = args.target.devices.config.clone();
    let cached_rows = data.rows().div_ceil(CACHED_SHARE) as u64;
    let cache_bytes = cached_rows * data.field.row_bytes().next_multiple_of(16) as u64;
    let cases = [("off", true, 0), ("tenth", true, cache_bytes), ("unneeded", false, 0)];
    let devices = cases.into_iter().map(|(_, always_split, bytes)| {
        let mut config = DeviceConfig { row_cache_bytes: Some(bytes), ..config.clone() };
        config.tuning.always_split = always_split;
        open(session, config)
    });
    let loaded = BareTable::on_each(data, devices.collect::<Result<_>>()?)?;
    for call in 0..WARMING_CALLS_MAX {
        let CacheStats { hits, misses, .. } = loaded[1].device.tiers().cache;
        if hits + misses >= WARMING_READS * cached_rows {
            break;
        }
        pool_call(&loaded[1], &zipf_lookup(args, data, WARMING_BAGS, WARMING_STREAM + call)?)?()?;
    }
    for &shape in &session.cases.bags {
        let count =
            session.cases.calls.unwrap_or(CALLS).min(pool::PREPARED_IDS_MAX / (shape.bags * shape.length));
        let lookups = (0..=count as u64).into_par_iter().map(|call| zipf_lookup(args, data, shape, call));
        let (lookups, mut medians) = (lookups.collect::<Result<Vec<_>>>()?, Vec::new());
        for ((name, ..), loaded) in cases.into_iter().zip(&loaded) {
            let calls =
                lookups[..count].par_iter().map(|lookup| pool_call(loaded, lookup)).collect::<Result<_>>()?;
            warm_up(session.cases.seconds, || pool_call(loaded, &lookups[count]))?;
            let (before, pool_time) = (loaded.counted(), loaded.device.stats().pool_time);
            let run = drive(calls, Pace::new(1, session.cases.seconds), 1)?;
            let kernel_time = loaded.device.stats().pool_time - pool_time;
            medians.push(run.percentile_ms(50));
            let row = Row::default()
                .with("bags", shape.bags)
                .with("length", shape.length)
                .with("cache", name)
                .with("cached_pct", 100.0 * loaded.device.tiers().cache.rows as f64 / data.rows() as f64)
                .with("hit_pct", loaded.hit_pct(before))
                .with_calls(&run)
                .with("kernel_ms", 1e3 * kernel_time.as_secs_f64() / run.calls() as f64)
                .with("speedup", medians[0] / run.percentile_ms(50));
            table.push(row, pool::check(data, &lookups[0], &run.replies[0]));
        }
    }
    Ok(())
}

/// The ranks of the distribution are shuffled over the ids, so hot rows lie in every segment. Each shape has
/// lookups of its own, so that none has been seen by the cache before.
fn zipf_lookup(args: &Args, data: &Dataset, shape: BagShape, call: u64) -> Result<Lookup> {
    let in_call = shape.bags * shape.length;
    let zipf = Zipf::new(data.rows() as f64, args.cases.skew).map_err(anyhow::Error::msg)?;
    let seed = args.data.seed ^ ((shape.bags as u64) << 40 | (shape.length as u64) << 16);
    let ranks = random(seed, call).sample_iter(zipf).take(in_call);
    let ids =
        ranks.map(|rank| data.attributes.rank((rank as usize).clamp(1, data.rows()) - 1).into()).collect();
    Ok(Lookup { shape, mode: args.cases.pool_mode, ids })
}

fn pool_call(loaded: &BareTable, Lookup { shape, mode, ids }: &Lookup) -> Result<Call<Matrix>> {
    // Keys count from 1, in the order of loading.
    let rows = ids.iter().map(|&id| loaded.view.row(RowKey(id + 1))).collect::<Option<_>>();
    let bags = Bags {
        ends: (1..=shape.bags).map(|bag| (bag * shape.length) as u32).collect(),
        rows: rows.context("a row is missing")?,
        weights: None,
        divisors: (*mode == PoolMode::Mean).then(|| vec![shape.length as f32; shape.bags]),
    };
    let view = loaded.view.clone();
    Ok(Box::new(move || {
        let (time, pooled) = timed(|| view.pool(bags, None)?.wait())?;
        Ok((time, Matrix::from_f32(view.field().dimension, pooled.values).context("ragged sums")?))
    }))
}
