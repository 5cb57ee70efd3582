//! Seeded random histories, with every answer compared with the model's.
//!
//! Components are small integers. So dot and l2 tie often and exactly, and their order is fully decided.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};
use truenear_core::{
    BatchBuilder, Code, DenseField, Detail, Hits, Metric, Outcome, PayloadEdit, PointBatch, PointId, Query,
    Rank, Scroll, Selector, Storage, WriteMode, Written,
};
use truenear_engine::table::Devices;
use truenear_engine::{Collection, Result};

use crate::model::{Model, Point, Test, point_at};
use crate::reads::scroll_all;
use crate::support::*;

const FIELDS: [(&str, DenseField); 3] = [
    ("", DenseField::new(5, Metric::Dot, Storage::F32)),
    ("angle", DenseField::new(19, Metric::Cosine, Storage::F32)),
    ("place", DenseField::new(3, Metric::L2, Storage::F16)),
];
const IDS: u64 = 700;

struct History {
    rig: Rig,
    name: String,
    model: Model,
    rng: StdRng,
    text_ids: bool,
}

impl History {
    fn collection(&self) -> Collection {
        self.rig.engine.collection(&self.name).unwrap()
    }

    fn ids(&mut self, most: usize) -> Vec<PointId> {
        let id = |n: u64| match n % 10 {
            0 if self.text_ids => PointId::from(n.to_string().as_str()),
            1 => PointId::Int(u64::MAX - n),
            _ => PointId::Int(n),
        };
        let most = self.rng.random_range(1..=most);
        (0..self.rng.random_range(0..=most)).map(|_| id(self.rng.random_range(0..IDS))).collect()
    }

    fn vector(&mut self, field: DenseField) -> Vec<f32> {
        (0..field.dimension).map(|_| self.rng.random_range(-3..=3) as f32).collect()
    }

    fn payload(&mut self) -> Map<String, Value> {
        let entries = [
            ("colour", json!(self.rng.random_range(0..4))),
            ("note", json!("n".repeat(self.rng.random_range(0..90)))),
        ];
        entries
            .into_iter()
            .filter(|_| self.rng.random_bool(0.7))
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    }

    fn point(&mut self) -> Point {
        let mut vectors = BTreeMap::new();
        for (name, field) in FIELDS {
            if self.rng.random_bool(0.75) {
                vectors.insert(name.to_owned(), self.vector(field));
            }
        }
        Point { payload: self.payload(), vectors, version: 0 }
    }

    fn test(&mut self) -> Test {
        match self.rng.random_range(0..5) {
            0 | 1 => Test::Colour(self.rng.random_range(0..4)),
            2 => Test::NotColour(self.rng.random_range(0..4)),
            3 => Test::HasVector(FIELDS[self.rng.random_range(0..3)].0.to_owned()),
            _ => Test::HasId(self.ids(200)),
        }
    }

    /// A selector, and the points that it chooses.
    fn selector(&mut self) -> (Selector, Vec<PointId>) {
        match self.rng.random_range(0..20) {
            0 => (Selector::All, self.model.passing(None)),
            1..6 => {
                let test = self.test();
                (Selector::Filter(filter(test.json())), self.model.passing(Some(&test)))
            }
            _ => {
                let ids = self.ids(150);
                (Selector::Ids(ids.clone().into()), self.model.passing(Some(&Test::HasId(ids))))
            }
        }
    }

    fn batch(&self, points: &[(PointId, Point)]) -> PointBatch {
        let collection = self.collection();
        let mut builder = BatchBuilder::new(collection.name(), collection.schema());
        for (id, point) in points {
            let vectors = point.vectors.iter().map(|(name, vector)| (name.as_str(), &vector[..]));
            builder.push(id.clone(), json!(point.payload).to_string().as_bytes(), vectors).unwrap();
        }
        builder.finish()
    }

    #[track_caller]
    fn acknowledge(&mut self, written: Result<Written>, count: usize) {
        self.model.sequence += u64::from(count > 0);
        assert_eq!(written.unwrap(), Written { count: count as u64, sequence: self.model.sequence });
    }

