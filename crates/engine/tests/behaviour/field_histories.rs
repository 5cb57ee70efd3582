//! Seeded random histories in which fields come and go, on a lone server and in shards, against the plain model.
//!
//! Most fields hold multivectors. Components are small integers, so scores tie often and exactly.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use truenear_core::{
    BatchBuilder, Dense, DenseField, Detail, Example, FieldChange, Metric, PointId, Query, Rank, Schema,
    Selector, Storage, VectorField, WriteMode,
};
use truenear_engine::{Collection, Sharding, Write};

use crate::cluster::Cluster;
use crate::model::{Model, Point, Test, max_sim, point_at};
use crate::support::*;

const IDS: u64 = 80;
const NODES: usize = 3;

enum Servers {
    Lone(Box<Rig>),
    Sharded(Cluster),
}

struct History {
    servers: Servers,
    fields: BTreeMap<String, DenseField>,
    model: Model,
    rng: StdRng,
}

fn given(field: DenseField, values: &[f32]) -> Dense {
    if field.multi {
        Dense::Multi(matrix(field.dimension, values.to_vec()))
    } else {
        Dense::Single(values.to_vec())
    }
}

impl History {
    /// Node 0 leads.
    fn docs(&self, node: usize) -> Collection {
        match &self.servers {
            Servers::Lone(rig) => rig.engine.collection("docs").unwrap(),
            Servers::Sharded(cluster) => cluster.docs(node),
        }
    }

    fn vectors(&mut self, field: DenseField) -> Vec<f32> {
        let most = if field.multi { *[1, 3, 3, 9, 150].choose(&mut self.rng).unwrap() } else { 1 };
        let values = self.rng.random_range(1..=most) * field.dimension;
        (0..values).map(|_| self.rng.random_range(-4..=4) as f32).collect()
    }

    fn some_ids(&mut self, most: usize) -> Vec<PointId> {
        (0..self.rng.random_range(1..=most)).map(|_| self.rng.random_range(0..IDS).into()).collect()
    }

    async fn change_field(&mut self) {
        let name = *["", "a", "m", "z"].choose(&mut self.rng).unwrap();
        let change = if self.fields.remove(name).is_some() {
            self.model.points.values_mut().for_each(|point| drop(point.vectors.remove(name)));
            FieldChange::Remove
        } else {
            let metric = *[Metric::Dot, Metric::L2, Metric::Manhattan].choose(&mut self.rng).unwrap();
            let storage = *[Storage::F32, Storage::F16].choose(&mut self.rng).unwrap();
            let field = DenseField::new(self.rng.random_range(1..9), metric, storage);
            let field = DenseField { multi: self.rng.random_bool(0.75), ..field };
            self.fields.insert(name.to_owned(), field);
            FieldChange::Add(VectorField::Dense(field))
        };
        self.model.sequence += 1;
        assert_eq!(self.docs(0).change_field(name, change).await.unwrap().sequence, self.model.sequence);
    }

    /// The ids may repeat. Without `is_whole` it replaces only vectors, of the points that exist.
    fn write(&mut self, ids: Vec<PointId>, is_whole: bool) -> Write {
        let docs = self.docs(0);
        let (mut builder, mut points) = (BatchBuilder::new("docs", docs.schema()), Vec::new());
        for id in ids {
            let mut point = Point::default();
            for (name, field) in self.fields.clone() {
                point.vectors.extend(self.rng.random_bool(0.8).then(|| (name, self.vectors(field))));
            }
            if is_whole {
                point.payload.insert("colour".into(), json!(self.rng.random_range(0..3)));
            } else if point.vectors.is_empty() || !self.model.points.contains_key(&id) {
                continue;
            }
            builder.push(id.clone(), json!(point.payload).to_string().as_bytes(), []).unwrap();
            for (name, values) in &point.vectors {
                builder.push_dense(name, &given(self.fields[name], values)).unwrap();
            }
            points.push((id, point));
        }
        self.model.sequence += u64::from(!points.is_empty());
        for (id, point) in &points {
            if is_whole {
                self.model.points.insert(id.clone(), point.clone());
            }
            // A repeated id takes its place in the order of writing from its last time, in every field.
            let mut vectors = self.model.points[id].vectors.clone();
            vectors.retain(|name, _| {
                points.iter().any(|(other, it)| other == id && it.vectors.contains_key(name))
            });
            vectors.extend(point.vectors.clone());
            self.model.write_vectors(id, &vectors);
        }
        if is_whole {
            Write::Upsert(builder.finish(), WriteMode::Upsert)
        } else {
            Write::UpdateVectors(builder.finish(), None)
        }
    }

