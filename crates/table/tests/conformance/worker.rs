//! The worker batches, bounds its queue, drops stale work and reports its own death.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::{Metric, Predicate};
use truenear_table::{Device, DeviceError, Search};

use crate::Setup;
use crate::data::{Vectors, field, random, rng};
use crate::model::{Frozen, Model, matrix};

crate::cases! {
    waiting_clients_share_a_batch_and_pass_a_giant,
    costly_filters_are_spread_over_batches,
    a_full_queue_refuses_and_recovers,
    expired_and_cancelled_searches_do_not_run,
    too_many_hits_fail_the_search,
    a_lost_device_answers_everyone,
}

const GIANT: usize = 40_000;

fn small_table(device: &Device) -> (Frozen, Vectors) {
    let rng = &mut rng(50);
    (Model::with(device, field(8, Metric::L2), &random(rng, 1000, 8)).freeze(), random(rng, GIANT, 8))
}

/// Work that is still queued when the next few searches come. A test retries if it was not.
fn giant(queries: &Vectors) -> Search {
    Search::nearest(matrix(queries), 1)
}

fn eventually(what: &str, attempt: impl FnMut(usize) -> bool) {
    assert!((0..30).any(attempt), "never saw that {what}");
}

fn waiting_clients_share_a_batch_and_pass_a_giant(setup: &Setup) {
    let device = setup.reopen(|_| {});
    let (frozen, queries) = small_table(&device);
    eventually("single queries shared batches and finished before the giant", |_| {
        let singles: Vec<_> =
            queries[..50].chunks(1).map(|query| Search::nearest(matrix(query), 3)).collect();
        let (before, large) = (device.stats().searches, frozen.view.search(giant(&queries)).unwrap());
        let pending: Vec<_> = singles.into_iter().map(|single| frozen.view.search(single).unwrap()).collect();
        let found: Vec<_> = pending.into_iter().map(|pending| pending.wait().unwrap()).collect();
        let meanwhile = device.stats().searches;
        found
            .iter()
            .zip(&queries)
            .for_each(|(found, query)| frozen.check(query, 3, found.get(0).unwrap(), |_| true));
        assert_eq!(large.wait().unwrap().hit_count(), GIANT);
        meanwhile.batches - before.batches < 30 && meanwhile.queries - before.queries < GIANT as u64
    });
}

fn costly_filters_are_spread_over_batches(setup: &Setup) {
    let (frozen, queries) = small_table(&setup.device);
    let mut search = Search::nearest(matrix(&queries[..16]), 3);
    for (query, first) in search.queries.iter_mut().zip(0..) {
        let labels = (first..first + 900).map(|label| Predicate::Labels([label].into()));
        query.filter = Some(Arc::new(Predicate::Any(labels.collect())));
    }
    let found = frozen.view.search(search).unwrap().wait().unwrap();
    assert!(found.work.batches >= 4, "{:?}", found.work);
    for (at, query) in queries[..16].iter().enumerate() {
        frozen.check(query, 3, found.get(at).unwrap(), |label| (at..at + 900).contains(&(label as usize)));
    }
}

fn a_full_queue_refuses_and_recovers(setup: &Setup) {
    let (frozen, queries) = small_table(&setup.reopen(|config| config.queue_queries_max = 100));
    eventually("a full queue refused a search", |_| {
        let single = || Search::nearest(matrix(&queries[..1]), 1);
        let (large, second) = (frozen.view.search(giant(&queries)).unwrap(), frozen.view.search(single()));
        let was_refused = matches!(second, Err(DeviceError::QueueFull { queries_max: 100, .. }));
        second.into_iter().chain([large]).for_each(|pending| drop(pending.wait().unwrap()));
        frozen.verify(&queries[..1], 1);
        was_refused
    });
}

fn expired_and_cancelled_searches_do_not_run(setup: &Setup) {
    let device = setup.reopen(|_| {});
    let (frozen, queries) = small_table(&device);
    let before = device.stats().searches;
    let late = Search { deadline: Some(Instant::now()), ..giant(&queries) };
    assert_eq!(frozen.view.search(late).unwrap().wait().err(), Some(DeviceError::DeadlineExceeded));
    assert_eq!(device.stats().searches, before);
    eventually("a cancelled search stopped", |_| {
        let before = device.stats().searches.queries;
        drop(frozen.view.search(giant(&queries)).unwrap());
        frozen.view.search(giant(&queries)).unwrap().wait().unwrap();
        device.stats().searches.queries - before < GIANT as u64 * 3 / 2
    });
}

fn too_many_hits_fail_the_search(setup: &Setup) {
    let (frozen, queries) = small_table(&setup.device);
    let limited =
        |hits_max| frozen.view.search(Search { hits_max, ..Search::nearest(matrix(&queries[..3]), 5000) });
    assert_eq!(limited(3000).unwrap().wait().unwrap().hit_count(), 3000);
    assert_eq!(limited(2999).unwrap().wait().err(), Some(DeviceError::TooManyHits { hits_max: 2999 }));
}

fn a_lost_device_answers_everyone(setup: &Setup) {
    let device = setup.reopen(|config| config.memory_bytes = Some(64 << 20));
    let rows = random(&mut rng(51), 100, 8);
    let mut model = Model::with(&device, field(8, Metric::Dot), &rows);
    let search = |model: &Model| model.table.view().search(giant(&rows)).and_then(|pending| pending.wait());
    assert!(search(&model).is_ok() && device.health().is_ok());
    device.inject_fault();
    let errors =
        [search(&model).err(), model.table.append(&matrix(&rows), &[0; 100]).err(), device.health().err()];
    assert!(errors.iter().all(|error| matches!(error, Some(DeviceError::Lost { .. }))), "{errors:?}");
}