    async fn upsert(&mut self, mode: WriteMode, most: usize) {
        let points: Vec<_> = self.ids(most).into_iter().map(|id| (id, self.point())).collect();
        let distinct: BTreeSet<_> = points.iter().map(|(id, _)| id).collect();
        let clash =
            distinct.len() < points.len() || distinct.iter().any(|id| self.model.points.contains_key(id));
        let written = self.collection().upsert(self.batch(&points), mode, None).await;
        if mode == WriteMode::Insert && clash {
            return assert_refused(written, Code::PointExists, &[]);
        }
        self.acknowledge(written, distinct.len());
        for (id, point) in &points {
            self.model.points.insert(id.clone(), point.clone());
            self.model.write_vectors(id, &point.vectors);
        }
    }

    async fn update_vectors(&mut self) {
        let chosen = Test::HasId(self.ids(100));
        let existing = self.model.passing(Some(&chosen)).into_iter().rev();
        let points = existing.map(|id| (id, Point { payload: Map::new(), ..self.point() }));
        let points: Vec<_> = points.filter(|(_, point)| !point.vectors.is_empty()).collect();
        let written = self.collection().update_vectors(self.batch(&points), None).await;
        self.acknowledge(written, points.len());
        points.iter().for_each(|(id, point)| self.model.write_vectors(id, &point.vectors));
    }

    async fn delete(&mut self) {
        let (selector, chosen) = self.selector();
        let written = self.collection().delete(selector, None).await;
        self.acknowledge(written, chosen.len());
        chosen.iter().for_each(|id| drop(self.model.points.remove(id)));
    }

    async fn edit(&mut self) {
        let ((selector, chosen), set) = (self.selector(), self.payload());
        let unset = ["colour", "note"].into_iter().filter(|&key| !set.contains_key(key) && self.rng.random());
        let unset: Vec<_> = unset.map(String::from).collect();
        let edit = PayloadEdit::new(Some(json!(set).to_string().as_bytes()), Some(unset.clone())).unwrap();
        let written = self.collection().edit_payloads(selector, edit, None).await;
        self.acknowledge(written, chosen.len());
        for id in &chosen {
            let payload = &mut self.model.touch(id).payload;
            payload.retain(|key, _| !unset.contains(key));
            payload.extend(set.clone());
        }
    }

    /// Goes on with a restored copy.
    async fn swap_for_snapshot(&mut self) {
        let mut file = Vec::new();
        self.collection().snapshot().unwrap().write_to(&mut file).unwrap();
        self.rig.engine.drop_collection(&self.name).await.unwrap();
        self.name.push('\'');
        self.rig.engine.restore(&self.name, &file[..]).unwrap();
    }

    async fn step(&mut self) {
        match self.rng.random_range(0..24) {
            0..8 => self.upsert(WriteMode::Upsert, 500).await,
            8..10 => self.upsert(WriteMode::Insert, 4).await,
            10..13 => self.update_vectors().await,
            13..16 => self.delete().await,
            16..19 => self.edit().await,
            19..22 => self.rig.engine.maintain().unwrap(),
            22 => self.rig.restart(),
            _ => self.swap_for_snapshot().await,
        }
    }

    async fn check_reads(&mut self) {
        let (collection, asked, test) = (self.collection(), self.ids(300), self.test());
        let found = collection.get(asked.clone().into(), Detail::FULL, None).await.unwrap();
        let found: Vec<_> = (0..found.len()).map(|at| (found.ids.at(at), point_at(&found, at))).collect();
        let expected =
            asked.into_iter().filter_map(|id| self.model.points.get(&id).map(|point| (id, point.clone())));
        assert_eq!(found, expected.collect::<Vec<_>>());
        for test in [None, Some(&test)] {
            let (expected, filter) = (self.model.passing(test), test.map(|test| filter(test.json())));
            assert_eq!(collection.count(filter.clone(), None).await.unwrap(), expected.len() as u64);
            let scroll = Scroll {
                filter,
                limit: self.rng.random_range(5..200),
                cursor: None,
                detail: Detail::default(),
            };
            assert_eq!(scroll_all(&collection, scroll).await, expected);
        }
    }

