//! An engine and a plain model of it, given the same writes and asked the same questions.

use std::collections::BTreeMap;
use std::sync::Arc;

use pollster::block_on;
use serde_json::Value;
use tempfile::TempDir;
use truenear_core::{
    BatchBuilder, DenseField, Filter, Hits, Metric, PayloadEdit, PointId, Query, QueryRequest, Rank, Schema,
    Scroll, Selector, Storage, WriteMode,
};
use truenear_engine::table::{Device, DeviceConfig, Devices};
use truenear_engine::{Collection, Engine, EngineConfig};

use crate::reference::{self, Facts};

pub const DIMENSION: u32 = 6;

pub struct NewPoint {
    pub id: Value,
    pub payload: Value,
    pub vector: Option<Vec<f32>>,
}

struct Point {
    payload: Value,
    facts: Facts,
    vector: Option<Vec<f32>>,
    /// Breaks ties.
    written: usize,
}

pub struct Search {
    pub vector: Vec<f32>,
    pub filter: Value,
    pub offset: usize,
    pub k: usize,
}

pub struct World {
    pub engine: Engine,
    pub collection: Collection,
    filter_bytes_max: usize,
    points: BTreeMap<PointId, Point>,
    written: usize,
    dir: TempDir,
}

pub fn parsed(filter: &Value) -> Arc<Filter> {
    Arc::new(Filter::parse(filter.to_string()).unwrap_or_else(|error| panic!("{error}: {filter}")))
}

fn open(dir: &TempDir, filter_bytes_max: usize) -> Engine {
    let choice = std::env::var("TRUENEAR_TEST_DEVICE").unwrap_or_else(|_| "cpu".to_owned());
    let mut config = DeviceConfig { memory_bytes: Some(2 << 30), ..DeviceConfig::default() };
    // Small segments, so that several devices all get rows.
    config.tuning.segment_bytes = choice.contains(',').then_some(1);
    let open = |name: &str| Device::open(name.parse().unwrap(), &config).unwrap();
    let device = Devices::new(choice.split(',').map(open)).unwrap();
    Engine::open(EngineConfig { filter_bytes_max, ..EngineConfig::new(dir.path(), device) }).unwrap()
}

impl World {
    pub fn new(filter_bytes_max: usize) -> Self {
        let dir = TempDir::new().unwrap();
        let engine = open(&dir, filter_bytes_max);
        let field = DenseField::new(DIMENSION, Metric::Dot, Storage::F32);
        block_on(engine.create_collection("c", Schema::single(field))).unwrap();
        let collection = engine.collection("c").unwrap();
        Self { engine, collection, filter_bytes_max, points: BTreeMap::new(), written: 0, dir }
    }

