//! Reads payloads into columns, and moves columns from one view to another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::filter::{Json, Key};
use truenear_core::work::{self, Work};
use truenear_core::{Label, PAGE_LEN, Paged, Payload, Sequence};

use super::{FilterIndex, PayloadSource};
use crate::IndexError;
use crate::cache::{BEHIND_IDLE_MAX, Group, ViewVersion};
use crate::column::{Column, Data, Spec};
use crate::text::{SegmentBuilder, TextColumn};

/// Payloads that one thread reads at a time, and their bytes.
pub(super) const READ_LEN: usize = 64;
pub(super) const READ_BYTES: usize = 1 << 20;
/// Payloads in memory at a time while columns are filled in parallel.
const BATCH_LEN: usize = 16 * READ_LEN;
/// Bytes of those payloads. Parsed, they can take sixteen times as much.
const BATCH_BYTES: usize = 2 << 20;
/// New texts are divided among this many segments, each made by one thread, within these bounds on each one's size.
const TEXT_PIECES: usize = 8;
const TEXT_PIECE_LEN_MIN: usize = 128;
const TEXT_PIECE_LEN_MAX: usize = 8192;
const TEXT_PIECE_BYTES: usize = 2 << 20;
/// The most changes that the writer applies to a column that is behind. Requests apply a larger backlog.
const BACKLOG_MAX: usize = 16_384;

impl<R: PayloadSource> FilterIndex<R> {
    /// Lets go of the values and dictionary terms that only views older than `sequence` held.
    pub fn drop_versions_before(&self, sequence: Sequence) {
        self.cache.drop_versions_before(sequence);
    }

    /// Brings the columns of values up to `rows`, which the writer is about to publish, whatever became of
    /// the request that wrote.
    pub fn refresh(&self, rows: &R) {
        let (published, groups) = self.cache.announce(rows.sequence());
        for Group { version, columns } in groups {
            let changes_max = if version.sequence >= published { usize::MAX } else { BACKLOG_MAX };
            let changed: Vec<_> = changed::<R>(&version.slots, rows.slots()).take(changes_max).collect();
            let discard = |idle| columns.iter().for_each(|column| self.cache.discard(&column.spec, idle));
            if changed.len() == changes_max {
                discard(BEHIND_IDLE_MAX);
            } else if let Err(error) = Work::default().enter(|| self.update(rows, &columns, &changed)) {
                // The next filter that needs them reads the same payloads, and reports the fault.
                tracing::warn!(%error, "dropped filter columns that could not be updated");
                discard(Duration::ZERO);
            }
        }
    }

    /// The cached columns among `specs`, brought up to date with `rows`.
    pub(super) fn cached(
        &self,
        rows: &R,
        specs: &[Spec],
        deadline: Option<Instant>,
    ) -> Result<Vec<Arc<Column>>, R::Error> {
        let (mut found, mut lacking, now) = (Vec::new(), specs.iter().collect::<Vec<_>>(), Instant::now());
        let mut take_ready = |lacking: &mut Vec<&Spec>| {
            lacking
                .retain(|spec| self.cache.at(spec, rows.sequence(), now).map(|at| found.push(at)).is_none());
            self.cache.latest(lacking.iter().copied())
        };
        let mut groups = take_ready(&mut lacking);
        let behind = groups.iter().filter(|group| group.version.sequence < rows.sequence());
        let behind: Vec<_> = behind.flat_map(|group| &group.columns).map(|it| it.spec.clone()).collect();
        let claim =
            (!behind.is_empty()).then(|| self.catching_up.claim(behind, usize::MAX, deadline)).transpose()?;
        if claim.is_some() {
            groups = take_ready(&mut lacking);
        }
        for Group { version, columns } in groups {
            let changed: Vec<_> = changed::<R>(&version.slots, rows.slots()).collect();
            found.extend(self.update(rows, &columns, &changed)?);
        }
        Ok(found)
    }

    /// Updates columns to match `rows`, and caches them if `rows` is newer than what the cache has.
    fn update(
        &self,
        rows: &R,
        columns: &[Arc<Column>],
        changed: &[Label],
    ) -> Result<Vec<Arc<Column>>, R::Error> {
        let mut columns: Vec<Column> = columns.iter().map(|column| Column::clone(column)).collect();
        fill(rows, &mut columns, changed)?;
        let (version, columns) = (version_of(rows), columns.into_iter().map(Arc::new).collect::<Vec<_>>());
        columns.iter().for_each(|column| self.cache.advance(&version, column));
        Ok(columns)
    }
}

pub(super) fn version_of<R: PayloadSource>(rows: &R) -> ViewVersion<R::Slot> {
    ViewVersion { sequence: rows.sequence(), slots: rows.slots().clone() }
}

