//! Collections that outgrow a card. They run on wgpu, unless `TRUENEAR_TEST_DEVICE` names one other GPU.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use truenear_core::{Code, DenseField, Detail, Metric, Query, Schema, WriteMode};
use truenear_engine::Collection;
use truenear_engine::table::{Device, DeviceConfig, ForcedCells, Table, Tier};

use crate::support::*;

const BUDGET: u64 = 32 << 20;
const DIMENSION: u32 = 64;
/// Points that are overwritten all the time. The others come and go, and never change.
const HOT: u64 = 48;
const K: usize = 12;

/// A card with the least budget, most of which is taken, so that what is left holds about 2,000 points whole or 8,000
/// split.
struct Card {
    device: Device,
    _ballast: Table,
}

impl Card {
    fn open(host_bytes: u64, idle_after: Duration) -> Self {
        Self::with_cells(host_bytes, idle_after, None)
    }

    fn with_cells(host_bytes: u64, idle_after: Duration, cells: Option<ForcedCells>) -> Self {
        let named =
            std::env::var("TRUENEAR_TEST_DEVICE").ok().filter(|name| name != "cpu" && !name.contains(','));
        let (memory_bytes, host_memory_bytes) = (Some(BUDGET), Some(host_bytes));
        let mut config =
            DeviceConfig { memory_bytes, host_memory_bytes, idle_after, ..DeviceConfig::default() };
        (config.tuning.segment_bytes, config.tuning.cells) = (Some(200 << 10), cells);
        let device = Device::open(named.as_deref().unwrap_or("wgpu:0").parse().unwrap(), &config).unwrap();
        // Rows under Manhattan are never split, so these stay where they are.
        let (mut ballast, mut rows) = (Table::new(&device, field(DIMENSION, Metric::Manhattan)), 0);
        while ballast.reserve(rows + 512).is_ok() {
            rows += 512;
        }
        ballast = Table::new(&device, field(DIMENSION, Metric::Manhattan));
        device.wait_until_freed().unwrap();
        ballast.reserve(rows - 2048).unwrap();
        Self { device, _ballast: ballast }
    }

    fn rig(&self, is_automatic: bool) -> Rig {
        Rig::with(|config| {
            (config.devices, config.background_maintenance) = (self.device.clone().into(), is_automatic);
            config.store.chunk_bytes = 8 << 20;
        })
    }
}

