//! Writers and readers that know what each point may hold, whichever requests got no answer.
//!
//! A batch of points is written, edited and deleted, each at most once and only after the step before was
//! acknowledged. So a late request cannot undo a later one, and a batch's stage only rises.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::DOCS;
use crate::nodes::code;
use crate::support::Http;

const BATCH_POINTS: usize = 3;
const PAUSE: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Absent,
    Written,
    Edited,
    Deleted,
}

#[derive(Debug, Clone, Copy)]
struct Batch {
    /// A write's answer or a read has shown this stage.
    shown: Stage,
    /// No request that may have been stored goes past this one.
    attempted: Stage,
}

#[derive(Default)]
pub struct Workload {
    pub addresses: RwLock<Vec<Http>>,
    pub is_over: AtomicBool,
    pub acknowledged: AtomicU64,
    pub unanswered: AtomicU64,
    pub reads: AtomicU64,
    batches: Mutex<Vec<Batch>>,
}

fn ids(batch: usize) -> Vec<usize> {
    (batch * BATCH_POINTS..(batch + 1) * BATCH_POINTS).collect()
}

fn points_at(batch: usize, stage: Stage) -> Vec<Value> {
    let point = |id: usize| {
        let vector = [id as f32, (id * 7 % 31) as f32];
        json!({"id": id, "vector": vector, "payload": {"batch": batch, "edited": stage == Stage::Edited}})
    };
    if matches!(stage, Stage::Written | Stage::Edited) {
        ids(batch).into_iter().map(point).collect()
    } else {
        Vec::new()
    }
}

impl Workload {
    fn any_node(&self, rng: &mut StdRng) -> Http {
        let addresses = self.addresses.read().unwrap();
        addresses[rng.random_range(..addresses.len())]
    }

    /// Gives the new batch's number if its write was acknowledged.
    pub fn write_new(&self, http: Http) -> Option<usize> {
        let batch = {
            let mut batches = self.batches.lock().unwrap();
            batches.push(Batch { shown: Stage::Absent, attempted: Stage::Absent });
            batches.len() - 1
        };
        self.advance(http, batch, Stage::Written).then_some(batch)
    }

    fn advance(&self, http: Http, batch: usize, stage: Stage) -> bool {
        let (method, route, body) = match stage {
            Stage::Written => ("PUT", "points", json!({"points": points_at(batch, stage)})),
            Stage::Edited => ("POST", "points/payload", json!({"ids": ids(batch), "set": {"edited": true}})),
            _ => ("POST", "points/delete", json!({"ids": ids(batch)})),
        };
        let before = std::mem::replace(&mut self.batches.lock().unwrap()[batch].attempted, stage);
        let reply = http.request(method, &format!("{DOCS}/{route}"), body.to_string().as_bytes());
        let known = &mut self.batches.lock().unwrap()[batch];
        match reply {
            Ok(reply) if reply.status == 200 => {
                let answer = reply.json();
                let counts = ["written", "updated", "deleted"].map(|member| answer[member].as_u64());
                assert!(counts.contains(&Some(BATCH_POINTS as u64)), "batch {batch} at {stage:?}: {answer}");
                known.shown = known.shown.max(stage);
                self.acknowledged.fetch_add(1, Relaxed);
                return true;
            }
            Ok(reply) if code(&reply) != "outcome_unknown" => {
                assert!(reply.status == 503 && known.shown <= before, "batch {batch}: {}", reply.text());
                known.attempted = before;
            }
            _ => _ = self.unanswered.fetch_add(1, Relaxed),
        }
        false
    }

    pub fn write(&self, seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        while !self.is_over.load(Relaxed) {
            if let Some(batch) = self.write_new(self.any_node(rng)) {
                let stages = [Stage::Edited, Stage::Deleted].into_iter().take(rng.random_range(0..5));
                stages.take_while(|&stage| self.advance(self.any_node(rng), batch, stage)).count();
            }
            thread::sleep(PAUSE);
        }
    }

    /// Reads the newest batches, where a stale answer would show.
    pub fn read(&self, seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        while !self.is_over.load(Relaxed) {
            let before = self.batches.lock().unwrap().clone();
            let first = before.len().saturating_sub(12);
            let request = json!({"ids": Vec::from_iter((first..before.len()).flat_map(ids))}).to_string();
            let reply = self.any_node(rng).request("POST", &format!("{DOCS}/points/get"), request.as_bytes());
            if let Some(reply) = reply.ok().filter(|reply| reply.status != 503) {
                assert_eq!(reply.status, 200, "{}", reply.text());
                self.check(first, &before[first..], reply.json()["points"].as_array().unwrap());
                self.reads.fetch_add(1, Relaxed);
            }
            thread::sleep(PAUSE);
        }
    }

    /// Compares every value that `read` gives with what it may be.
    pub fn check_all(&self, read: impl FnOnce() -> Vec<Value>) {
        let before = self.batches.lock().unwrap().clone();
        let mut points = read();
        points.sort_by_key(|point| point["id"].as_u64());
        self.check(0, &before, &points);
    }

    /// `before` is what was known of the batches from `first` on when the read began.
    fn check(&self, first: usize, before: &[Batch], mut points: &[Value]) {
        let mut batches = self.batches.lock().unwrap();
        for (batch, before) in (first..).zip(before) {
            let count = points
                .partition_point(|point| point["id"].as_u64().unwrap() as usize / BATCH_POINTS <= batch);
            let (found, now) = (points.split_off(..count).unwrap(), &mut batches[batch]);
            let stages = [Stage::Absent, Stage::Written, Stage::Edited, Stage::Deleted].into_iter();
            let stage = stages
                .filter(|stage| (before.shown..=now.attempted).contains(stage))
                .find(|&stage| points_at(batch, stage) == found);
            let stage = stage.unwrap_or_else(|| {
                panic!("batch {batch} was {before:?}, is {now:?}, and reads as {found:?}")
            });
            now.shown = now.shown.max(stage);
        }
    }
}
