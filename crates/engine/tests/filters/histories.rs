//! Random writes and filters, where every way of asking must agree with the model.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pollster::block_on;
use serde_json::{Value, json};
use truenear_core::{Query, Rank, Scroll};

use crate::generate::Generator;
use crate::world::{NewPoint, Search, World, parsed};

const ROOMY: usize = 1 << 30;

fn points(random: &mut Generator, count: usize) -> Vec<NewPoint> {
    let point = |_| {
        let vector = (random.below(12) > 0).then(|| random.vector());
        NewPoint { id: random.id(), payload: random.payload(), vector }
    };
    (0..count).map(point).collect()
}

fn query(random: &mut Generator, filter: Value) -> Search {
    let k = [1, 10, 10, 300][random.below(4)];
    Search { vector: random.vector(), filter, offset: random.below(3), k }
}

fn queries(random: &mut Generator, count: usize) -> Vec<Search> {
    let filters: Vec<_> = (0..count).map(|_| random.filter()).collect();
    filters.into_iter().map(|filter| query(random, filter)).collect()
}

fn write(world: &mut World, random: &mut Generator) {
    let (first, second) = (random.filter(), random.filter());
    match random.below(4) {
        0 => world.upsert(points(random, 1)),
        1 => world.edit(&first, &random.object(15), ["word", "int", "items"][random.below(3)]),
        2 => {
            world.delete(&json!({"must": [first, second, {"key": "int", "range": {"gt": random.below(30)}}]}))
        }
        _ => world.upsert(points(random, 150)),
    }
}

/// Some filters are there from the empty start, so that their columns live through every write.
fn run_history(seed: u64, filter_bytes_max: usize, rounds: usize) {
    println!("seed {seed}");
    let (mut random, mut world) = (Generator::new(seed, 1200), World::new(filter_bytes_max));
    let standing = queries(&mut random, 12);
    world.check(&standing);
    world.upsert(points(&mut random, 900));
    let (mut asked, mut telling) = (0, 0);
    for round in 0..rounds {
        (0..3).for_each(|_| write(&mut world, &mut random));
        if round == rounds / 2 {
            world.engine.maintain().unwrap();
        } else if round == rounds - 2 {
            world.restart();
        }
        for passed in [world.check(&standing), world.check(&queries(&mut random, 24))].concat() {
            asked += 1;
            telling += usize::from(0 < passed && passed < world.len());
        }
    }
    assert!(telling * 3 > asked, "only {telling} of {asked} filters told points apart");
}

#[test]
fn every_path_agrees_with_the_model() {
    (0..3).for_each(|seed| run_history(seed, ROOMY, 8));
}

#[test]
fn every_path_agrees_when_columns_evict_each_other() {
    run_history(10, 60_000, 5);
}

#[test]
fn every_path_agrees_when_nothing_can_be_kept() {
    run_history(20, 0, 3);
}

#[test]
fn columns_built_during_writes_miss_none_of_them() {
    let (mut random, mut world) = (Generator::new(30, 2000), World::new(ROOMY));
    world.upsert(points(&mut random, 2000));
    for _ in 0..3 {
        let (fresh, collection) = (queries(&mut random, 24), world.collection.clone());
        std::thread::scope(|scope| {
            let count =
                |query: &Search| block_on(collection.count(Some(parsed(&query.filter)), None)).unwrap();
            let readers: Vec<_> =
                fresh.chunks(8).map(|own| scope.spawn(move || own.iter().map(count).sum::<u64>())).collect();
            for _ in (0..200).take_while(|_| !readers.iter().all(|reader| reader.is_finished())) {
                world.upsert(points(&mut random, 5));
            }
        });
        world.check(&fresh);
    }
}

#[test]
fn a_filter_sees_the_same_moment_as_its_hits() {
    // Each write moves every point to a new word, or to none, and so reuses the dictionary's codes.
    let point = |round: usize, id: usize| {
        let word = if (id + round).is_multiple_of(2) { "kept".to_owned() } else { format!("round {round}") };
        NewPoint { id: json!(id), payload: json!({"word": word}), vector: Some(vec![1.0; 6]) }
    };
    let mut world = World::new(ROOMY);
    world.upsert((0..200).map(|id| point(0, id)));
    let (collection, done) = (world.collection.clone(), AtomicBool::new(false));
    let filter = Some(parsed(&json!({"must": [{"key": "word", "match": {"value": "kept"}}]})));
    let read = || {
        for _ in (0..2000).take_while(|&turn| turn == 0 || !done.load(Relaxed)) {
            let options = Query { k: 200, filter: filter.clone(), ..Query::default() };
            let hits = block_on(collection.query(Query { rank: Rank::from(vec![1.0; 6]), ..options }, None))
                .unwrap();
            let scroll = Scroll { filter: filter.clone(), limit: 200, ..Scroll::default() };
            for points in [hits.points, block_on(collection.scroll(scroll, None)).unwrap().points] {
                assert_eq!(points.payloads.len(), 100);
                assert!(points.payloads.iter().all(|payload| payload.json() == br#"{"word":"kept"}"#));
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(read);
        scope.spawn(read);
        (1..60).for_each(|round| world.upsert((0..200).map(|id| point(round, id))));
        done.store(true, Relaxed);
    });
}

#[test]
fn a_filter_that_removes_all_the_best_rows_costs_no_recall() {
    let (mut random, mut world) = (Generator::new(40, 0), World::new(ROOMY));
    let point = |id: usize| {
        let vector = random.vector();
        let payload = json!({"sum": vector.iter().sum::<f32>(), "id": id});
        NewPoint { id: json!(id), payload, vector: Some(vector) }
    };
    world.upsert((0..20_000).map(point));
    let worse_than = |sum: i32| {
        let filter = json!({"must": [{"key": "sum", "range": {"lt": sum}}]});
        Search { vector: vec![1.0; 6], filter, offset: 0, k: 10 }
    };
    let passed = world.check(&[8, 0, -7, -10, -12].map(worse_than));
    assert!(passed[0] > 19_000 && (1..30).contains(&passed[3]) && passed[4] == 0, "{passed:?}");
}

#[test]
fn pages_of_tied_scores_join_up_under_a_filter() {
    let (mut random, mut world) = (Generator::new(50, 900), World::new(ROOMY));
    for _ in 0..3 {
        let tied = |point| NewPoint { vector: Some(vec![random.below(2) as f32; 6]), ..point };
        world.upsert(points(&mut Generator::new(world.len() as u64, 900), 400).into_iter().map(tied));
    }
    let filter = json!({"must_not": [{"key": "tags", "match": {"any": ["red", "fox"]}}]});
    let (vector, k) = (vec![1.0; 6], 37);
    let expected = world.ranked(&vector, &world.matching(&filter));
    assert!(expected.len() > 10 * k && expected.len() < world.len());
    let page = |offset| world.search(&Search { vector: vector.clone(), filter: filter.clone(), offset, k });
    assert_eq!((0..expected.len() + k).step_by(k).flat_map(page).collect::<Vec<_>>(), expected);
}
