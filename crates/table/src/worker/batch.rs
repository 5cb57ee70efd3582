//! Turns the parts of several clients' searches into one batch for a back end.

use std::ops::Range;

use hashbrown::HashMap;
use truenear_core::Matrix;
use truenear_device::{
    Backend, Bags, Batch, BatchQuery, BatchSize, CellSearch, FirstPass, Input, Mask, Result,
};

use super::first_pass::{FirstPasses, Pass};
use super::residents::Residents;
use super::schedule::Part;
use crate::queue::{Job, Request, RowSet};
use crate::search::{Query, Source};

/// Equal for queries of one table that may find the same rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct MaskKey {
    version: u64,
    filter: usize,
    exclude: usize,
}

impl MaskKey {
    pub fn of(view: &RowSet, query: &Query) -> Self {
        Self {
            version: view.version,
            filter: query.filter_address(),
            exclude: query.exclude.as_ref().map_or(0, |rows| rows.as_ptr().addr()),
        }
    }
}

/// Scans the newest view once. A query on an older one gets its own view's live rows as a mask.
pub(super) fn launch<B: Backend>(
    backend: &mut B,
    residents: &mut Residents<B>,
    first_passes: &mut FirstPasses,
    slot: &mut B::JobSlot,
    parts: &[Part],
) -> Result<(B::Event, Option<Pass>)> {
    let views = parts.iter().map(|part| &part.request.view);
    let newest = views.max_by_key(|view| view.version).expect("a batch has a part");
    let centre = residents.encode_view(backend, newest)?;
    let mut assembly = Assembly::default();
    for part in parts {
        assembly.add(&part.request, part.items.clone(), newest.version);
    }
    let Assembly { runs, bags, masks, queries, .. } = assembly;
    let size = BatchSize {
        tiles: newest.tiles(),
        queries: queries.len(),
        masks: masks.len(),
        k_max: queries.iter().map(|query| query.k).max().unwrap_or(0),
        hits: queries.iter().map(|query| query.k as usize).sum(),
        ..empty_size(&parts[0].request)
    };
    let pass = first_passes.choose(backend, residents, newest, &size)?;
    let Part { request, items, .. } = &parts[0];
    let batch = Batch {
        centre: &centre,
        live: &newest.live,
        live_count: newest.live_rows(),
        vectors: runs.into_iter().map(|(matrix, bytes)| &matrix.bytes()[bytes]).collect(),
        bags,
        masks,
        queries,
        size,
        session: request.session.as_ref().map(|session| session.batch(items.clone())).transpose()?,
        cells: cell_search(parts, newest),
        first_pass: pass.as_ref().map(|pass| FirstPass { axes: &pass.axes, width: pass.width }),
    };
    Ok((backend.search(slot, &residents.rows(newest), &batch)?, pass))
}

/// The size of a batch that will begin with this request, before it has any query.
pub(super) fn empty_size(first: &Request) -> BatchSize {
    let (view, probes) = (&first.view, first.probes().and_then(|probes| probes.iter().copied().max()));
    let read_share = view.searched_cells().zip(probes).map_or(1.0, |(cells, probes)| {
        (cells.rows_read(probes) + f64::from(cells.unsealed_rows))
            / f64::from(cells.sealed_rows + cells.unsealed_rows)
    });
    BatchSize {
        field: view.field(),
        tiles: 0,
        queries: 0,
        masks: 0,
        k_max: 0,
        hits: 0,
        list_bytes: 0,
        cells: view.searched_cells().map_or(0, |cells| cells.count()),
        is_probing: probes.is_some(),
        read_share: read_share as f32,
        is_centred: view.is_centred(),
    }
}

fn cell_search<'a>(parts: &[Part], newest: &'a RowSet) -> Option<CellSearch<'a>> {
    let cells = newest.searched_cells()?;
    let probes: Option<Vec<_>> =
        parts.iter().map(|part| Some(&part.request.probes()?[part.items.clone()])).collect();
    let is_forced = newest.table.queue.backend.forced_cells.is_some();
    Some(CellSearch { cells, probes: probes.map(|probes| probes.concat()), is_forced })
}

#[derive(Default)]
struct Assembly<'a> {
    /// Adjacent query vectors, to be copied together.
    runs: Vec<(&'a Matrix, Range<usize>)>,
    vector_count: usize,
    bags: Bags,
    masks: Vec<Mask<'a>>,
    mask_places: HashMap<MaskKey, usize>,
    queries: Vec<BatchQuery>,
}

impl<'a> Assembly<'a> {
    fn add(&mut self, request: &'a Request, items: Range<usize>, newest_version: u64) {
        let Job::Search(search, _) = &request.job else { return };
        let sign = if request.view.field().metric.is_distance() { -1.0 } else { 1.0 };
        for query in &search.queries[items] {
            let input = match &query.source {
                Source::Vector(_) if request.session.is_some() => Input::Vector(self.queries.len()),
                Source::Vector(index) => {
                    self.vector(search.vectors.as_ref().expect("checked on entry"), *index)
                }
                Source::Bag(bag) => {
                    self.bags.push(bag);
                    Input::Bag(self.bags.ends.len() - 1)
                }
            };
            let is_plain =
                query.filter.is_none() && query.exclude.is_none() && request.view.version == newest_version;
            let has_bitmap = request.session.as_ref().is_some_and(|session| session.has_bitmap);
            let mask = (!is_plain || has_bitmap).then(|| self.mask(&request.view, query));
            let floor = query.threshold.map_or(f32::NEG_INFINITY, |threshold| sign * threshold);
            self.queries.push(BatchQuery { input, k: request.k(query), floor, mask });
        }
    }

    fn vector(&mut self, matrix: &'a Matrix, index: usize) -> Input {
        let bytes = index * matrix.row_bytes()..(index + 1) * matrix.row_bytes();
        match self.runs.last_mut() {
            Some((last, run)) if std::ptr::eq(*last, matrix) && run.end == bytes.start => run.end = bytes.end,
            _ => self.runs.push((matrix, bytes)),
        }
        self.vector_count += 1;
        Input::Vector(self.vector_count - 1)
    }

    fn mask(&mut self, view: &'a RowSet, query: &'a Query) -> usize {
        *self.mask_places.entry(MaskKey::of(view, query)).or_insert_with(|| {
            let exclude = query.exclude.as_deref().unwrap_or_default();
            self.masks.push(Mask { live: &view.live, filter: query.filter.as_deref(), exclude });
            self.masks.len() - 1
        })
    }
}
