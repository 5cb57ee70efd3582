//! Random requests, a plain model of what they do, and the same model as an engine's answers give it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pollster::block_on;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};
use truenear_core::{
    BatchBuilder, DenseField, Detail, Filter, Metric, PayloadEdit, PointBatch, PointId, Query, Rank, Schema,
    Scroll, Selector, Storage, WriteMode,
};
use truenear_engine::jobs::JobState;
use truenear_engine::{Collection, Engine, EngineError};

const FIELDS: [(&str, Storage); 2] = [("", Storage::F32), ("half", Storage::F16)];
const DIMENSION: usize = 16;

pub type World = BTreeMap<String, Model>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model {
    sequence: u64,
    /// Each point's payload and version.
    points: BTreeMap<PointId, (Value, u64)>,
    /// By field, in the order in which they were last written.
    rows: [Vec<(PointId, Vec<f32>)>; 2],
}

#[derive(Debug, Clone)]
pub struct Point {
    id: PointId,
    payload: Value,
    vectors: Vec<(usize, Vec<f32>)>,
}

#[derive(Debug, Clone)]
pub enum Op {
    Create,
    Drop,
    /// Restores a snapshot of another collection.
    Copy(&'static str),
    Maintain,
    Compact,
    Upsert(Vec<Point>),
    UpdateVectors(Vec<Point>),
    Delete(Vec<PointId>),
    DeleteGroup(u32),
    SetNote(Vec<PointId>, u32),
}

/// An operation, and the collection that it is for.
pub type Request = (&'static str, Op);

pub fn random_request(rng: &mut StdRng, world: &World) -> Request {
    let (name, other) = *[("a", "b"), ("a", "b"), ("b", "a")].choose(rng).unwrap();
    let Some(model) = world.get(name) else {
        return (name, if world.contains_key(other) { Op::Copy(other) } else { Op::Create });
    };
    let mut ids: Vec<PointId> = (0..12).map(PointId::Int).chain(["1".into(), "é".into()]).collect();
    ids.shuffle(rng);
    ids.truncate(rng.random_range(2..12));
    let mut points: Vec<Point> = ids.iter().map(|id| random_point(rng, id)).collect();
    let op = match rng.random_range(0..16) {
        0 => Op::Drop,
        1 | 2 => Op::Maintain,
        3 => Op::Compact,
        4 => Op::Delete(ids),
        5 => Op::DeleteGroup(rng.random_range(0..3)),
        6 | 7 => Op::SetNote(ids, rng.random()),
        8 | 9 => {
            points.retain(|point| model.points.contains_key(&point.id) && !point.vectors.is_empty());
            if points.is_empty() { Op::Maintain } else { Op::UpdateVectors(points) }
        }
        _ => Op::Upsert(points),
    };
    (name, op)
}

/// Every vector starts with 1, so that all tie under a query of the first axis.
fn random_point(rng: &mut StdRng, id: &PointId) -> Point {
    let fields: Vec<usize> = (0..FIELDS.len()).filter(|_| rng.random_bool(0.8)).collect();
    let mut vector =
        || (0..DIMENSION).map(|at| if at == 0 { 1.0 } else { rng.random::<i8>().into() }).collect();
    let vectors = fields.into_iter().map(|field| (field, vector())).collect();
    Point {
        id: id.clone(),
        payload: json!({"group": rng.random_range(0..3), "n": rng.random::<u64>()}),
        vectors,
    }
}

/// The number in each live payload, which no other payload has unless it is a copy.
pub fn marks(world: &World) -> BTreeSet<String> {
    world.values().flat_map(|model| model.points.values()).map(|point| point.0["n"].to_string()).collect()
}

pub fn apply((name, op): &Request, world: &mut World) {
    match op {
        Op::Create => drop(world.insert(name.to_string(), Model::default())),
        Op::Copy(other) => drop(world.insert(name.to_string(), world[*other].clone())),
        Op::Drop => drop(world.remove(*name)),
        _ => world.get_mut(*name).unwrap().write(op),
    }
}

impl Model {
    fn write(&mut self, op: &Op) {
        let (version, before) = (self.sequence + 1, self.points.clone());
        match op {
            Op::Upsert(points) => {
                self.remove(|id, _| points.iter().any(|point| point.id == *id));
                self.points.extend(points.iter().map(|point| (point.id.clone(), (point.payload.clone(), 0))));
                self.set_vectors(points, version);
            }
            Op::UpdateVectors(points) => self.set_vectors(points, version),
            Op::Delete(ids) => self.remove(|id, _| ids.contains(id)),
            Op::DeleteGroup(group) => self.remove(|_, payload| payload["group"] == *group),
            Op::SetNote(ids, note) => {
                for (_, point) in self.points.iter_mut().filter(|(id, _)| ids.contains(id)) {
                    (point.0["note"], point.1) = (json!(note), version);
                }
            }
            Op::Create | Op::Drop | Op::Copy(_) | Op::Maintain | Op::Compact => {}
        }
        self.sequence += u64::from(self.points != before);
    }

    fn remove(&mut self, chosen: impl Fn(&PointId, &Value) -> bool) {
        self.points.retain(|id, (payload, _)| !chosen(id, payload));
        self.rows.iter_mut().for_each(|rows| rows.retain(|(id, _)| self.points.contains_key(id)));
    }

    fn set_vectors(&mut self, points: &[Point], version: u64) {
        for Point { id, vectors, .. } in points {
            self.points.get_mut(id).unwrap().1 = version;
            for (field, vector) in vectors {
                self.rows[*field].retain(|(other, _)| other != id);
                self.rows[*field].push((id.clone(), vector.clone()));
            }
        }
    }
}

pub fn send((name, op): &Request, engine: &Engine) -> Result<(), EngineError> {
    let field = |(name, storage): (&str, _)| {
        (name.to_owned(), DenseField::new(DIMENSION as u32, Metric::Dot, storage))
    };
    match op {
        Op::Create => {
            let ids = [(String::new(), 2), ("half".into(), 0)].into();
            let schema = Schema { dense: FIELDS.map(field).into(), ids, ..Schema::default() };
            block_on(engine.create_collection(name, schema)).map(drop)
        }
        Op::Drop => block_on(engine.drop_collection(name)).map(drop),
        Op::Maintain => engine.maintain(),
        Op::Compact => {
            let id = engine.collection(name)?.compact()?.id;
            loop {
                match engine.job(&id)?.state {
                    JobState::Running => std::thread::yield_now(),
                    ended => return ended.error().cloned().map_or(Ok(()), Err),
                }
            }
        }
        Op::Copy(other) => {
            let mut bytes = Vec::new();
            engine.collection(other)?.snapshot()?.write_to(&mut bytes)?;
            engine.restore(name, &bytes[..]).map(drop)
        }
        _ => block_on(write(op, &engine.collection(name)?)),
    }
}

async fn write(op: &Op, collection: &Collection) -> Result<(), EngineError> {
    let by_ids = |ids: &[PointId]| Selector::Ids(ids.iter().cloned().collect());
    let written = match op {
        Op::Upsert(points) => {
            collection.upsert(batch(collection, points, true), WriteMode::Upsert, None).await
        }
        Op::UpdateVectors(points) => collection.update_vectors(batch(collection, points, false), None).await,
        Op::Delete(ids) => collection.delete(by_ids(ids), None).await,
        Op::DeleteGroup(group) => {
            let filter =
                Filter::parse(json!({"must": [{"key": "group", "match": {"value": group}}]}).to_string());
            collection.delete(Selector::Filter(Arc::new(filter.unwrap())), None).await
        }
        Op::SetNote(ids, note) => {
            let edit = PayloadEdit::new(Some(json!({"note": note}).to_string().as_bytes()), None).unwrap();
            collection.edit_payloads(by_ids(ids), edit, None).await
        }
        Op::Create | Op::Drop | Op::Copy(_) | Op::Maintain | Op::Compact => unreachable!("not a write"),
    };
    written.map(drop)
}

fn batch(collection: &Collection, points: &[Point], with_payloads: bool) -> PointBatch {
    let mut builder = BatchBuilder::new(collection.name(), collection.schema());
    for Point { id, payload, vectors } in points {
        let payload = if with_payloads { payload.to_string() } else { String::new() };
        let vectors = vectors.iter().map(|(field, vector)| (FIELDS[*field].0, &vector[..]));
        builder.push(id.clone(), payload.as_bytes(), vectors).unwrap();
    }
    builder.finish()
}

pub fn observe(engine: &Engine) -> Result<World, EngineError> {
    let read = |name: String| Ok((name.clone(), block_on(observe_one(&engine.collection(&name)?))?));
    engine.collections()?.into_iter().map(|info| read(info.name)).collect()
}

async fn observe_one(collection: &Collection) -> Result<Model, EngineError> {
    let all = collection.scroll(Scroll { detail: Detail::FULL, ..Scroll::default() }, None).await?.points;
    let payloads = all.payloads.iter().map(|payload| serde_json::from_slice(payload.json()).unwrap());
    let points = all.ids.iter().zip(payloads.zip(all.versions.iter().copied())).collect();
    let mut model = Model { sequence: collection.info().sequence, points, rows: Default::default() };
    for (rows, (field, _)) in model.rows.iter_mut().zip(FIELDS) {
        let first_axis = (0..DIMENSION).map(|at| f32::from(at == 0)).collect::<Vec<_>>();
        let options = Query { k: 100, field: field.into(), with_vector: true, ..Default::default() };
        let tied = collection.query(Query { rank: Rank::from(first_axis), ..options }, None).await?.points;
        let vector = |hit| tied.vectors_of(hit).find(|(name, _)| *name == field).unwrap().1.to_f32();
        rows.extend((0..tied.len()).map(|hit| (tied.ids.at(hit), vector(hit))));
    }
    Ok(model)
}
