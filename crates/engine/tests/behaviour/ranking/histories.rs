//! Random writes, restarts and query trees, against the model.
//!
//! Components are small integers, so that scores tie often and exactly, except under cosine and IDF.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use truenear_core::filter::Number;
use truenear_core::{Detail, Dialect, Facet, Grouping, OrderBy, Selector, Strategy, WriteCondition};
use truenear_engine::Write;

use super::model::{Model, Point, terms};
use super::*;
use crate::support::*;

pub const IDS: u64 = 400;

pub struct History {
    pub rng: StdRng,
    model: Model,
    written: u64,
}

impl History {
    pub fn new(seed: u64) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), model: Model::default(), written: 0 }
    }

    pub fn vector(&mut self, using: &str) -> Example {
        let rng = &mut self.rng;
        let mut indices = vec![0, 1, 2, 3, 4, 5, 6, 1 << 20, u32::MAX];
        indices.shuffle(rng);
        let is_sparse = ["idf", "plain"].contains(&using);
        indices.truncate(if is_sparse { rng.random_range(0..4) } else { 3 });
        let value = |_| match using {
            "cosine" | "idf" => rng.random_range(-3.0..3.0),
            _ => rng.random_range(-4..5) as f32,
        };
        let values: Vec<f32> = indices.iter().map(value).collect();
        if is_sparse { sparse(&indices, &values) } else { dense(&values) }
    }

    fn payload(&mut self) -> Value {
        let rng = &mut self.rng;
        let group = |rng: &mut StdRng| match rng.random_range(0..40) {
            0 => [json!(1.5), json!(true), json!(null)].choose(rng).unwrap().clone(),
            1..=3 => json!(rng.random_range(-3..9)),
            4..=6 => json!(format!("rare {}", rng.random_range(0..9))),
            _ => json!("common"),
        };
        let g = if rng.random_bool(0.1) { json!([group(rng), group(rng)]) } else { group(rng) };
        let n = rng.random_range(0..60);
        let n = [json!(n), json!(n), json!(f64::from(n) / 4.0), json!([n, 30, n]), json!("none")]
            .choose(rng)
            .unwrap()
            .clone();
        json!({"g": g, "n": n, "even": rng.random_bool(0.5)})
    }

    pub async fn write(&mut self, docs: &Collection, count: usize) {
        let mut chosen: Vec<u64> = (0..IDS).collect();
        chosen.shuffle(&mut self.rng);
        chosen.truncate(count);
        let fields: Vec<_> = FIELDS.into_iter().filter(|_| self.rng.random_bool(0.4)).collect();
        match self.rng.random_range(0..8) {
            _ if fields.is_empty() => {}
            0 => {
                docs.delete(by_ids(chosen.clone()), None).await.unwrap();
                self.model.points.retain(|id, _| !chosen.contains(id));
            }
            1 => {
                let names = fields.iter().map(|&name| name.to_owned()).collect();
                let sequence = docs
                    .write(Write::DeleteVectors(by_ids(chosen.clone()), names), None)
                    .await
                    .unwrap()
                    .sequence;
                for (_, point) in self.model.points.iter_mut().filter(|(id, _)| chosen.contains(id)) {
                    point.vectors.retain(|name, _| !fields.contains(name));
                    point.version = sequence;
                }
            }
            2 | 3 => self.update_vectors(docs, chosen, &fields).await,
            _ => self.upsert(docs, chosen).await,
        }
    }

    fn is_even(&self, id: u64) -> bool {
        self.model.points[&id].payload["even"] == true
    }

    fn note(&mut self, (id, _, vectors): &Given<'static>, sequence: u64) {
        let point = self.model.points.get_mut(id).unwrap();
        self.written += 1;
        point.vectors.extend(vectors.iter().map(|(name, vector)| (*name, (self.written, terms(vector)))));
        point.version = sequence;
    }

    async fn update_vectors(&mut self, docs: &Collection, mut chosen: Vec<u64>, fields: &[&'static str]) {
        chosen.retain(|id| self.model.points.contains_key(id));
        let point = |id| (id, String::new(), fields.iter().map(|&name| (name, self.vector(name))).collect());
        let mut given: Vec<Given> = chosen.into_iter().map(point).collect();
        let points = batch(docs, given.clone());
        let written = if self.rng.random() {
            docs.update_vectors(points, None).await.unwrap()
        } else {
            given.retain(|point| self.is_even(point.0));
            docs.write(Write::UpdateVectors(points, Some(matching("even", true))), None).await.unwrap()
        };
        assert_eq!(written.count, given.len() as u64);
        given.iter().for_each(|point| self.note(point, written.sequence));
    }

    pub async fn upsert(&mut self, docs: &Collection, chosen: Vec<u64>) {
        let point = |id| {
            let fields: Vec<_> = FIELDS.into_iter().filter(|_| self.rng.random_bool(0.9)).collect();
            (
                id,
                self.payload().to_string(),
                fields.into_iter().map(|name| (name, self.vector(name))).collect(),
            )
        };
        let mut given: Vec<Given> = chosen.into_iter().map(point).collect();
        let points = batch(docs, given.clone());
        let written = if self.model.points.is_empty() || self.rng.random() {
            upsert(docs, points).await
        } else {
            let [filtered, inserts, updates] = self.rng.random::<[bool; 3]>();
            given.retain(|&(id, ..)| match self.model.points.contains_key(&id) {
                true => updates && (!filtered || self.is_even(id)),
                false => inserts,
            });
            let condition =
                WriteCondition { filter: filtered.then(|| matching("even", true)), inserts, updates };
            docs.write(Write::UpsertIf(points, condition), None).await.unwrap()
        };
        assert_eq!(written.count, given.len() as u64);
        for point in &given {
            let payload = serde_json::from_str(&point.1).unwrap();
            self.model.points.insert(point.0, Point { payload, vectors: Default::default(), version: 0 });
            self.note(point, written.sequence);
        }
    }

    pub fn example(&mut self, using: &str) -> Example {
        let id = self.rng.random_range(0..3 * IDS);
        match self.model.points.get(&id) {
            Some(point) if point.vectors.contains_key(using) => Example::Id(id.into()),
            _ => self.vector(using),
        }
    }

    fn examples(&mut self, using: &str, counts: &[usize]) -> Vec<Example> {
        (0..*counts.choose(&mut self.rng).unwrap()).map(|_| self.example(using)).collect()
    }

    pub fn stage(&mut self, depth: u32) -> Query {
        let count = if depth > 0 && self.rng.random_bool(0.4) { self.rng.random_range(1..4) } else { 0 };
        let prefetch: Vec<_> = (0..count).map(|_| self.stage(depth - 1)).collect();
        let using = *FIELDS.choose(&mut self.rng).unwrap();
        let rank = match self.rng.random_range(0..17) {
            0 if count == 0 => Rank::ById,
            1 => {
                let start_from = self.rng.random_bool(0.5).then_some(Number::Int(12));
                Rank::OrderBy(OrderBy {
                    key: key("n"),
                    descending: self.rng.random(),
                    start_from,
                    after: None,
                })
            }
            2 => Rank::Mmr { target: self.example(using), diversity: 0.75, candidates: Some(25) },
            3..=6 => {
                let strategies =
                    [Strategy::AverageVector, Strategy::BestScore, Strategy::BestScore, Strategy::SumScores];
                let strategy = *strategies.choose(&mut self.rng).unwrap();
                let positive =
                    self.examples(using, &[0, 1, 2, 4][usize::from(strategy == Strategy::AverageVector)..]);
                let negative = self.examples(using, &[0, 1, 2][usize::from(positive.is_empty())..]);
                Rank::Recommend { positive, negative, strategy }
            }
            7 | 8 if count > 0 => {
                let weights = self.rng.random_bool(0.5).then(|| [2.0, 0.5, 0.0][..count].to_vec());
                Rank::Rrf { k: *[1, 2, 60].choose(&mut self.rng).unwrap(), weights }
            }
            9 | 10 if count > 0 => {
                Rank::Dbsf { weights: self.rng.random_bool(0.5).then(|| [2.0, 0.5, 0.0][..count].to_vec()) }
            }
            11..=13 => explore::rank(self, using),
            14 | 15 if count > 0 => explore::boost(),
            _ => Rank::Nearest(self.example(using)),
        };
        Query {
            prefetch,
            filter: self.rng.random_bool(0.25).then(|| matching("even", true)),
            threshold: self.rng.random_bool(0.2).then(|| *[0.0, 0.5, 3.0].choose(&mut self.rng).unwrap()),
            ..stage(using, rank, *[0, 1, 3, 3, 10, 10, 40].choose(&mut self.rng).unwrap())
        }
    }

    pub async fn check_queries(&mut self, docs: &Collection, case: &str) {
        let random = |_| {
            let stage = self.stage(2);
            Query { offset: self.rng.random_range(0..3), ..stage }
        };
        let queries: Vec<_> = (0..12).map(random).collect();
        let hits = docs.query(QueryRequest::qdrant(queries.clone()), None).await.unwrap();
        assert_eq!(hits.queries.len(), queries.len());
        for (found, stage) in hits.queries.iter().zip(queries) {
            let offset = stage.offset;
            let all = self.model.rank(&Query { k: stage.k + offset, ..stage.clone() });
            let expected = all.get(offset as usize..).unwrap_or_default();
            assert_ranks(
                &scored(&hits)[found.hits.clone()],
                expected,
                &format!("{case}, {} {:?}", stage.field, stage.rank),
            );
            assert!(
                expected
                    .iter()
                    .map(|hit| &self.model.points[&hit.0].version)
                    .eq(&hits.points.versions[found.hits.clone()]),
                "{case}"
            );
            let is_ordered = matches!(stage.rank, Rank::OrderBy(_));
            assert_eq!(found.order_values.len(), if is_ordered { expected.len() } else { 0 }, "{case}");
        }
    }

    pub async fn check_groups(&mut self, docs: &Collection, case: &str) {
        let stage = std::iter::repeat_with(|| self.stage(0))
            .find(|one| !matches!(one.rank, Rank::Mmr { .. }))
            .unwrap();
        let (groups, size) = (*[1, 3, 8, 999].choose(&mut self.rng).unwrap(), self.rng.random_range(1..4));
        let found = docs
            .query_groups(stage.clone(), Dialect::Qdrant, Grouping { key: key("g"), groups, size }, None)
            .await
            .unwrap();
        let (expected, hits) =
            (self.model.groups(&stage, groups as usize, size as usize), scored(&found.hits));
        assert_eq!(found.groups.len(), expected.len(), "{case}");
        for ((key, range), (expected_key, expected)) in found.groups.into_iter().zip(expected) {
            assert_eq!(key, expected_key, "{case}");
            assert_ranks(&hits[range], &expected, &format!("{case}, group {key:?} of {:?}", stage.rank));
        }
    }

    async fn check_contents(&mut self, docs: &Collection, case: &str) {
        let filter = self.rng.random_bool(0.5).then(|| matching("even", true));
        let expected = self.model.facet(filter.is_some());
        let found = docs.facet(Facet { key: key("g"), filter, limit: 12 }, None).await.unwrap();
        assert_eq!(found, expected[..expected.len().min(12)], "{case}");

        let points = docs.get(ids(0..IDS), Detail::FULL, None).await.unwrap();
        for (at, point) in self.model.points.values().enumerate() {
            let found =
                points.sparse_of(at).map(|(name, vector)| (name, terms(&Example::Sparse(vector.clone()))));
            let expected = ["idf", "plain"]
                .into_iter()
                .filter_map(|name| Some((name, point.vectors.get(name)?.1.clone())));
            assert!(found.eq(expected), "{case}");
        }
        let having = self.model.points.values().filter(|point| point.vectors.contains_key("plain")).count();
        let has_vector = crate::support::filter(json!({"must": [{"has_vector": "plain"}]}));
        assert_eq!(docs.count(Some(has_vector), None).await.unwrap(), having as u64, "{case}");
    }
}