    pub fn restart(&mut self) {
        self.engine.shutdown();
        self.engine = open(&self.dir, self.filter_bytes_max);
        self.collection = self.engine.collection("c").unwrap();
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    pub fn upsert(&mut self, points: impl IntoIterator<Item = NewPoint>) {
        let mut batch = BatchBuilder::new("c", self.collection.schema());
        for NewPoint { id, payload, vector } in points {
            let key: PointId = serde_json::from_value(id.clone()).unwrap();
            let vectors = vector.as_deref().map(|vector| ("", vector));
            batch.push(key.clone(), payload.to_string().as_bytes(), vectors).unwrap();
            self.written += 1;
            let facts = Facts { id, has_vector: vector.is_some() };
            self.points.insert(key, Point { payload, facts, vector, written: self.written });
        }
        block_on(self.collection.upsert(batch.finish(), WriteMode::Upsert, None)).unwrap();
    }

    pub fn delete(&mut self, filter: &Value) {
        let doomed = self.matching(filter);
        let done = block_on(self.collection.delete(Selector::Filter(parsed(filter)), None)).unwrap();
        assert_eq!(done.count, doomed.len() as u64, "delete by {filter}");
        doomed.iter().for_each(|id| drop(self.points.remove(id)));
    }

    pub fn edit(&mut self, filter: &Value, set: &Value, unset: &str) {
        let mut set = set.as_object().unwrap().clone();
        set.remove(unset);
        let edit = PayloadEdit::new(Some(&serde_json::to_vec(&set).unwrap()), Some(vec![unset.to_owned()]));
        let done =
            block_on(self.collection.edit_payloads(Selector::Filter(parsed(filter)), edit.unwrap(), None));
        let edited = self.matching(filter);
        assert_eq!(done.unwrap().count, edited.len() as u64, "edit by {filter}");
        for id in edited {
            let payload = self.points.get_mut(&id).unwrap().payload.as_object_mut().unwrap();
            payload.remove(unset);
            payload.extend(set.clone());
        }
    }

    /// The model's answer, in id order.
    pub fn matching(&self, filter: &Value) -> Vec<PointId> {
        let passing =
            self.points.iter().filter(|(_, point)| reference::passes(filter, &point.payload, &point.facts));
        passing.map(|(id, _)| id.clone()).collect()
    }

    /// The model's ranking of `ids`, in float64.
    pub fn ranked(&self, vector: &[f32], ids: &[PointId]) -> Vec<(PointId, f64)> {
        let score =
            |stored: &[f32]| stored.iter().zip(vector).map(|(&x, &q)| f64::from(x) * f64::from(q)).sum();
        let scored = |id: &PointId| Some((id.clone(), score(self.points[id].vector.as_ref()?)));
        let mut ranked: Vec<(PointId, f64)> = ids.iter().filter_map(scored).collect();
        ranked.sort_by_key(|(id, _)| self.points[id].written);
        ranked.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
        ranked
    }

    pub fn search(&self, query: &Search) -> Vec<(PointId, f64)> {
        hits_of(&block_on(self.collection.query(query.request(), None)).unwrap(), 0)
    }

    fn scroll(&self, filter: &Value, limit: u64) -> Vec<PointId> {
        let (mut ids, mut cursor) = (Vec::new(), None);
        loop {
            let request = Scroll { filter: Some(parsed(filter)), limit, cursor, ..Scroll::default() };
            let page = block_on(self.collection.scroll(request, None)).unwrap();
            ids.extend(page.points.ids.iter());
            cursor = page.cursor;
            if cursor.is_none() {
                return ids;
            }
        }
    }

    /// Asks every way there is, and returns how many points each filter passed.
    pub fn check(&self, queries: &[Search]) -> Vec<usize> {
        // Half are new to the index when the batch comes, and half when they come alone.
        let alone: Vec<_> = queries[..queries.len() / 2].iter().map(|query| self.search(query)).collect();
        let batch = QueryRequest::batch(queries.iter().map(Search::request).collect());
        let batch = block_on(self.collection.query(batch, None)).unwrap();
        let check = |(at, query): (usize, &Search)| {
            let (filter, ids) = (&query.filter, self.matching(&query.filter));
            assert_eq!(self.scroll(filter, 150), ids, "scroll by {filter}");
            let count = block_on(self.collection.count(Some(parsed(filter)), None)).unwrap();
            assert_eq!(count, ids.len() as u64, "count by {filter}");
            let best: Vec<_> =
                self.ranked(&query.vector, &ids).into_iter().skip(query.offset).take(query.k).collect();
            assert_eq!(hits_of(&batch, at), best, "batch search by {filter}");
            assert_eq!(
                alone.get(at).cloned().unwrap_or_else(|| self.search(query)),
                best,
                "search by {filter}"
            );
            ids.len()
        };
        queries.iter().enumerate().map(check).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.engine.shutdown();
    }
}

impl Search {
    fn request(&self) -> Query {
        let (k, offset, filter) = (self.k as u64, self.offset as u64, Some(parsed(&self.filter)));
        let rank = Rank::from(self.vector.clone());
        Query { rank, k, offset, filter, with_payload: false, ..Default::default() }
    }
}

fn hits_of(hits: &Hits, query: usize) -> Vec<(PointId, f64)> {
    assert_eq!(hits.queries[query].error, None);
    hits.queries[query].hits.clone().map(|at| (hits.points.ids.at(at), hits.scores[at].into())).collect()
}