fn payload_key<R: PayloadSource>(slots: &Paged<R::Slot>, label: Label) -> Option<u64> {
    slots.get(label as usize).and_then(R::payload_key)
}

/// The labels whose payloads differ, ascending.
pub(super) fn changed<R: PayloadSource>(
    from: &Paged<R::Slot>,
    to: &Paged<R::Slot>,
) -> impl Iterator<Item = Label> {
    let pages = to.pages_changed_from(from).into_iter().chain(to.page_count()..from.page_count());
    pages.flat_map(move |page| {
        let (old, new) = (from.page(page), to.page(page));
        let key = |slots: Option<&[R::Slot; PAGE_LEN]>, at: usize| R::payload_key(&slots?[at]);
        (0..PAGE_LEN)
            .filter(move |&at| key(old, at) != key(new, at))
            .map(move |at| (page * PAGE_LEN + at) as Label)
    })
}

/// Cuts `labels` into runs of at most `len`, and of at most `bytes_max` of payloads.
pub(super) fn batches<'a, R: PayloadSource>(
    rows: &R,
    mut labels: &'a [Label],
    len: usize,
    bytes_max: usize,
) -> impl Iterator<Item = &'a [Label]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |&&label: &&Label| {
            bytes += rows.slots().get(label as usize).map_or(0, R::payload_bytes);
            bytes <= bytes_max
        };
        labels.split_off(..labels.iter().take(len).take_while(fits).count().max(1))
    })
}

/// One payload for each label, empty where it has none.
pub(super) fn read<R: PayloadSource>(rows: &R, labels: &[Label]) -> Result<Vec<Payload>, R::Error> {
    let has_payload = |label: &Label| payload_key::<R>(rows.slots(), *label).is_some();
    let stored: Vec<Label> = labels.iter().copied().filter(has_payload).collect();
    let mut payloads = rows.payloads(&stored)?.into_iter();
    let next =
        |label| if has_payload(label) { payloads.next().unwrap_or_default() } else { Payload::default() };
    Ok(labels.iter().map(next).collect())
}

/// Sets these labels in every column, on this thread and on any cores that are spare. It never waits for one.
pub(super) fn fill<R: PayloadSource>(
    rows: &R,
    columns: &mut [Column],
    labels: &[Label],
) -> Result<(), R::Error> {
    let mut others = Vec::new();
    for column in columns {
        match column {
            Column { spec, data: Data::Texts(texts), .. } => fill_texts(rows, texts, spec.key(), labels)?,
            other => others.push(other),
        }
    }
    if others.is_empty() {
        return Ok(());
    }
    batches(rows, labels, BATCH_LEN, BATCH_BYTES).try_for_each(|batch| fill_batch(rows, &mut others, batch))
}

fn fill_batch<R: PayloadSource>(
    rows: &R,
    columns: &mut [&mut Column],
    labels: &[Label],
) -> Result<(), R::Error> {
    let payloads = work::map(labels.chunks(READ_LEN), |labels| read(rows, labels))?;
    let wanted = |name: &str| columns.iter().any(|column| column.spec.key().root() == name);
    let parsed = work::map(&payloads, |payloads| {
        Ok::<Vec<_>, R::Error>(
            payloads.iter().map(|payload| Json::of_stored(payload.json(), &wanted)).collect(),
        )
    })?;
    // A few labels are not worth a second thread.
    let columns_a_thread = if labels.len() <= READ_LEN { columns.len() } else { 1 };
    let filled = work::map(columns.chunks_mut(columns_a_thread), |columns| {
        for (&label, payload) in labels.iter().zip(parsed.iter().flatten()) {
            columns.iter_mut().for_each(|column| column.set(label, payload, || rows.id(label)));
        }
        Ok(())
    });
    filled.map(drop)
}

fn fill_texts<R: PayloadSource>(
    rows: &R,
    column: &mut TextColumn,
    key: &Key,
    labels: &[Label],
) -> Result<(), R::Error> {
    let piece_len = labels.len().div_ceil(TEXT_PIECES).clamp(TEXT_PIECE_LEN_MIN, TEXT_PIECE_LEN_MAX);
    let pieces: Vec<_> = batches(rows, labels, piece_len, TEXT_PIECE_BYTES).collect();
    let segments = work::map(pieces, |labels| {
        let mut builder = SegmentBuilder::default();
        for (&label, payload) in labels.iter().zip(read(rows, labels)?) {
            work::check()?;
            let (object, mut strings) =
                (Json::of_stored(payload.json(), &|name| name == key.root()), Vec::new());
            key.each_element(&object, |value| strings.extend(value.as_text()));
            builder.add(&column.analyzer, label, &strings);
        }
        Ok::<_, R::Error>(builder.finish())
    })?;
    Ok(column.replace(labels, segments).map_err(IndexError::from)?)
}
