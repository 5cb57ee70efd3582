//! A client that writes to ids of its own, one request at a time, and knows what they must hold.

use std::io;
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Http, Reply};

const DIMENSION: u32 = 64;
const IDS: u64 = 300;

/// A point, as the stamps of the writes that made it.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Point {
    id: u64,
    vector: u32,
    payload: u32,
    note: Option<u32>,
}

impl Point {
    /// Each starts with 1, so that all tie under a query of the first axis.
    fn vector(&self) -> Vec<f32> {
        let component = |at: u32| ((self.vector * 31 + self.id as u32 * 7 + at * at) % 997) as f32;
        [1.0, self.vector as f32].into_iter().chain((2..DIMENSION).map(component)).collect()
    }

    fn payload(&self) -> Value {
        let mut payload =
            json!({"id": self.id, "stamp": self.payload, "pad": "x".repeat(self.payload as usize % 200)});
        if let Some(note) = self.note {
            payload["note"] = note.into();
        }
        payload
    }
}

/// The client's points in the order in which their vectors were written, if its collection exists.
type Contents = Option<Vec<Point>>;

/// A method, a route under the collection, and a body.
type Request = (&'static str, &'static str, Value);

pub struct Client {
    collection: &'static str,
    ids: Range<u64>,
    /// Whether the collection is its own, to drop now and then.
    drops: bool,
    rng: StdRng,
    stamp: u32,
    acknowledged: Contents,
    sequence: u64,
    /// What the request that got no answer would have led to.
    unanswered: Option<Contents>,
    pub acknowledgements: u64,
}

pub fn definition() -> Value {
    json!({"dimension": DIMENSION, "metric": "dot"})
}

impl Client {
    pub fn new(number: u64, collection: &'static str, drops: bool) -> Self {
        Self {
            collection,
            ids: number * IDS..(number + 1) * IDS,
            drops,
            rng: StdRng::seed_from_u64(number),
            stamp: 0,
            acknowledged: (!drops).then(Vec::new),
            sequence: 0,
            unanswered: None,
            acknowledgements: 0,
        }
    }

    fn send(&self, http: Http, (method, route, body): Request) -> io::Result<Reply> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        http.request(method, &format!("/v1/collections/{}{route}", self.collection), body.as_bytes())
    }

    /// Makes one write, and says whether the server answered.
    pub fn write(&mut self, http: Http) -> bool {
        let (request, next) = self.next_write();
        let Ok(reply) = self.send(http, request) else {
            self.unanswered = Some(next);
            return false;
        };
        // Compaction may lag behind the small disk budget, and a refused write must be absent.
        if reply.status != 507 {
            assert_eq!(reply.status, 200, "{}", reply.text());
            let sequence = reply.json()["sequence"].as_u64().unwrap_or(0);
            assert!(sequence >= self.sequence || next.is_none(), "a sequence was given out again");
            (self.acknowledged, self.sequence) = (next, sequence);
            self.acknowledgements += 1;
        }
        true
    }

    fn next_write(&mut self) -> (Request, Contents) {
        let Some(mut points) = self.acknowledged.clone() else {
            self.sequence = 0;
            return (("PUT", "", definition()), Some(Vec::new()));
        };
        self.stamp += 1;
        let (stamp, share) = (self.stamp, if self.rng.random() { 0.01 } else { 0.2 });
        let mut ids: Vec<u64> = self.ids.clone().filter(|_| self.rng.random_bool(share)).collect();
        ids.extend(ids.is_empty().then_some(self.ids.start));
        let (mut chosen, others): (Vec<Point>, Vec<Point>) =
            points.iter().partition(|point| ids.contains(&point.id));
        let request = match self.rng.random_range(0..20) {
            0 if self.drops => return (("DELETE", "", Value::Null), None),
            1..=3 => {
                points = others;
                ("POST", "/points/delete", json!({"ids": ids}))
            }
            4..=6 => {
                points
                    .iter_mut()
                    .filter(|point| ids.contains(&point.id))
                    .for_each(|point| point.note = Some(stamp));
                ("POST", "/points/payload", json!({"ids": ids, "set": {"note": stamp}}))
            }
            7..=9 if !chosen.is_empty() => {
                chosen.iter_mut().for_each(|point| point.vector = stamp);
                points = [others, chosen.clone()].concat();
                let body = chosen.iter().map(|point| json!({"id": point.id, "vector": point.vector()}));
                ("PUT", "/points/vectors", json!({"points": body.collect::<Value>()}))
            }
            _ => {
                let new = ids.iter().map(|&id| Point { id, vector: stamp, payload: stamp, note: None });
                points = others.into_iter().chain(new.clone()).collect();
                let body = new.map(
                    |point| json!({"id": point.id, "vector": point.vector(), "payload": point.payload()}),
                );
                ("PUT", "/points", json!({"points": body.collect::<Value>()}))
            }
        };
        (request, Some(points))
    }

    /// Checks every value and the order of ties. Says whether the unanswered write had been stored.
    pub fn check(&mut self, http: Http) -> bool {
        let found = self.read(http);
        let unanswered = self.unanswered.take().filter(|_| found != self.acknowledged);
        assert_eq!(found, *unanswered.as_ref().unwrap_or(&self.acknowledged), "ids {:?}", self.ids);
        self.acknowledged = found;
        unanswered.is_some()
    }

    fn read(&self, http: Http) -> Contents {
        let first_axis: Vec<f32> = (0..DIMENSION).map(|at| f32::from(at == 0)).collect();
        let filter = json!({"must": [{"has_id": self.ids.clone().collect::<Vec<_>>()}]});
        let search = json!({"vector": first_axis, "k": IDS, "filter": filter, "with_vector": true});
        let reply = self.send(http, ("POST", "/search", search)).unwrap();
        if reply.status == 404 {
            return None;
        }
        assert_eq!(reply.status, 200, "{}", reply.text());
        Some(reply.json()["hits"].as_array().unwrap().iter().map(point_of).collect())
    }
}

/// Reads a hit's stamps, and checks that all the rest of it follows from them.
fn point_of(hit: &Value) -> Point {
    let vector: Vec<f32> = serde_json::from_value(hit["vector"].clone()).unwrap();
    let stamp = |key: &str| hit["payload"][key].as_u64().map(|stamp| stamp as u32);
    let id = hit["id"].as_u64().unwrap();
    let point = Point { id, vector: vector[1] as u32, payload: stamp("stamp").unwrap(), note: stamp("note") };
    assert_eq!((vector, &hit["payload"]), (point.vector(), &point.payload()));
    point
}