#[tokio::test]
async fn every_query_matches_the_model_through_writes_compaction_snapshots_and_restarts() {
    let seeds = std::env::var("TRUENEAR_RANKING_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut rig = Rig::with(|config| config.store.chunk_bytes = 16 << 10);
        let mut docs = rig.create("docs", every_field(3)).await;
        let mut history = History::new(seed);
        history.upsert(&docs, (0..300).collect()).await;
        for step in 0..24 {
            for count in [1, 5, 120] {
                history.write(&docs, count).await;
            }
            match step % 8 {
                3 => rig.engine.maintain().unwrap(),
                5 => {
                    let mut file = Vec::new();
                    docs.snapshot().unwrap().write_to(&mut file).unwrap();
                    rig.engine.drop_collection("docs").await.unwrap();
                    rig.engine.restore("docs", &file[..]).unwrap();
                }
                7 => rig.restart(),
                _ => {}
            }
            docs = rig.engine.collection("docs").unwrap();
            let case = format!("seed {seed}, step {step}");
            history.check_queries(&docs, &case).await;
            history.check_groups(&docs, &case).await;
            history.check_contents(&docs, &case).await;
        }
        docs.delete(Selector::All, None).await.unwrap();
        assert_eq!(rig.engine.stats().unwrap().sparse_bytes, 0);
    }
}
