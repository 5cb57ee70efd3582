//! The duplicates job, held to a comparison of every point with every other.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::{BatchBuilder, Code, Metric, PointId, Schema};
use truenear_engine::jobs::{JobOutput, JobState};
use truenear_engine::{Collection, DuplicatesRequest};

use crate::jobs::ended;
use crate::support::{Rig, assert_refused, by_ids, devices, field, matching, numbered, upsert};
use crate::tenants::docs_of;

type Pair = (u64, u64, f32);

fn within(threshold: f32) -> DuplicatesRequest {
    DuplicatesRequest { threshold: Some(threshold), ..DuplicatesRequest::default() }
}

/// Reads the pairs while the job runs. Those of groups have a score of 0.
async fn pairs(rig: &Rig, collection: &Collection, request: DuplicatesRequest) -> Vec<Pair> {
    let job = collection.find_duplicates(request, None).await.unwrap();
    let (mut found, mut next) = (Vec::new(), Some(0));
    let int = |id| if let PointId::Int(id) = id { id } else { panic!("{id}") };
    while let Some(offset) = next {
        let page = rig.engine.job_pairs(&job.id, offset, Some(1000)).unwrap();
        let scores = page.scores.into_iter().chain(std::iter::repeat(0.0));
        found.extend(
            page.ids
                .iter()
                .zip(page.others.iter())
                .zip(scores)
                .map(|((a, b), score)| (int(a), int(b), score)),
        );
        if page.next == next {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        next = page.next;
    }
    let job = rig.engine.job(&job.id).unwrap();
    let Some(JobOutput::Duplicates { pairs, .. }) = job.state.output() else { panic!("{job:?}") };
    assert_eq!(pairs.count(), found.len() as u64);
    found
}

/// Small integers, whose scores are exact, with many ties. A third are copies of one point, and so have more
/// duplicates than two searches find.
fn crowded_rows(random: &mut StdRng) -> Vec<[f32; 3]> {
    let row = |at| match at % 3 {
        0 => [30.0, 0.0, 30.0],
        1 => [0; 3].map(|_| random.random_range(-2..=2) as f32),
        _ => [0; 3].map(|_| random.random_range(-14..=14) as f32),
    };
    (0..1700).map(row).collect()
}

/// Each point's others, best first, and in the order of writing among equals. Points are written backwards.
fn ranked(rows: &[[f32; 3]], metric: Metric, ids: &[u64]) -> Vec<Vec<Pair>> {
    let score = |a: u64, b: u64| {
        let each =
            rows[a as usize].into_iter().zip(rows[b as usize]).map(|(a, b)| (f64::from(a), f64::from(b)));
        (match metric {
            Metric::Dot => each.map(|(a, b)| a * b).sum::<f64>() + 0.0,
            Metric::L2 => each.map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt(),
            _ => each.map(|(a, b)| (a - b).abs()).sum(),
        }) as f32
    };
    let sign = if metric.is_distance() { 1.0 } else { -1.0 };
    let others = |&a: &u64| {
        let mut all: Vec<_> = ids.iter().rev().filter(|&&b| b != a).map(|&b| (a, b, score(a, b))).collect();
        all.sort_by_key(|&(_, _, score)| (1024.0 * sign * score) as i64);
        all
    };
    ids.iter().map(others).collect()
}

/// By spreading the lowest id along the pairs until nothing changes.
fn groups_of(pairs: &[Pair], points: usize) -> Vec<Pair> {
    let (mut lowest, mut has_changed): (Vec<_>, _) = ((0..points as u64).collect(), true);
    while std::mem::take(&mut has_changed) {
        for (a, b) in pairs.iter().map(|&(a, b, _)| (a as usize, b as usize)) {
            has_changed |= lowest[a] != lowest[b];
            (lowest[a], lowest[b]) = (lowest[a].min(lowest[b]), lowest[a].min(lowest[b]));
        }
    }
    let mut ids: Vec<_> = pairs.iter().flat_map(|&(a, b, _)| [a, b]).collect();
    ids.sort_unstable_by_key(|&id| (lowest[id as usize], id));
    ids.dedup();
    ids.into_iter().map(|id| (lowest[id as usize], id, 0.0)).collect()
}

#[tokio::test]
async fn pairs_groups_and_neighbours_are_those_of_comparing_every_point() {
    let two_devices = Rig::with(|config| config.devices = devices("cpu,cpu", 1 << 28));
    let cases = [
        (Rig::new(), Metric::L2, 2.0),
        (two_devices, Metric::Manhattan, 3.0),
        (Rig::new(), Metric::Dot, 700.0),
    ];
    for (seed, (rig, metric, threshold)) in (0..).zip(cases) {
        let (docs, rows) = (rig.docs(3, metric).await, crowded_rows(&mut StdRng::seed_from_u64(seed)));
        let mut builder = BatchBuilder::new("docs", docs.schema());
        for (id, row) in rows.iter().enumerate().rev() {
            let payload = format!(r#"{{"t":"{}"}}"#, if id % 2 == 0 { "a" } else { "b" });
            builder.push((id as u64).into(), payload.as_bytes(), [("", &row[..])]).unwrap();
        }
        upsert(&docs, builder.finish()).await;
        docs.delete(by_ids(0..10), None).await.unwrap();

        let holders =
            [(&docs, None, 1), (&docs, Some(matching("t", "a")), 2), (&docs_of(&rig, "a"), None, 2)];
        for (holder, filter, step) in holders {
            let ranked = ranked(&rows, metric, &(10..rows.len() as u64).step_by(step).collect::<Vec<_>>());
            let is_near = |&(_, _, score): &Pair| {
                if metric.is_distance() { score <= threshold } else { score >= threshold }
            };
            let near: Vec<_> =
                ranked.iter().flatten().copied().filter(is_near).filter(|(a, b, _)| a < b).collect();
            let nearest = || ranked.iter().flat_map(|others| others[..5].iter().copied());
            let request = DuplicatesRequest { filter, ..within(threshold) };
            let expected = [
                (DuplicatesRequest { groups: true, ..request.clone() }, groups_of(&near, rows.len())),
                (DuplicatesRequest { k: Some(5), threshold: None, ..request.clone() }, nearest().collect()),
                (DuplicatesRequest { k: Some(5), ..request.clone() }, nearest().filter(is_near).collect()),
                (request, near),
            ];
            for (request, expected) in expected {
                assert!(expected.len() > 250);
                assert!(pairs(&rig, holder, request.clone()).await == expected, "{metric:?}: {request:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_point_with_more_duplicates_than_the_deepest_search_finds_gets_each_once() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    // Only products with point 3 reach the threshold.
    upsert(&docs, numbered(0, 1, (0..8300).map(|id| if id == 3 { 100.0 } else { 1.0 }).collect())).await;
    let expected: Vec<_> =
        (0..8300).filter(|&id| id != 3).map(|id: u64| (id.min(3), id.max(3), 100.0)).collect();
    assert!(pairs(&rig, &docs, within(50.0)).await == expected);
}

#[tokio::test]
async fn thousands_of_copies_make_one_group_without_a_search_finding_each_of_their_pairs() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::Cosine).await;
    upsert(&docs, numbered(0, 2, [[3.0, 4.0].repeat(9000), vec![1.0, -1.0]].concat())).await;
    let found = pairs(&rig, &docs, DuplicatesRequest { groups: true, ..within(0.999) }).await;
    assert!(found == (0..9000).map(|id| (0, id, 0.0)).collect::<Vec<_>>());
    let rescored: u64 = rig.config.devices.iter().map(|device| device.stats().searches.rows_rescored).sum();
    assert!(rescored < 9000 * 9000 / 20, "{rescored}");
}

#[tokio::test]
async fn bad_requests_are_refused_and_only_its_tenant_reads_a_jobs_pairs() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let refused = [
        (DuplicatesRequest::default(), Code::InvalidRequest, "`threshold` or `k`"),
        (within(f32::NAN), Code::InvalidRequest, "finite"),
        (DuplicatesRequest { k: Some(0), ..within(1.0) }, Code::InvalidRequest, "at least 1"),
        (DuplicatesRequest { k: Some(1 << 32), ..within(1.0) }, Code::LimitExceeded, "65536"),
        (DuplicatesRequest { k: Some(1), groups: true, ..within(1.0) }, Code::InvalidRequest, "no `k`"),
        (DuplicatesRequest { field: "other".into(), ..within(1.0) }, Code::UnknownVectorField, "other"),
    ];
    for (request, code, phrase) in refused {
        assert_refused(docs.find_duplicates(request, None).await, code, &[phrase]);
    }
    assert_eq!(pairs(&rig, &docs, within(1.0)).await, []);

    let job = ended(&rig.engine, &docs.find_duplicates(within(1.0), None).await.unwrap());
    assert!(matches!(job.state, JobState::Done(_)));
    assert_refused(rig.engine.job_pairs(&job.id, 0, Some(0)), Code::InvalidRequest, &["`limit`"]);
    let tenant = rig.engine.acting_for(docs_of(&rig, "a").caller().clone());
    assert_refused(tenant.job_pairs(&job.id, 0, None), Code::JobNotFound, &[]);
    let other = rig.create("other", Schema::single(field(2, Metric::L2))).await.compact().unwrap();
    assert_refused(rig.engine.job_pairs(&other.id, 0, None), Code::InvalidRequest, &["no pairs"]);
}
