//! Searches that may be approximate, as long as their mean recall is at least what they ask for.
//!
//! The probes for a recall come only from live queries that were checked against the exact search. Until there are
//! enough of those, and whenever the queries or the rows have changed, searches are exact.

mod check;
mod class;
mod evidence;

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;
use truenear_core::{Label, Matrix, Metric, cost_of_copy, offload};
use truenear_device::{Result, require};

use self::check::{Checker, SAMPLES_MAX, Sampled, closeness};
use self::class::{Class, classes};
use self::evidence::Evidence;
use super::sample::spaced;
use crate::multi_device::MultiDeviceView;
use crate::queue::Partition;
use crate::search::{Found, Probing, Query, Search, SessionSearch, Source};
use crate::session::Session;

/// The classes of queries that one field keeps evidence for.
const CLASSES_MAX: usize = 64;

/// What one field knows of the recall of its searches.
#[derive(Default)]
pub struct Calibration {
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    /// The cells that the evidence is for.
    partition: Weak<Partition>,
    /// Each with the time of its last use, as `uses` counts.
    classes: HashMap<Class, (Evidence, u64)>,
    uses: u64,
    checker: Checker,
}

/// How searches with a recall have fared in one field.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MeasuredRecall {
    /// Queries that have been held against the exact search.
    pub checked: u64,
    /// The mean recall of the latest of those.
    pub recall: Option<f32>,
}

/// How one query is searched.
#[derive(Clone, Copy)]
struct Choice {
    class: Option<Class>,
    recall: f32,
    /// `None` for the exact search.
    probes: Option<u32>,
    /// As in its class's evidence.
    unknown_below: Option<f32>,
}

impl Records {
    fn follows(&self, partition: &Arc<Partition>) -> bool {
        self.partition.as_ptr() == Arc::as_ptr(partition)
    }

    fn evidence(&mut self, class: Class) -> &mut Evidence {
        if self.classes.len() >= CLASSES_MAX && !self.classes.contains_key(&class) {
            let oldest = self.classes.values().map(|&(_, used)| used).min();
            self.classes.retain(|_, (_, used)| Some(*used) != oldest);
        }
        self.uses += 1;
        let (evidence, used) = self.classes.entry(class).or_default();
        *used = self.uses;
        evidence
    }
}

impl Calibration {
    pub fn measured(&self) -> MeasuredRecall {
        let Checker { checked, recent, .. } = &self.records.lock().checker;
        let recall = (!recent.is_empty()).then(|| recent.iter().sum::<f32>() / recent.len() as f32);
        MeasuredRecall { checked: *checked, recall }
    }

    /// Searches so that the mean recall of the queries like query `i` is at least `recalls[i]`.
    pub async fn search(
        self: &Arc<Self>,
        view: &MultiDeviceView,
        search: Search,
        recalls: &[f32],
    ) -> Result<Found> {
        require(recalls.len() == search.queries.len(), "each query needs a recall")?;
        let Some(partition) = view.partition_for_recall() else { return view.search(search)?.await };
        let (mut choices, wanted) = self.choose(view, partition, &search.queries, recalls);
        let found = if choices.iter().any(|choice| choice.probes.is_some()) {
            let mut first = search.clone();
            // The others wait for the exact search that follows.
            first
                .queries
                .iter_mut()
                .zip(&choices)
                .filter(|(_, it)| it.probes.is_none())
                .for_each(|(it, _)| it.k = 0);
            let probes = choices.iter().map(|choice| choice.probes.unwrap_or(1)).collect();
            let found = view.probe(&partition.centroids, first, probes).await?;
            self.watch(view, &search, &found, &mut choices);
            let exact = (0..choices.len()).filter(|&at| choices[at].probes.is_none());
            view.complete(&search, found, exact.collect()).await?
        } else {
            view.search(search.clone())?.await?
        };
        let sampled = |at: usize| {
            let (Choice { class, recall, probes, .. }, query) = (choices[at], search.queries[at].clone());
            let hits = Some(found.get(at).ok()?.iter().map(|hit| hit.label).collect());
            let vector = vector_of(search.vectors.as_ref(), &query);
            Some(Sampled { view: view.clone(), vector, query, class: class?, recall, probes, hits })
        };
        if wanted > 0 {
            self.check_later(self.pick(wanted, choices.len()).filter_map(sampled).collect());
        }
        Ok(found)
    }

    /// Gives a session's search the probes for a recall, and has some of its queries checked if that is due.
    pub async fn plan_session(
        self: &Arc<Self>,
        view: &MultiDeviceView,
        session: &Session,
        search: &mut SessionSearch,
        recall: f32,
    ) -> Result<()> {
        // The host cannot tell what a bitmap on the device leaves out.
        let Some(partition) = view.partition_for_recall().filter(|_| session.shape().exclusion_ids == 0)
        else {
            return Ok(());
        };
        let (queries, recalls) = (vec![search.query.clone(); search.count], vec![recall; search.count]);
        let (choices, wanted) = self.choose(view, partition, &queries, &recalls);
        let Some(&Choice { class: Some(class), probes, .. }) = choices.first() else { return Ok(()) };
        let centroids = partition.centroids.clone();
        search.probing =
            probes.map(|probes| Arc::new(Probing { centroids, probes: vec![probes; search.count] }));
        if wanted > 0 {
            let values =
                session.read_queries(self.pick(wanted, search.count).collect(), search.deadline).await?;
            let sampled = |(vector, query): (&[f32], Query)| Sampled {
                view: view.clone(),
                vector: vector.to_vec(),
                query,
                class,
                recall,
                probes,
                hits: None,
            };
            self.check_later(
                values.chunks(view.field().dimension as usize).zip(queries).map(sampled).collect(),
            );
        }
        Ok(())
    }