    /// A query, and every point that it could return, ranked.
    fn query(&mut self) -> (Rank, Query, Vec<(PointId, f64)>) {
        let (name, field) = FIELDS[self.rng.random_range(0..3)];
        let (test, mut left_out) = (self.rng.random_bool(0.5).then(|| self.test()), self.ids(200));
        let options = Query {
            k: [1, 10, 1000][self.rng.random_range(0..3)],
            offset: [0, 0, 7][self.rng.random_range(0..3)],
            filter: test.as_ref().map(|test| filter(test.json())),
            exclude: left_out.clone().into(),
            threshold: (field.metric != Metric::Cosine && self.rng.random()).then_some(3.0),
            with_vector: true,
            field: name.to_owned(),
            ..Query::default()
        };
        let mut vector = self.vector(field);
        let mut target = Rank::from(vector.clone());
        let members = self.ids(8);
        let stored: Vec<_> =
            members.iter().filter_map(|id| self.model.points.get(id)?.vectors.get(name)).collect();
        if stored.len() > 1 {
            vector = (0..vector.len()).map(|at| stored.iter().map(|stored| stored[at]).sum()).collect();
            target = Rank::Like(bag(json!({"ids": members, "mode": "sum", "missing": "skip"})));
            left_out.extend(members);
        }
        let mut ranked = self.model.rank(name, field.metric, &vector, test.as_ref());
        let meets = |score: f64, limit: f32| {
            if field.metric == Metric::L2 { score <= limit.into() } else { score >= limit.into() }
        };
        ranked.retain(|(id, score)| {
            !left_out.contains(id) && options.threshold.is_none_or(|limit| meets(*score, limit))
        });
        (target, options, ranked)
    }

    async fn check_searches(&mut self) {
        let queries: Vec<_> = (0..4).map(|_| self.query()).collect();
        let batch = listed(queries.iter().map(|(target, options, _)| (target.clone(), options.clone())));
        let hits = self.collection().query(batch, None).await.unwrap();
        assert_eq!(hits.queries.len(), queries.len());
        for (outcome, (_, options, ranked)) in hits.queries.iter().zip(&queries) {
            self.check_hits(&hits, outcome, options, ranked);
        }
    }

    fn check_hits(&self, hits: &Hits, outcome: &Outcome, options: &Query, ranked: &[(PointId, f64)]) {
        let page: Vec<_> = ranked.iter().skip(options.offset as usize).take(options.k as usize).collect();
        let truncated = options.threshold.map(|_| ranked.len() as u64 > options.offset + options.k);
        assert_eq!((&outcome.error, outcome.hits.len(), outcome.truncated), (&None, page.len(), truncated));
        let true_scores: BTreeMap<_, _> = ranked.iter().cloned().collect();
        let mut seen = BTreeSet::new();
        for (at, (expected_id, expected_score)) in outcome.hits.clone().zip(page) {
            let (id, tolerance) = (hits.points.ids.at(at), 2e-6 * expected_score.abs().max(1.0));
            if options.field == "angle" {
                // Cosines that close may trade places.
                assert!(
                    (true_scores[&id] - expected_score).abs() <= 2.0 * tolerance && seen.insert(id.clone())
                );
            } else {
                assert_eq!(id, *expected_id);
            }
            assert!((f64::from(hits.scores[at]) - true_scores[&id]).abs() <= tolerance);
            assert_eq!(point_at(&hits.points, at), self.model.points[&id]);
        }
    }
}

/// Returns the number of steps after which some field had rows on several devices.
pub fn run(seed: u64, steps: usize, devices: Devices) -> usize {
    let rig = Rig::with(|config| {
        config.devices = devices;
        config.store.chunk_bytes = 32 << 10;
        config.background_maintenance = seed % 3 == 2;
    });
    let (name, rng) = ("docs".to_owned(), StdRng::seed_from_u64(seed));
    let mut history = History { rig, name, model: Model::default(), rng, text_ids: seed % 2 == 1 };
    pollster::block_on(async {
        history.rig.create("docs", schema(&FIELDS)).await;
        let mut steps_on_several_devices = 0;
        for step in 0..steps {
            println!("seed {seed}, step {step}");
            history.step().await;
            history.check_reads().await;
            history.check_searches().await;
            steps_on_several_devices +=
                usize::from(history.collection().info().placement.len() > FIELDS.len());
        }
        steps_on_several_devices
    })
}

#[test]
fn random_histories_agree_with_a_plain_model() {
    for seed in 0..6 {
        run(seed, 60, device(1 << 30));
    }
}
