//! Sorts queries into classes whose members need about as many probes.

use std::sync::Arc;

use truenear_core::{Label, Predicate};

use crate::cells::sample::spaced;
use crate::multi_device::MultiDeviceView;
use crate::search::Query;

/// A deeper search is exact.
const DEPTH_MAX: usize = 1024;
/// A filter is tried on this many times 32 labels. If it passes under one in `PASSING_PARTS_MAX`, its search is exact.
const LABEL_WORDS: usize = 4;
const PASSING_PARTS_MAX: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Class {
    /// `k` and the excluded rows, rounded up to three significant bits.
    depth: usize,
    /// How many times its filter halves the rows.
    halvings: Option<u32>,
    has_threshold: bool,
}

/// What sorting these queries costs, as `offload` counts.
pub(super) fn cost(queries: &[Query]) -> usize {
    let filters = queries.chunk_by(has_same_filter).filter_map(|run| run[0].filter.as_ref());
    queries.len() + filters.map(|filter| 32 * LABEL_WORDS * filter.cost()).sum::<usize>()
}

fn has_same_filter(one: &Query, other: &Query) -> bool {
    one.filter.as_ref().map(Arc::as_ptr) == other.filter.as_ref().map(Arc::as_ptr)
}

/// `None` for a query that is always searched exactly.
pub(super) fn classes(view: &MultiDeviceView, queries: &[Query]) -> Vec<Option<Class>> {
    let (mut labels, mut classes) = (None, Vec::with_capacity(queries.len()));
    for run in queries.chunk_by(has_same_filter) {
        let tried = run[0]
            .filter
            .as_deref()
            .map(|it| halvings(it, labels.get_or_insert_with(|| sample_labels(view))));
        classes.extend(run.iter().map(|query| {
            let depth = query.k as usize + query.exclude.as_deref().map_or(0, <[_]>::len);
            let halvings = tried.map_or(Some(None), |halvings| halvings.map(Some))?;
            let step = 1 << depth.max(1).ilog2().saturating_sub(2);
            let class = Class {
                depth: depth.next_multiple_of(step),
                halvings,
                has_threshold: query.threshold.is_some(),
            };
            (query.k > 0 && depth <= DEPTH_MAX).then_some(class)
        }));
    }
    classes
}

/// Labels from all over the view, with a bit for each that has a row.
fn sample_labels(view: &MultiDeviceView) -> Vec<([Label; 32], u32)> {
    let count = 32 * LABEL_WORDS;
    let labels: Vec<Label> = spaced(count, view.label_end().max(count)).map(|label| label as Label).collect();
    let present = |labels: &[Label; 32]| (0..32).map(|at| u32::from(view.has_label(labels[at])) << at).sum();
    labels.as_chunks().0.iter().map(|labels| (*labels, present(labels))).collect()
}

fn halvings(filter: &Predicate, labels: &[([Label; 32], u32)]) -> Option<u32> {
    let tried: u32 = labels.iter().map(|(_, present)| present.count_ones()).sum();
    let passed: u32 =
        labels.iter().map(|(labels, present)| filter.passing(labels, *present).count_ones()).sum();
    tried.checked_div(passed).filter(|&parts| parts < PASSING_PARTS_MAX).map(u32::ilog2)
}
