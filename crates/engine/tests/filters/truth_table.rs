//! The table in the manual is the specification.

use pollster::block_on;
use truenear_core::filter::Json;
use truenear_core::{BatchBuilder, Filter, Payload, PointId, Selector, WriteMode};

use crate::world::World;

const MANUAL: &str = include_str!("../../../../docs/filters.md");

/// The payloads that a cell of the table lists.
fn payloads(cell: &str) -> Vec<String> {
    let values = cell.split('`').skip(1).step_by(2).map(|value| format!(r#"{{"a":{value}}}"#));
    values.chain(cell.contains("*missing*").then(|| r#"{"z":1}"#.to_owned())).collect()
}

/// Counts the matches among `copies` points with each payload.
fn count(world: &World, filter: &Filter, payloads: &[String], copies: usize) -> usize {
    let collection = &world.collection;
    block_on(collection.delete(Selector::All, None)).unwrap();
    let mut batch = BatchBuilder::new("c", collection.schema());
    for (id, payload) in (0..).zip(payloads.iter().cycle().take(payloads.len() * copies)) {
        batch.push(PointId::Int(id), payload.as_bytes(), []).unwrap();
    }
    block_on(collection.upsert(batch.finish(), WriteMode::Upsert, None)).unwrap();
    block_on(collection.count(Some(filter.clone().into()), None)).unwrap() as usize
}

#[test]
fn the_evaluator_and_the_index_follow_the_documented_table() {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with("Truth table")).unwrap();
    let rows: Vec<_> = section.lines().filter(|line| line.starts_with('|')).skip(2).collect();
    assert!(rows.len() > 30);
    let world = World::new(1 << 30);
    for row in rows {
        let ["", condition, passes, fails, ""] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{row} does not have three cells");
        };
        let filter = Filter::parse(format!(r#"{{"must":{}}}"#, condition.trim_matches('`'))).unwrap();
        for (payloads, expected) in [(payloads(passes), true), (payloads(fails), false)] {
            for text in &payloads {
                let payload = &Payload::parse(text.as_bytes()).unwrap();
                let object = Json::of_stored(payload.json(), &|_| true);
                assert_eq!(filter.matches_object(&object), expected, "{text} under {condition}");
            }
            // A few values go in a column's overflow list, and many in its layers.
            for copies in [1, 40].into_iter().filter(|_| !payloads.is_empty()) {
                let passing = if expected { payloads.len() * copies } else { 0 };
                assert_eq!(count(&world, &filter, &payloads, copies), passing, "{row}");
            }
        }
    }
}
