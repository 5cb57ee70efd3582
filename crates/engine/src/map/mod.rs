//! The job that lays a collection out in two dimensions. `truenear-map` has the method.

mod choose;
mod corpus;
mod descend;
mod threads;

use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use rayon::prelude::*;
use truenear_core::{Ids, Map, MapRequest, Predicate};
use truenear_map::{Place, Problem};
use truenear_table::DeviceChoice;

use self::choose::Chosen;
use self::corpus::Corpus;
use crate::collection::Shared;
use crate::jobs::{Job, JobInfo, JobKind, JobOutput, Pacer};
use crate::view::View;
use crate::{Collection, Deadline, Result};

/// Each stage's part of the progress.
const SAMPLING: Range<f32> = 0.0..0.01;
const READING: Range<f32> = 0.01..0.1;
const SEARCHING: Range<f32> = 0.1..0.6;
const DESCENDING: Range<f32> = 0.65..1.0;

impl Collection {
    /// Starts a map of the collection as it is now. `deadline` is for starting it.
    pub async fn map(&self, request: MapRequest, deadline: Deadline) -> Result<JobInfo> {
        self.0.check_unsharded("a map")?;
        let limit = request.check()?;
        let (view, predicate) = self.pin(request.filter, deadline).await?;
        let field = view.schema.field(self.name(), &request.field)?;
        let field = field.check_single().map(|()| field.index)?;
        let shared = self.0.shared.clone();
        self.start_job(JobKind::Map, move |job| {
            let mapping = Mapping { shared: &shared, job, seed: request.seed };
            let map = threads::pool()?.install(|| mapping.run(view, field, predicate, limit));
            map.map(JobOutput::Map)
        })
    }
}

/// What every stage of one map needs.
#[derive(Clone, Copy)]
struct Mapping<'a> {
    shared: &'a Shared,
    job: &'a Job,
    seed: u64,
}

impl<'a> Mapping<'a> {
    fn pacer(self, progress: Range<f32>) -> Pacer<'a> {
        Pacer { job: self.job, clients: &self.shared.clients, progress }
    }

    fn run(self, view: Arc<View>, field: usize, predicate: Predicate, limit: usize) -> Result<Map> {
        let Chosen { labels, ids, matches } = Chosen::new(&view, field, predicate, limit, self.seed)?;
        let placement = view.fields[field].table.placement();
        let rows_on =
            |id| placement.iter().filter(|placed| placed.device == id).map(|placed| placed.rows).sum::<u64>();
        let device = self.shared.devices.iter().rev().max_by_key(|device| rows_on(device.info().id));
        let device = device.unwrap_or(&self.shared.devices[0]).clone();
        let _share = self.shared.maps.admit(labels.len(), || self.job.check())?;
        // The memory of the device `cpu` is the host's, so there the map's is taken from the budget too.
        let host_bytes = labels.len() as u64 * Problem::HOST_BYTES_A_POINT;
        let _reserved =
            (device.info().id == DeviceChoice::Cpu).then(|| device.reserve(host_bytes)).transpose()?;
        let started = Instant::now();
        let log_stage = |stage| {
            tracing::debug!(stage, seconds = started.elapsed().as_secs_f64(), "a map's stage is done")
        };
        thread::scope(|scope| {
            // Opening a card for the first time can take as long as all that comes before the descent.
            let opening = thread::Builder::new()
                .name("map card".into())
                .spawn_scoped(scope, || self.shared.maps.gpu(device.info()).inspect(|_| log_stage("card")));
            let (corpus, mut projection) = Corpus::read(self, view, field, labels)?;
            let numbers = projection.merge_copies();
            log_stage("projection");
            let neighbours = corpus.neighbours(self, &numbers)?;
            log_stage("neighbours");
            let problem = Problem::new(projection, neighbours, self.seed, || self.job.check())?;
            log_stage("pairs");
            let gpu = opening.ok().and_then(|opening| opening.join().ok()?);
            let (places, ran_on) = self.descend(&problem, gpu.as_deref(), &device)?;
            log_stage("descent");
            let (ids, xy) = in_id_order(&ids, |at| places[numbers[at] as usize]);
            Ok(Map { ids, xy, matches, device: ran_on.to_string() })
        })
    }
}

fn in_id_order(ids: &Ids, place: impl Fn(usize) -> Place) -> (Ids, Vec<Place>) {
    let mut order: Vec<usize> = (0..ids.len()).collect();
    match ids {
        Ids::Int(ids) => order.par_sort_unstable_by_key(|&at| ids[at]),
        Ids::Mixed(ids) => order.par_sort_unstable_by_key(|&at| &ids[at]),
    }
    (order.iter().map(|&at| ids.at(at)).collect(), order.into_iter().map(place).collect())
}