    async fn step(&mut self) {
        let (ids, node) = (self.some_ids(40), self.rng.random_range(0..NODES));
        let writes = match self.rng.random_range(0..16) {
            0..5 => vec![self.write(ids, true)],
            5..7 => vec![self.write(ids, false)],
            // One commit gives a point two multivectors, one straight after the other.
            7 => vec![self.write(ids[..1].to_vec(), true), self.write(ids[..1].to_vec(), false)],
            8 => {
                let before = self.model.points.len();
                self.model.points.retain(|id, _| !ids.contains(id));
                self.model.sequence += u64::from(self.model.points.len() < before);
                vec![Write::Delete(Selector::Ids(ids.into()))]
            }
            9..12 => return self.change_field().await,
            kind => return self.disturb(kind, node).await,
        };
        let written = self.docs(0).write_all(writes, None).await.unwrap();
        assert_eq!(written.last().unwrap().sequence, self.model.sequence);
    }

    async fn disturb(&mut self, kind: u32, node: usize) {
        let docs = self.docs(node);
        match (&mut self.servers, kind) {
            (Servers::Lone(rig), 12) => rig.restart(),
            (Servers::Lone(rig), 13) => {
                let mut file = Vec::new();
                docs.snapshot().unwrap().write_to(&mut file).unwrap();
                rig.engine.drop_collection("docs").await.unwrap();
                rig.engine.restore("docs", &file[..]).unwrap();
            }
            (Servers::Lone(rig), _) => rig.engine.maintain().unwrap(),
            (Servers::Sharded(cluster), 12) => cluster.restart(node),
            (Servers::Sharded(cluster), 13) => {
                let sharding = Sharding { shards: Some(self.rng.random_range(2..6)), replicas: None };
                cluster.docs(0).change_sharding(sharding).await.unwrap();
                cluster.settle().await;
            }
            (Servers::Sharded(cluster), _) => cluster.engine(node).maintain().unwrap(),
        }
    }

    async fn check(&mut self) {
        let node = self.rng.random_range(0..NODES);
        let docs = self.docs(node);
        assert_eq!(docs.schema().dense, self.fields);
        let found = docs.get(ids(0..IDS), Detail::FULL, None).await.unwrap();
        let found = (0..found.len()).map(|at| (found.ids.at(at), point_at(&found, at)));
        assert_eq!(found.collect::<BTreeMap<_, _>>(), self.model.points);
        for (name, field) in self.fields.clone() {
            self.check_search(&docs, name, field).await;
        }
    }

    /// By given vectors or by a point's own, among all points or among those of a filter or a prefetch.
    async fn check_search(&mut self, docs: &Collection, name: String, field: DenseField) {
        let (mut values, mut left_out) = (self.vectors(field), self.some_ids(9));
        let mut query = Query {
            field: name.clone(),
            exclude: left_out.clone().into(),
            ..top(self.rng.random_range(1..30))
        };
        query.rank = given(field, &values).into();
        let example = PointId::Int(self.rng.random_range(0..2 * IDS));
        if let Some(stored) = self.model.points.get(&example).and_then(|point| point.vectors.get(&name)) {
            (values, query.rank) = (stored.clone(), Rank::Nearest(Example::Id(example.clone())));
            left_out.push(example);
        }
        let test = self.rng.random_bool(0.6).then(|| Test::NotColour(self.rng.random_range(0..3)));
        query.filter = test.as_ref().map(|test| filter(test.json()));
        if self.rng.random() {
            query.prefetch = vec![Query { filter: query.filter.take(), ..top(IDS) }];
        }
        let mut expected =
            self.model.rank_by(&name, field.metric, test.as_ref(), |point| max_sim(field, &values, point));
        expected.retain(|(id, _)| !left_out.contains(id));
        expected.truncate(query.k as usize);
        let hits = docs.query(query, None).await.unwrap();
        assert!(
            hits.points.ids.iter().eq(expected.iter().map(|(id, _)| id.clone())),
            "{hits:?} {expected:?}"
        );
        for (&score, (_, expected)) in hits.scores.iter().zip(expected) {
            assert!((f64::from(score) - expected).abs() <= 2e-6 * expected.abs(), "{score} {expected}");
        }
    }
}

async fn run(servers: Servers, seed: u64) {
    let (fields, model) = Default::default();
    let mut history = History { servers, fields, model, rng: StdRng::seed_from_u64(seed) };
    history.change_field().await;
    for step in 0..60 {
        println!("seed {seed}, step {step}");
        history.step().await;
        history.check().await;
    }
}

#[tokio::test]
async fn multivectors_and_changing_fields_agree_with_a_plain_model() {
    for seed in 0..4 {
        let rig = Rig::with(|config| {
            config.store.chunk_bytes = 16 << 10;
            config.background_maintenance = seed == 2;
            if seed == 3 {
                config.devices = devices("cpu,cpu", 1 << 29);
            }
        });
        rig.create("docs", Schema::default()).await;
        run(Servers::Lone(Box::new(rig)), seed).await;
    }
}

#[tokio::test]
async fn multivectors_and_changing_fields_agree_with_it_in_shards() {
    for seed in 10..13 {
        let cluster = Cluster::new(NODES, 1 << 30);
        let sharding = Sharding { shards: Some(3), replicas: Some(1 + seed as u32 % 2) };
        cluster.engine(0).create_sharded_collection("docs", Schema::default(), sharding).await.unwrap();
        run(Servers::Sharded(cluster), seed).await;
    }
}
