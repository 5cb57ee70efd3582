//! Maps of collections: which points they hold, and where those land.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::limits::MAP_POINTS_MAX;
use truenear_core::{BatchBuilder, Code, DenseField, Map, MapRequest, Metric, PointId, Schema, Storage};
use truenear_engine::Collection;
use truenear_engine::jobs::{JobOutput, JobState};
use truenear_engine::table::{Device, DeviceChoice, DeviceConfig};

use crate::jobs::ended;
use crate::support::{
    Rig, assert_refused, by_ids, devices, field, ids, matching, numbered, put, schema, upsert,
};

const DIMENSION: usize = 12;
const CLUSTERS: u64 = 4;
const POINTS: u64 = 400;
const METRICS: [Metric; 4] = [Metric::Cosine, Metric::Dot, Metric::L2, Metric::Manhattan];

/// Point `id` lies around an axis of its own `cluster`, which is `id % CLUSTERS`. They are written backwards.
async fn clusters(rig: &Rig, name: &str, field: DenseField, scale: f32) -> Collection {
    let collection = rig.create(name, Schema::single(field)).await;
    let (mut builder, mut random) = (BatchBuilder::new(name, collection.schema()), StdRng::seed_from_u64(1));
    for id in (0..POINTS).rev() {
        let mut vector: Vec<f32> = (0..DIMENSION).map(|_| scale * random.random_range(-1.0..1.0)).collect();
        vector[(id % CLUSTERS) as usize] += 8.0 * scale;
        let payload = format!(r#"{{"cluster":{}}}"#, id % CLUSTERS);
        builder.push(id.into(), payload.as_bytes(), [("", &vector[..])]).unwrap();
    }
    upsert(&collection, builder.finish()).await;
    collection
}

async fn docs(rig: &Rig) -> Collection {
    clusters(rig, "docs", field(DIMENSION as u32, Metric::L2), 1.0).await
}

async fn map(rig: &Rig, collection: &Collection, request: MapRequest) -> Map {
    let job = ended(&rig.engine, &collection.map(request, None).await.unwrap());
    let Some(JobOutput::Map(map)) = job.state.output() else { panic!("{job:?}") };
    assert!(map.ids.len() == map.xy.len() && map.ids.iter().is_sorted(), "{map:?}");
    assert!(map.xy.as_flattened().iter().all(|value| value.is_finite()), "{map:?}");
    map.clone()
}

async fn whole(rig: &Rig, collection: &Collection) -> Map {
    map(rig, collection, MapRequest::default()).await
}

fn apart(map: &Map, a: usize, b: usize) -> f32 {
    (map.xy[a][0] - map.xy[b][0]).hypot(map.xy[a][1] - map.xy[b][1])
}

fn nearest(map: &Map, at: usize) -> usize {
    let others = (0..map.xy.len()).filter(|&other| other != at);
    others.min_by(|&a, &b| apart(map, at, a).total_cmp(&apart(map, at, b))).unwrap()
}

#[track_caller]
fn assert_clusters_part(map: &Map) {
    let cluster = |at| if let PointId::Int(id) = map.ids.at(at) { id % CLUSTERS } else { panic!() };
    for at in 0..map.xy.len() {
        assert_eq!(cluster(at), cluster(nearest(map, at)));
        assert!(apart(map, at, nearest(map, at)) > 0.0);
    }
}

#[tokio::test]
async fn clusters_part_under_every_metric_storage_and_magnitude() {
    let rig = Rig::new();
    let plain = METRICS.map(|metric| (metric, Storage::F32, 1.0));
    let odd = [
        (Metric::Dot, Storage::F16, 1.0),
        (Metric::L2, Storage::F32, 1e14),
        (Metric::L2, Storage::F32, 1e-30),
        (Metric::Cosine, Storage::F32, 1e30),
    ];
    for (at, (metric, storage, scale)) in plain.into_iter().chain(odd).enumerate() {
        let field = DenseField::new(DIMENSION as u32, metric, storage);
        let map = whole(&rig, &clusters(&rig, &at.to_string(), field, scale).await).await;
        assert_eq!((&map.ids, map.matches), (&ids(0..POINTS), POINTS));
        assert_clusters_part(&map);
    }
}

#[tokio::test]
async fn a_seed_gives_one_sample_and_one_map_even_after_a_restart() {
    let mut rig = Rig::new();
    let docs = docs(&rig).await;
    docs.delete(by_ids(300..350), None).await.unwrap();
    put(&docs, &[(1000, &[8.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], "")]).await;
    let sample = |seed| MapRequest { limit: Some(120), seed, ..MapRequest::default() };
    let first = map(&rig, &docs, sample(1)).await;
    assert_eq!((first.ids.len(), first.matches), (120, 351));
    assert_clusters_part(&first);
    assert_ne!(first.ids, map(&rig, &docs, sample(2)).await.ids);
    rig.engine.maintain().unwrap();
    rig.restart();
    assert_eq!(first, map(&rig, &rig.engine.collection("docs").unwrap(), sample(1)).await);
}

/// A small part is searched in a copy, and a large one where it lies.
#[tokio::test]
async fn a_filtered_map_is_that_of_a_collection_of_only_those_points() {
    for (names, clusters) in
        [("cpu", vec![2]), ("cpu", vec![0, 1, 3]), ("cpu,cpu", vec![1]), ("cpu,cpu", vec![0, 1, 2])]
    {
        let rig = Rig::with(|config| config.devices = devices(names, 1 << 28));
        let docs = docs(&rig).await;
        let filter = crate::support::filter(
            serde_json::json!({"must": [{"key": "cluster", "match": {"any": clusters}}]}),
        );
        let held = rig.row_bytes();
        let filtered = map(&rig, &docs, MapRequest { filter: Some(filter), ..MapRequest::default() }).await;
        assert_eq!(rig.row_bytes(), held);
        docs.delete(by_ids((0..POINTS).filter(|id| !clusters.contains(&(id % CLUSTERS)))), None)
            .await
            .unwrap();
        assert_eq!(filtered, whole(&rig, &docs).await);
    }
}

#[tokio::test]
async fn tiny_maps_keep_their_distances() {
    let rig = Rig::new();
    let docs = rig.docs(3, Metric::L2).await;
    assert!(whole(&rig, &docs).await.xy.is_empty());
    put(&docs, &[(0, &[5.0, 5.0, 5.0], "")]).await;
    assert_eq!(whole(&rig, &docs).await.xy, [[0.0, 0.0]]);
    put(&docs, &[(1, &[8.0, 5.0, 5.0], "")]).await;
    assert!(apart(&whole(&rig, &docs).await, 0, 1) > 1.0);
    put(&docs, &[(2, &[5.0, 5.0, 9.0], "")]).await;
    let triangle = whole(&rig, &docs).await;
    let sides = [(0, 2), (1, 2)].map(|(a, b)| 3.0 * apart(&triangle, a, b) / apart(&triangle, 0, 1));
    assert!((sides[0] - 4.0).abs() < 1e-3 && (sides[1] - 5.0).abs() < 1e-3, "{sides:?}");
    for id in 3..20 {
        put(&docs, &[(id, &[id as f32, (id % 3) as f32, 0.0], "")]).await;
        let map = whole(&rig, &docs).await;
        assert!((0..map.xy.len()).all(|at| apart(&map, at, nearest(&map, at)) > 0.0), "{map:?}");
    }
}

#[tokio::test]
async fn identical_points_share_a_place_and_disturb_no_other() {
    let rig = Rig::new();
    for metric in METRICS {
        let same = rig.create(&format!("{metric:?}"), Schema::single(field(2, metric))).await;
        upsert(&same, numbered(0, 2, [1.0, 2.0].repeat(100))).await;
        assert_eq!(whole(&rig, &same).await.xy, [[0.0, 0.0]; 100]);
    }
    let docs = clusters(&rig, "docs", field(DIMENSION as u32, Metric::Cosine), 1.0).await;
    upsert(&docs, numbered(POINTS, DIMENSION as u32, vec![0.0; 200 * DIMENSION])).await;
    let mut map = whole(&rig, &docs).await;
    let zeros = map.xy.split_off(POINTS as usize);
    assert_eq!(zeros, [zeros[0]; 200]);
    assert_clusters_part(&map);
}

#[tokio::test]
async fn a_line_stays_a_line() {
    let rig = Rig::new();
    for metric in METRICS {
        let line = rig.create(&format!("{metric:?}"), Schema::single(field(1, metric))).await;
        upsert(&line, numbered(0, 1, (0..200).map(|at| at as f32 - 99.5).collect())).await;
        let map = whole(&rig, &line).await;
        if metric == Metric::Cosine {
            assert_eq!(map.xy, [[map.xy[0]; 100], [map.xy[199]; 100]].concat());
        } else {
            assert!((0..200).all(|at| nearest(&map, at).abs_diff(at) <= 10), "{metric:?}: {map:?}");
        }
        assert!(apart(&map, 0, 199) > 1.0);
    }
}

#[tokio::test]
async fn a_map_holds_the_points_that_have_its_field_as_they_were_when_it_started() {
    let rig = Rig::new();
    let docs = rig.create("docs", schema(&[("a", field(1, Metric::L2)), ("b", field(2, Metric::L2))])).await;
    let mut builder = BatchBuilder::new("docs", docs.schema());
    builder.push("text".into(), b"", [("b", &[1.0, 2.0][..])]).unwrap();
    builder.push(1.into(), b"", [("a", &[1.0][..])]).unwrap();
    builder.push(u64::MAX.into(), b"", [("a", &[2.0][..]), ("b", &[3.0, 2.0][..])]).unwrap();
    upsert(&docs, builder.finish()).await;
    let of_b = MapRequest { field: "b".into(), ..MapRequest::default() };
    assert_eq!(
        map(&rig, &docs, MapRequest { filter: Some(matching("no", 1)), ..of_b.clone() }).await.matches,
        0
    );

    let job = docs.map(of_b.clone(), None).await.unwrap();
    docs.delete(by_ids([u64::MAX]), None).await.unwrap();
    let state = ended(&rig.engine, &job).state;
    let Some(JobOutput::Map(map)) = state.output() else { panic!("{state:?}") };
    assert_eq!(map.ids.iter().collect::<Vec<_>>(), [u64::MAX.into(), "text".into()]);

    assert_refused(docs.map(MapRequest::default(), None).await, Code::UnknownVectorField, &["`a`", "`b`"]);
    for (limit, code) in [(0, Code::InvalidRequest), (MAP_POINTS_MAX as u64 + 1, Code::LimitExceeded)] {
        assert_refused(
            docs.map(MapRequest { limit: Some(limit), ..of_b.clone() }, None).await,
            code,
            &["`limit`"],
        );
    }
}

/// Leaves the device less than 16 KiB to lend.
fn crowd(device: &Device) -> Vec<truenear_engine::table::Reservation> {
    (14..32).rev().filter_map(|bits| device.reserve(1 << bits).ok()).collect()
}

#[tokio::test]
async fn on_the_cpu_a_map_without_memory_fails_and_searches_go_on() {
    let rig = Rig::with(|config| config.devices = devices("cpu", 64 << 20));
    let docs = docs(&rig).await;
    let taken = crowd(&rig.config.devices[0]);
    let state = ended(&rig.engine, &docs.map(MapRequest::default(), None).await.unwrap()).state;
    assert!(matches!(&state, JobState::Failed(error) if error.code() == Code::MemoryFull), "{state:?}");
    crate::support::search(&docs, &[0.0; DIMENSION], crate::support::top(3)).await;
    drop(taken);
    assert_eq!(whole(&rig, &docs).await.device, "cpu");
}

#[tokio::test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
async fn a_card_lays_its_maps_out_within_its_budget_and_the_cpu_does_when_that_is_full_on_wgpu() {
    let config = DeviceConfig { memory_bytes: Some(256 << 20), ..DeviceConfig::default() };
    let card = Device::open(DeviceChoice::Wgpu(0), &config).unwrap();
    let rig = Rig::with(|config| config.devices = card.clone().into());
    let docs = docs(&rig).await;
    let (held, first) = (rig.row_bytes(), whole(&rig, &docs).await);
    assert_clusters_part(&first);
    assert_eq!((&*first.device, rig.row_bytes()), ("wgpu:0", held));
    assert_eq!(first, whole(&rig, &docs).await);

    let _taken = crowd(&card);
    let crowded = whole(&rig, &docs).await;
    assert_eq!(crowded.device, "cpu");
    assert_clusters_part(&crowded);
}
