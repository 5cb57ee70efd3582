//! Deep searches with long exclusion lists, at a fixed rate, beside upserts and compaction.
//!
//! Upserts alone would take hours to leave enough garbage. So spare points are loaded among the last rows,
//! and are deleted while the searches run, which keeps compaction busy.

use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rand::RngExt;

use super::served::LoadCase;
use crate::generate::random;
use crate::load::{Demand, Form, Load, Requests};
use crate::loading::Scratch;
use crate::report::{Row, Table, mebibytes};
use crate::searches::{Case, Exclusion, Searcher};
use crate::session::Session;
use crate::timing::{Pace, drive};

const K: usize = 1000;
const EXCLUSION: Exclusion = Exclusion { ids: 5000, best: K };
const QUERIES_PER_S: usize = 5000;
const DISTINCT_QUERIES: usize = 1024;
const DISTINCT_UPSERTS_MAX: usize = 1 << 16;
const LOADING_WRITERS: usize = 8;
const DELETE_IDS: usize = 4096;
/// With more spare points than this for each row, their deletion also sets off compaction of the disk.
const DISK_COMPACTION_GARBAGE: f64 = 0.5;
const UPSERTS_STREAM: u64 = 1 << 59;

pub fn recommender(session: &Session, table: &mut Table) -> Result<()> {
    let Session { target, data, cases, .. } = *session;
    let rows = data.rows();
    let spare = rows..rows + (cases.garbage * rows as f64) as usize;
    let scratch = Scratch::create(target, data)?;
    load(session, &scratch.name, spare.clone())?;

    // An upsert writes a point's own vector again, so the true answers stay as they were.
    let searcher = session.searcher(target, &scratch.name, 0..rows);
    let searcher = Searcher { arriving_end: spare.end, in_id_order: false, ..searcher };
    let case = Case { exclusion: Some(EXCLUSION), ..Case::plain(1, K) };
    let load_case = LoadCase::new(cases, searcher, case, Form::GrpcPacked, DISTINCT_QUERIES)?;

    let rates = if cases.rate.is_empty() { &[QUERIES_PER_S][..] } else { &cases.rate };
    let bound = |nth: usize| spare.start + spare.len() * nth / rates.len();
    let deleting = rates.iter().enumerate().map(|(nth, &rate)| (rate, bound(nth)..bound(nth + 1)));
    let compacting =
        rates.iter().filter(|_| cases.garbage > DISK_COMPACTION_GARBAGE).map(|&rate| (rate, 0..0));
    for (nth, (rate, to_delete)) in deleting.chain(compacting).enumerate() {
        let held = || {
            anyhow::Ok([
                target.device()?.used_bytes,
                target.size(&scratch.name)?.unwrap_or_default().disk_bytes,
            ])
        };
        let (upserts, deletes) =
            (upserts(session, &scratch.name, nth), deletes(&scratch.name, to_delete.clone()));
        let write = |requests: &Arc<Requests>, per_second: f64, kept| {
            Load {
                endpoints: target.endpoints()?,
                requests,
                threads: 1,
                connections: 1,
                time: cases.seconds,
                kept,
            }
            .run(Demand::Arriving { per_second })
        };
        let delete = || {
            let count = deletes.bodies.len();
            let per_second = count as f64 / cases.seconds.as_secs_f64().max(1e-3);
            (count > 0).then(|| write(&deletes, per_second, count)).transpose()
        };
        let before = held()?;
        let (searched, upserted, deleted) = thread::scope(|scope| {
            let upserter = scope.spawn(|| write(&upserts, cases.upserts as f64, 0));
            let deleter = scope.spawn(delete);
            let searched = load_case.run(Demand::Arriving { per_second: rate as f64 });
            (
                searched,
                upserter.join().expect("a writer panicked"),
                deleter.join().expect("a writer panicked"),
            )
        });
        let (searched, upserted, _, after) = (searched?, upserted?, deleted?, held()?);
        let freed = |at: usize| mebibytes(before[at]) - mebibytes(after[at]);
        let row = Row::default()
            .with("offered_per_s", rate)
            .with("upserts_per_s", upserted.answers_per_second())
            .with("upsert_p99_ms", upserted.percentile_ms(99))
            .with("deleted", to_delete.len())
            .with("device_freed_mib", freed(0))
            .with("disk_freed_mib", freed(1));
        load_case.push(row, &searched, table)?;
    }
    Ok(())
}

/// Writes all rows. Towards the end, one write in three or more is of spare points.
fn load(session: &Session, collection: &str, spare: Range<usize>) -> Result<()> {
    let Session { target, loader, .. } = *session;
    let (kept, spare) =
        (loader.writes(target, collection, 0..spare.start)?, loader.writes(target, collection, spare)?);
    let (end, count) = (kept.len(), spare.len());
    let span = end.min(2 * count);
    let spare = spare.into_iter().enumerate().map(|(at, write)| (end - span + at * span / count, write));
    let mut writes: Vec<_> = kept.into_iter().enumerate().chain(spare).collect();
    writes.sort_by_key(|&(place, _)| place);
    let writes = writes.into_iter().map(|(_, write)| write).collect();
    drive(writes, Pace::new(LOADING_WRITERS, Duration::MAX), 0).map(drop)
}

/// Of one random point each.
fn upserts(session: &Session, collection: &str, case: usize) -> Arc<Requests> {
    let Session { args, data, cases, loader, .. } = *session;
    let mut random = random(args.data.seed, UPSERTS_STREAM + case as u64);
    let count = (cases.upserts as f64 * cases.seconds.as_secs_f64()) as usize;
    let ids = (0..count.clamp(1, DISTINCT_UPSERTS_MAX)).map(|_| random.random_range(0..data.rows()));
    Requests::upserts(collection, ids.map(|id| loader.points(id..id + 1)))
}

fn deletes(collection: &str, Range { start, end }: Range<usize>) -> Arc<Requests> {
    let list = |first: usize| (first as u64..(first + DELETE_IDS).min(end) as u64).collect();
    Requests::deletes(collection, (start..end).step_by(DELETE_IDS).map(list))
}
