//! Turns the parts of several clients' searches into one batch for a back end.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::Matrix;
use truenear_device::{
    Backend, Bags, Batch, BatchQuery, BatchSize, CellSearch, Centre, FirstPass, Input, Mask, RangedPart,
    RangedSize, Result,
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
        assembly.add(&part.request, part.items.clone(), Some(newest.version));
    }
    let batch = assembly.into_batch(&centre, newest, empty_size(&parts[0].request));
    if let Some(points) = &newest.points {
        return Ok((backend.search_points(slot, &residents.rows(newest), &batch, points)?, None));
    }
    let pass = first_passes.choose(backend, residents, newest, &batch.size)?;
    let Part { request, items, .. } = &parts[0];
    let batch = Batch {
        session: request.session.as_ref().map(|session| session.batch(items.clone())).transpose()?,
        cells: cell_search(parts, newest),
        first_pass: pass.as_ref().map(|pass| FirstPass { axes: &pass.axes, width: pass.width }),
        ..batch
    };
    Ok((backend.search(slot, &residents.rows(newest), &batch)?, pass))
}

/// Puts the parts in order of table and view, so that a device's mirrors change version seldom, and runs them as a ranged
/// batch.
pub(super) fn launch_ranged<B: Backend>(
    backend: &mut B,
    residents: &mut Residents<B>,
    slot: &mut B::JobSlot,
    parts: &mut [Part],
) -> Result<B::Event> {
    let view = |part: &Part| Arc::as_ptr(&part.request.view);
    parts.sort_by_key(|part| (Arc::as_ptr(&part.request.view.table), part.request.view.version, view(part)));
    let by_table = || parts.chunk_by(|a, b| Arc::ptr_eq(&a.request.view.table, &b.request.view.table));
    let mut centres = Vec::new();
    for own in by_table() {
        // Views share segments, so all those of a table must be coded on one centre.
        let centre = own[0].request.view.table.centre.lock().clone();
        for alike in own.chunk_by(|a, b| view(a) == view(b)) {
            residents.encode_on(backend, &alike[0].request.view, &centre)?;
        }
        centres.push(centre);
    }
    let (mut size, mut ranged) = (RangedSize::default(), Vec::new());
    for (own, centre) in by_table().zip(&centres) {
        for alike in own.chunk_by(|a, b| view(a) == view(b)) {
            let (view, before) = (&alike[0].request.view, size);
            let (mut assembly, mut ranges) = (Assembly::default(), Vec::new());
            for Part { request, items, .. } in alike {
                assembly.add(request, items.clone(), None);
                size = items.clone().fold(size, |size, at| request.ranged_size(size, at));
                ranges.extend(items.clone().map(|at| &request.ranges_of(at).ranges[..]));
            }
            let rows_each = (size.rows - before.rows) as f32 / ranges.len() as f32;
            let mut batch = assembly.into_batch(centre, view, empty_size(&alike[0].request));
            (batch.size.cells, batch.size.read_share) = (0, rows_each / view.live_rows().max(1) as f32);
            batch.masks.iter_mut().for_each(|mask| mask.exclude = &[]);
            ranged.push(RangedPart { rows: residents.rows(view), batch, ranges });
        }
    }
    backend.ranged_search().expect("only a back end that can is asked").search_ranged(slot, &ranged, &size)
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
        points: 0,
        queries: 0,
        vectors: 0,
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
    /// Only a query on a view of `plain_version` can do without a mask.
    fn add(&mut self, request: &'a Request, items: Range<usize>, plain_version: Option<u64>) {
        let Job::Search(search, _) = &request.job else { return };
        let sign = if request.view.field().metric.is_distance() { -1.0 } else { 1.0 };
        let matrix = || search.vectors.as_ref().expect("checked on entry");
        for query in &search.queries[items] {
            let input = match &query.source {
                Source::Vector(_) if request.session.is_some() => Input::Vector(self.queries.len()),
                Source::Vector(index) => self.vectors(matrix(), *index..index + 1),
                Source::Multi(rows) => self.vectors(matrix(), rows.clone()),
                Source::Bag(bag) => {
                    self.bags.push(bag);
                    Input::Bag(self.bags.ends.len() - 1)
                }
            };
            let is_plain = query.filter.is_none()
                && query.exclude.is_none()
                && Some(request.view.version) == plain_version;
            let has_bitmap = request.session.as_ref().is_some_and(|session| session.has_bitmap);
            let mask = (!is_plain || has_bitmap).then(|| self.mask(&request.view, query));
            let floor = query.threshold.map_or(f32::NEG_INFINITY, |threshold| sign * threshold);
            let vectors = query.vector_count() as u32;
            self.queries.push(BatchQuery { input, vectors, k: request.k(query), floor, mask });
        }
    }

    /// It has no session, cells or first pass. `empty` is its size with no query.
    fn into_batch(self, centre: &'a Centre, view: &'a RowSet, empty: BatchSize) -> Batch<'a> {
        let Self { runs, bags, masks, queries, .. } = self;
        let size = BatchSize {
            tiles: view.tiles(),
            points: view.point_count(),
            queries: queries.len(),
            vectors: queries.iter().map(|query| query.vectors as usize).sum(),
            masks: masks.len(),
            k_max: queries.iter().map(|query| query.k).max().unwrap_or(0),
            hits: queries.iter().map(|query| query.k as usize).sum(),
            ..empty
        };
        Batch {
            centre,
            live: &view.live,
            live_count: view.live_rows(),
            vectors: runs.into_iter().map(|(matrix, bytes)| &matrix.bytes()[bytes]).collect(),
            bags,
            masks,
            queries,
            size,
            session: None,
            cells: None,
            first_pass: None,
        }
    }

    fn vectors(&mut self, matrix: &'a Matrix, rows: Range<usize>) -> Input {
        let bytes = rows.start * matrix.row_bytes()..rows.end * matrix.row_bytes();
        match self.runs.last_mut() {
            Some((last, run)) if std::ptr::eq(*last, matrix) && run.end == bytes.start => run.end = bytes.end,
            _ => self.runs.push((matrix, bytes)),
        }
        self.vector_count += rows.len();
        Input::Vector(self.vector_count - rows.len())
    }

    fn mask(&mut self, view: &'a RowSet, query: &'a Query) -> usize {
        *self.mask_places.entry(MaskKey::of(view, query)).or_insert_with(|| {
            let exclude = query.exclude.as_deref().unwrap_or_default();
            self.masks.push(Mask { live: &view.live, filter: query.filter.as_deref(), exclude });
            self.masks.len() - 1
        })
    }
}
