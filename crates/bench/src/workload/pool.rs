//! Pooled lookups of uniformly random ids.

use anyhow::Result;
use rayon::prelude::*;
use truenear_core::{Matrix, PoolMode};

use super::CALLS;
use crate::args::BagShape;
use crate::data::Dataset;
use crate::generate::split_mix;
use crate::reference::Verdict;
use crate::report::{Row, Table};
use crate::session::Session;
use crate::target::Lookup;
use crate::timing::{Pace, drive, warm_up};

/// Bounds the memory of the requests that one case builds ahead.
pub(super) const PREPARED_IDS_MAX: usize = 64 << 20;

pub fn pool(session: &Session, table: &mut Table) -> Result<()> {
    for &clients in &session.cases.clients {
        for &shape in &session.cases.bags {
            measure(session, shape, clients, table)?;
        }
    }
    Ok(())
}

fn measure(session: &Session, shape: BagShape, clients: usize, table: &mut Table) -> Result<()> {
    let Session { target, cases, data, .. } = *session;
    let (collection, seed, in_call) = (session.loaded()?, session.args.data.seed, shape.bags * shape.length);
    let lookup = |call: usize| {
        let ids =
            (call * in_call..(call + 1) * in_call).map(|at| split_mix(seed, at as u64) % data.rows() as u64);
        Lookup { shape, mode: cases.pool_mode, ids: ids.collect() }
    };
    let count = (clients * cases.calls.unwrap_or(CALLS)).min(PREPARED_IDS_MAX / in_call);
    let calls = (0..count)
        .into_par_iter()
        .map(|call| target.pool(collection, lookup(call)))
        .collect::<Result<_>>()?;
    warm_up(cases.seconds, || target.pool(collection, lookup(count)))?;

    let before = target.device()?;
    let run = drive(calls, Pace::new(clients, cases.seconds), 1)?;
    let kernel_ms = target.device()?.work_since(&before, run.calls(), 1).map(|work| work.pool_ms);

    let first = lookup(0);
    let row = Row::default()
        .with("clients", clients)
        .with("bags", shape.bags)
        .with("length", shape.length)
        .with_calls(&run)
        .with("bags_per_s", run.calls_per_second() * shape.bags as f64)
        .with("ids_per_s", run.calls_per_second() * in_call as f64)
        .with("kernel_ms", kernel_ms)
        .with("kernel_gb_per_s", kernel_ms.map(|ms| (in_call * data.field.row_bytes()) as f64 / ms / 1e6))
        .with("id_sum", first.ids.iter().sum::<u64>());
    table.push(row, check(data, &first, &run.replies[0]));
    Ok(())
}

pub(super) fn check(data: &Dataset, Lookup { shape, mode, ids }: &Lookup, pooled: &Matrix) -> Verdict {
    if (pooled.rows(), pooled.dimension()) != (shape.bags, data.field.dimension) {
        let (rows, dimension) = (pooled.rows(), pooled.dimension());
        return Verdict::of(Err(format!("{} bags gave {rows} vectors of {dimension} values", shape.bags)));
    }
    let divisor = if *mode == PoolMode::Mean { shape.length as f64 } else { 1.0 };
    let check_bag = |(bag, ids): (usize, &[u64])| {
        let rows: Vec<_> = ids.iter().map(|&id| data.vector(id as usize)).collect();
        let check_value = |(at, actual): (usize, f32)| {
            let terms = || rows.iter().map(|row| f64::from(row[at]) / divisor);
            let expected: f64 = terms().sum();
            // The most that a float32 sum of this many terms, in any order, and a division can err.
            let bound = terms().map(f64::abs).sum::<f64>() * rows.len() as f64 * f64::from(f32::EPSILON);
            let close = (f64::from(actual) - expected).abs() <= bound + f64::from(f32::MIN_POSITIVE);
            close
                .then_some(())
                .ok_or_else(|| format!("value {at} of bag {bag} is {actual:e}, not {expected:e}"))
        };
        Verdict::of(pooled.slice(bag..bag + 1).to_f32().into_iter().enumerate().try_for_each(check_value))
    };
    ids.par_chunks(shape.length).enumerate().map(check_bag).reduce(Verdict::default, Verdict::and)
}