    /// The choice for each query, and how many of them should be checked.
    fn choose(
        &self,
        view: &MultiDeviceView,
        partition: &Arc<Partition>,
        queries: &[Query],
        recalls: &[f32],
    ) -> (Vec<Choice>, usize) {
        let classes = offload(class::cost(queries), || classes(view, queries));
        let (changes, rows, mut records) = (view.changes(), view.live_rows(), self.records.lock());
        if !records.follows(partition) {
            (records.partition, records.classes) = (Arc::downgrade(partition), HashMap::new());
            records.checker.hurry();
        }
        let mut choices: Vec<_> = classes
            .into_iter()
            .zip(recalls)
            .map(|(class, &recall)| Choice { class, recall, probes: None, unknown_below: None })
            .collect();
        let (mut classed, mut is_eager) = (0, false);
        for alike in choices.chunk_by_mut(|a, b| a.class == b.class && a.recall == b.recall) {
            let Some(evidence) = alike[0].class.map(|class| records.evidence(class)) else { continue };
            let probes = evidence.probes_for(alike[0].recall, changes, rows);
            // Reading most of the cells saves nothing.
            let probes = probes.filter(|&probes| probes <= partition.centroids.count() / 2);
            alike.iter_mut().for_each(|it| (it.probes, it.unknown_below) = (probes, evidence.unknown_below));
            (classed, is_eager) = (classed + alike.len(), is_eager || !evidence.is_enough(changes, rows));
        }
        (choices, records.checker.wanted(classed, is_eager))
    }

    /// Some of `total` queries, evenly spread, and others each time.
    fn pick(&self, count: usize, total: usize) -> impl Iterator<Item = usize> + use<> {
        let turn = self.records.lock().uses as usize;
        spaced(count.min(total), total).map(move |at| (at + turn) % total)
    }

    /// Queries with no close neighbour need far more probes, and their scores give them away at once. So one that is
    /// farther than any check is searched exactly, and so is a class whose answers have become far, from this request on.
    fn watch(&self, view: &MultiDeviceView, search: &Search, found: &Found, choices: &mut [Choice]) {
        let (metric, vectors) = (view.field().metric, search.vectors.as_ref());
        let measure = |at: usize, recall: f32| {
            let query = &search.queries[at];
            let vector = if metric == Metric::Dot { vector_of(vectors, query) } else { Vec::new() };
            // An answer that may miss many hits has a poor k-th score anyway. This hit is nearly always a true one.
            let rank = ((2.0 * recall - 1.0) * query.k as f32).round().max(1.0) as u32;
            closeness(metric, &vector, rank, found.get(at).ok()?)
        };
        let with_class =
            |at: usize| Some((choices[at].probes.and(choices[at].class)?, measure(at, choices[at].recall)?));
        let measured: Vec<_> = self.pick(SAMPLES_MAX, choices.len()).filter_map(with_class).collect();
        offload(
            cost_of_copy(vectors.filter(|_| metric == Metric::Dot).map_or(0, |it| it.bytes().len())),
            || {
                for (at, choice) in choices.iter_mut().enumerate() {
                    choice.probes.take_if(|_| {
                        measure(at, choice.recall).is_some_and(|own| Some(own) < choice.unknown_below)
                    });
                }
            },
        );
        let mut records = self.records.lock();
        for (class, closeness) in measured {
            if records.evidence(class).note_closeness(closeness) {
                records.checker.hurry();
                choices.iter_mut().filter(|it| it.class == Some(class)).for_each(|it| it.probes = None);
            }
        }
    }
}

/// Empty for a bag.
fn vector_of(vectors: Option<&Matrix>, query: &Query) -> Vec<f32> {
    match (&query.source, vectors) {
        (&Source::Vector(at), Some(vectors)) => vectors.slice(at..at + 1).to_f32(),
        _ => Vec::new(),
    }
}

impl MultiDeviceView {
    /// The cells that a search may read in place of every row. Asking tells the sealer that they are wanted.
    fn partition_for_recall(&self) -> Option<&Arc<Partition>> {
        self.want_recall();
        let is_searched = |partition: &&Arc<Partition>| {
            self.tables()
                .filter_map(|it| it.searched_cells())
                .any(|it| Arc::ptr_eq(&it.centroids, &partition.centroids))
        };
        self.partition().filter(is_searched)
    }

    /// The rows that it has gained and lost.
    fn changes(&self) -> u64 {
        2 * self.written_rows() - u64::from(self.live_rows())
    }

    fn cell_of(&self, label: Label) -> Option<u32> {
        let (table, row) = self.find(label)?;
        self.tables().nth(table)?.cell_of(row)
    }
}
