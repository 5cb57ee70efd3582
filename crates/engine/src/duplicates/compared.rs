//! The points that a job compares, and searches among them.

use std::ops::Range;
use std::sync::Arc;

use truenear_core::{Ids, Label, Predicate, Words};
use truenear_table::{Bag, Found, Hit, MultiDeviceView, Query, Row, Source};

use crate::jobs::{ClientActivity, Job, Pacer};
use crate::view::View;
use crate::{EngineError, Result};

/// A point is known by its place in the order of the ids.
pub struct Compared<'a> {
    pub job: &'a Job,
    clients: &'a ClientActivity,
    table: MultiDeviceView,
    pub threshold: Option<f32>,
    /// Passes these points, unless they are all of the table.
    pub filter: Option<Arc<Predicate>>,
    pub labels: Vec<Label>,
    pub rows: Vec<Row>,
    /// By label.
    places: Vec<u32>,
}

impl<'a> Compared<'a> {
    /// Takes the points that have a vector and pass the filter, and lets go of the view.
    pub fn choose(
        view: Arc<View>,
        field: usize,
        filter: Predicate,
        threshold: Option<f32>,
        (job, clients): (&'a Job, &'a ClientActivity),
    ) -> Result<(Self, Ids)> {
        let field = &view.fields[field];
        let (mut labels, _memory) =
            view.labels_passing(&Predicate::All(vec![Predicate::Bit(field.present.clone()), filter]))?;
        let filter = ((labels.len() as u64) < field.vector_count()).then(|| {
            let mut allowed = Words::default();
            labels.iter().for_each(|&label| allowed.set_bit(label as usize, true));
            Arc::new(Predicate::Bit(allowed))
        });
        let mut places = vec![0; labels.last().map_or(0, |&last| last as usize + 1)];
        labels.sort_by_cached_key(|&label| view.id_order(label));
        (0..).zip(&labels).for_each(|(place, &label)| places[label as usize] = place);
        let rows = labels.iter().map(|&label| field.row(label)).collect::<Option<_>>();
        let rows = rows.ok_or(EngineError::Internal("a point with a vector has no row"))?;
        let (ids, table) = (view.ids(&labels), field.table.clone());
        Ok((Self { job, clients, table, threshold, filter, labels, rows, places }, ids))
    }

    /// The search with a point's own vector, which finds that point too. [`Self::search`] gives it its `k`.
    pub fn query(&self, point: u32) -> Query {
        Query {
            source: Source::Bag(Box::new(Bag {
                rows: vec![self.rows[point as usize]],
                weights: None,
                divisor: 1.0,
            })),
            k: 0,
            threshold: self.threshold,
            filter: self.filter.clone(),
            exclude: None,
        }
    }

    /// The point and the score of each hit.
    pub fn points_of(&self, hits: &[Hit]) -> impl Iterator<Item = (u32, f32)> {
        hits.iter().map(|hit| (self.places[hit.label as usize], hit.score))
    }

    /// Searches for every point, which is the job's progress, and hands over some points and their hits at a time.
    pub fn search_all(
        &self,
        k: u32,
        query: impl Fn(u32) -> Query,
        receive: impl FnMut(&[(u32, &[Hit])]) -> Result<()>,
    ) -> Result<()> {
        self.run(0.0..1.0, (self.labels.len(), k), |at| at as u32, query, receive)
    }

    /// The same for some points.
    pub fn search(
        &self,
        points: &[u32],
        k: u32,
        query: impl Fn(u32) -> Query,
        receive: impl FnMut(&[(u32, &[Hit])]) -> Result<()>,
    ) -> Result<()> {
        self.run(0.0..0.0, (points.len(), k), |at| points[at], query, receive)
    }

    fn run(
        &self,
        progress: Range<f32>,
        size: (usize, u32),
        point: impl Fn(usize) -> u32,
        query: impl Fn(u32) -> Query,
        mut receive: impl FnMut(&[(u32, &[Hit])]) -> Result<()>,
    ) -> Result<()> {
        let hand_over = |part: Range<usize>, found: Found| {
            // Under cosine a zero vector has no neighbours.
            let hits = found.iter().map(Result::unwrap_or_default);
            receive(&part.map(&point).zip(hits).collect::<Vec<_>>())
        };
        let pacer = Pacer { job: self.job, clients: self.clients, progress };
        pacer.search(&self.table, size, |at| query(point(at)), hand_over)
    }
}