/// Small integers, so that every score is exact in float32.
fn vector(id: u64, generation: u64) -> Vec<f32> {
    let component = |at: u64| {
        let mixed = (id << 32 | generation << 8 | at).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        f32::from(((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as i8)
    };
    (0..DIMENSION.into()).map(component).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

async fn write(docs: &Collection, ids: Range<u64>, generation: u64) {
    upsert(docs, numbered(ids.start, DIMENSION, ids.flat_map(|id| vector(id, generation)).collect())).await;
}

/// Rows in each of [`Tier::ALL`].
fn rows_by_tier(docs: &Collection) -> [u64; 3] {
    let placement = docs.info().placement;
    Tier::ALL.map(|tier| {
        placement.iter().filter(|(_, placed)| placed.tier == tier).map(|(_, placed)| placed.rows).sum()
    })
}

fn plain() -> DenseField {
    field(DIMENSION, Metric::Dot)
}

/// What the collection holds after some write.
#[derive(Clone)]
struct State {
    generation: u64,
    cold: Range<u64>,
}

/// A query, with its score for every cold point that there will be.
struct Probe {
    vector: Vec<f32>,
    ranking: Vec<(f32, u64)>,
}

impl Probe {
    fn new(vector: Vec<f32>, end: u64) -> Self {
        let mut ranking: Vec<_> = (HOT..end).map(|id| (dot(&vector, &self::vector(id, 0)), id)).collect();
        ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self { vector, ranking }
    }

    fn scores_in(&self, state: &State) -> Vec<f32> {
        let cold =
            self.ranking.iter().filter(|(_, id)| state.cold.contains(id)).take(K).map(|&(score, _)| score);
        let mut scores: Vec<_> =
            (0..HOT).map(|id| dot(&self.vector, &vector(id, state.generation))).chain(cold).collect();
        scores.sort_by(|a, b| b.total_cmp(a));
        scores[..K].to_vec()
    }
}

/// The states that a request may see: from the last that was acknowledged before it, to the last begun before its end.
#[derive(Default)]
struct History {
    begun: Vec<State>,
    acknowledged: usize,
}

async fn read_until_stopped(
    docs: Collection,
    history: &Mutex<History>,
    end: u64,
    stop: &AtomicBool,
) -> [usize; 3] {
    let probes = [HOT + 5, end / 2, end - 5].map(|id| Probe::new(vector(id, 0), end));
    let mut reads_by_tier = [0; 3];
    for probe in probes.iter().cycle().take_while(|_| !stop.load(Ordering::Relaxed)) {
        let (first, State { cold, .. }) = {
            let history = history.lock().unwrap();
            (history.acknowledged, history.begun[history.acknowledged].clone())
        };
        let tiers = rows_by_tier(&docs);
        let hits = search(&docs, &probe.vector, top(K as u64)).await;
        let read = docs.get(ids((0..HOT).chain(cold.step_by(97))), Detail::FULL, None).await.unwrap();
        let states = history.lock().unwrap().begun[first..].to_vec();

        assert!(
            states.iter().any(|state| probe.scores_in(state) == hits.scores),
            "{:?} at {tiers:?}",
            hits.scores
        );
        let values = read.vectors[0].matrix.to_f32();
        let agrees = |state: &State| {
            values.chunks(DIMENSION as usize).zip(read.ids.iter()).all(|(values, id)| {
                let id: u64 = id.to_string().parse().unwrap();
                values == vector(id, if id < HOT { state.generation } else { 0 })
            })
        };
        assert!(states.iter().any(agrees), "a vector is stale or wrong at {tiers:?}");
        reads_by_tier.iter_mut().zip(tiers).for_each(|(reads, rows)| *reads += usize::from(rows > 0));
    }
    reads_by_tier
}

/// Sets a flag when it is dropped, so that a failure in one thread ends the others.
struct Stopper<'a>(&'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn results_stay_exact_while_rows_move_between_tiers_under_writes_on_wgpu() {
    const END: u64 = 10_000;
    const HOST_BYTES: u64 = 16 << 20;
    let card = Card::open(HOST_BYTES, Duration::MAX);
    let (rig, runtime) = (card.rig(true), tokio::runtime::Runtime::new().unwrap());
    let (docs, device) = (runtime.block_on(rig.docs(DIMENSION, Metric::Dot)), &card.device);
    let (stop, mut state) = (AtomicBool::new(false), State { generation: 0, cold: HOT..HOT });
    runtime.block_on(write(&docs, 0..HOT, 0));
    let history = Mutex::new(History { begun: vec![state.clone()], acknowledged: 0 });

    // Moves the cold points to this range, and then overwrites the hot ones.
    let mut step = |cold: Range<u64>| {
        assert!(!stop.load(Ordering::Relaxed), "another thread has failed");
        let before = state.cold.clone();
        for is_hot in [false, true] {
            state = State { generation: state.generation + u64::from(is_hot), cold: cold.clone() };
            history.lock().unwrap().begun.push(state.clone());
            if is_hot {
                runtime.block_on(write(&docs, 0..HOT, state.generation));
            } else if cold.end > before.end {
                runtime.block_on(write(&docs, before.end..cold.end, 0));
            } else {
                runtime.block_on(docs.delete(by_ids(before.start..cold.start), None)).unwrap();
            }
            history.lock().unwrap().acknowledged += 1;
        }
    };
    let patience = Instant::now() + Duration::from_secs(300);
    let is_patient = || assert!(Instant::now() < patience, "{:?}, {:?}", rows_by_tier(&docs), device.tiers());

    std::thread::scope(|scope| {
        let stopper = Stopper(&stop);
        let reader = scope.spawn(|| {
            let _stopper = Stopper(&stop);
            runtime.block_on(read_until_stopped(docs.clone(), &history, END, &stop))
        });
        scope.spawn(|| {
            let _stopper = Stopper(&stop);
            while !stop.load(Ordering::Relaxed) {
                // What the segments and the cache say that they take is counted apart from the ledger.
                let (tiers, host) = (device.tiers(), device.host_memory().unwrap());
                assert!(
                    device
                        .memory()
                        .used_bytes
                        .max(tiers.device_bytes.iter().sum::<u64>() + tiers.cache.bytes)
                        <= BUDGET
                );
                assert!(host.used_bytes.max(tiers.host_bytes.iter().sum()) <= HOST_BYTES);
                std::thread::sleep(Duration::from_millis(2));
            }
        });

        (1..=4).for_each(|turn| step(HOT..turn * 1000));
        while device.tiers().cache.hits < 200 {
            is_patient();
            step(HOT..4000);
        }
        (5..=10).for_each(|turn| step(HOT..turn * 1000));
        let [whole, split, host] = rows_by_tier(&docs);
        assert!(whole < 1000 && split > 5000 && host > 1000, "{:?}", docs.info().placement);
        // Deleting the oldest points frees the card, so the newest must come back to it.
        for start in [2000, 4000, 6000, 7500, 9000] {
            step(start..END);
            while start == 6000 && rows_by_tier(&docs)[Tier::Host as usize] > 0 {
                is_patient();
                step(start..END);
            }
        }
        while rows_by_tier(&docs) != [1000 + HOT, 0, 0] {
            is_patient();
            step(9000..END);
        }
        drop(stopper);
        let reads = reader.join().unwrap();
        assert!(reads.iter().all(|&reads| reads > 0), "reads by tier: {reads:?}");
    });
    let moves = device.tiers().moves;
    assert!(moves[Tier::Device as usize] > 0 && moves[Tier::Split as usize] > 0, "{moves:?}");
}

#[tokio::test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
async fn an_idle_collection_gives_its_place_to_one_in_use_and_ties_keep_their_order_on_wgpu() {
    let card = Card::open(16 << 20, Duration::MAX);
    let mut rig = card.rig(false);
    let (idle, used) =
        (rig.create("idle", Schema::single(plain())).await, rig.docs(DIMENSION, Metric::Dot).await);
    // Every seventh point is the same vector, which is the best for itself.
    let best = vec![127.0; DIMENSION as usize];
    let values = |count: u64| {
        (0..count).flat_map(|id| if id % 7 == 0 { best.clone() } else { vector(id, 0) }).collect()
    };
    upsert(&idle, numbered(0, DIMENSION, values(10_000))).await;
    upsert(&used, numbered(0, DIMENSION, values(4000))).await;
    let (_, placed) = used.info().placement.pop().unwrap();
    assert!(placed.tier == Tier::Host && placed.rows > 3500, "{placed:?}");
    assert_eq!(
        (placed.device.to_string(), placed.device_bytes, placed.host_bytes > 3500 * 256),
        ("cpu".into(), 0, true)
    );

    let assert_ties = async |docs: &Collection, count: u64| {
        assert_eq!(search(docs, &best, top(count.div_ceil(7))).await.points.ids, ids((0..count).step_by(7)));
    };
    assert_ties(&used, 4000).await;
    rig.engine.maintain().unwrap();
    assert_eq!(rows_by_tier(&used)[Tier::Host as usize], 0);
    assert!(
        rows_by_tier(&idle)[Tier::Host as usize] > 4000 && card.device.tiers().moves[Tier::Host as usize] > 0
    );
    assert_ties(&used, 4000).await;
    assert_ties(&idle, 10_000).await;

    // Both are in use now, so neither displaces the other.
    rig.engine.maintain().unwrap();
    assert_eq!(rows_by_tier(&used)[Tier::Host as usize], 0);

    drop((idle, used));
    rig.restart();
    rig.engine.drop_collection("docs").await.unwrap();
    rig.engine.maintain().unwrap();
    let idle = rig.engine.collection("idle").unwrap();
    assert!(rows_by_tier(&idle)[Tier::Split as usize] > 5000, "{:?}", idle.info().placement);
    assert_ties(&idle, 10_000).await;
}

#[tokio::test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
async fn a_write_is_refused_only_when_the_host_is_full_too_on_wgpu() {
    let card = Card::open(4 << 20, Duration::MAX);
    let mut rig = card.rig(false);
    let (docs, mut stored) = (rig.docs(DIMENSION, Metric::Dot).await, 0);
    let refused = loop {
        let batch =
            numbered(stored, DIMENSION, (stored..stored + 1000).flat_map(|id| vector(id, 0)).collect());
        match docs.upsert(batch, WriteMode::Insert, None).await {
            Ok(_) => stored += 1000,
            refused => break refused,
        }
    };
    assert_refused(refused, Code::MemoryFull, &["no room", "4194304 bytes of host memory"]);
    assert!(stored >= 11_000 && rows_by_tier(&docs).iter().sum::<u64>() == stored, "{:?}", docs.info());

    docs.delete(by_ids((0..stored).step_by(6)), None).await.unwrap();
    write(&docs, stored..stored + 1000, 0).await;
    let count = docs.info().count;
    drop(docs);
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(docs.info().count, count);
    for id in [1, stored + 999] {
        assert_eq!(search(&docs, &vector(id, 0), top(1)).await.points.ids, ids([id]));
    }
}

#[tokio::test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
async fn an_index_follows_rows_to_the_host_and_back_on_wgpu() {
    let card = Card::open(16 << 20, Duration::MAX);
    let mut rig = card.rig(false);
    let docs = rig.docs(DIMENSION, Metric::Dot).await;
    // A point is its own best hit, so it is missed if it is in no list and not pending either.
    let assert_found = async |docs: &Collection, held: Range<u64>| {
        for id in held.step_by(499) {
            let (query, probing) = (vector(id, 0), Query { probes: Some(4), ..top(K as u64) });
            let (probed, exact) =
                (search(docs, &query, probing).await, search(docs, &query, top(K as u64)).await);
            assert_eq!((probed.points.ids, &probed.scores), (exact.points.ids, &exact.scores), "point {id}");
            assert_eq!(probed.scores[0], dot(&query, &query));
        }
    };
    write(&docs, 0..1500, 0).await;
    crate::ivf::build(&rig, &docs, 4);
    write(&docs, 1500..12_000, 0).await;
    rig.engine.maintain().unwrap();
    assert!(rows_by_tier(&docs)[Tier::Host as usize] > 3000, "{:?}", docs.info());
    assert_found(&docs, 0..12_000).await;

    drop(docs);
    rig.restart();
    rig.engine.maintain().unwrap();
    let docs = rig.engine.collection("docs").unwrap();
    assert_found(&docs, 0..12_000).await;

    docs.delete(by_ids(0..10_000), None).await.unwrap();
    assert_found(&docs, 10_000..12_000).await;
    rig.engine.maintain().unwrap();
    assert_eq!(rows_by_tier(&docs)[Tier::Host as usize], 0, "{:?}", docs.info());
    assert_found(&docs, 10_000..12_000).await;
}

#[tokio::test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
async fn sealed_rows_are_found_as_they_move_between_tiers_on_wgpu() {
    for cells in [ForcedCells::Plain, ForcedCells::Centred] {
        let card = Card::with_cells(16 << 20, Duration::ZERO, Some(cells));
        let rig = card.rig(false);
        let docs = rig.docs(DIMENSION, Metric::Dot).await;
        let assert_found = async |held: Vec<u64>| {
            rig.engine.maintain().unwrap();
            let read = docs.get(ids(held.clone()), Detail::FULL, None).await.unwrap();
            assert!(
                read.vectors[0].matrix.to_f32()
                    == held.iter().flat_map(|&id| vector(id, 0)).collect::<Vec<_>>()
            );
            for query in held.iter().step_by(held.len() / 3).map(|&id| vector(id, 0)) {
                let mut scores: Vec<_> = held.iter().map(|&id| dot(&query, &vector(id, 0))).collect();
                scores.sort_by(|a, b| b.total_cmp(a));
                assert_eq!(search(&docs, &query, top(K as u64)).await.scores, scores[..K]);
            }
            assert_eq!((docs.info().count, docs.info().cells[0].pending_rows), (held.len() as u64, 0));
            rows_by_tier(&docs)[Tier::Host as usize]
        };
        write(&docs, 0..16_000, 0).await;
        let on_host = assert_found((0..16_000).collect()).await;
        // Some of a run on the CPU returns to the card, and each part is then sealed again by itself.
        docs.delete(by_ids(0..3000), None).await.unwrap();
        let left = assert_found((3000..16_000).collect()).await;
        assert!(0 < left && left < on_host, "{left} of {on_host}");
        crate::ivf::build(&rig, &docs, 9);
        assert_found((3000..16_000).collect()).await;
        docs.delete(by_ids((3000..16_000).filter(|id| id % 4 > 0)), None).await.unwrap();
        assert_eq!(assert_found((3000..16_000).step_by(4).collect()).await, 0);
    }
}
