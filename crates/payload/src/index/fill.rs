//! Reads payloads into columns, and moves columns from one view to another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use truenear_core::filter::Json;
use truenear_core::{Label, PAGE_LEN, Paged, Payload, Sequence};

use super::{FilterIndex, PayloadSource};
use crate::cache::{Group, ViewVersion};
use crate::column::{Column, Spec};

/// Payloads that one thread reads at a time.
const READ_LEN: usize = 64;
/// Payloads in memory at a time while columns are filled in parallel.
pub(super) const BATCH_LEN: usize = 16 * READ_LEN;
/// Bytes of those payloads. Parsed, they can take sixteen times as much.
const BATCH_BYTES: usize = 2 << 20;
/// The most changes that the writer applies to a column that is behind. Requests apply a larger backlog.
const BACKLOG_MAX: usize = 16_384;
/// A column that far behind keeps old slots in memory, so it is dropped if no request uses it for this long.
const BACKLOG_IDLE_MAX: Duration = Duration::from_secs(10);

impl<R: PayloadSource> FilterIndex<R> {
    /// Lets go of the values and dictionary terms that only views older than `sequence` held.
    pub fn drop_versions_before(&self, sequence: Sequence) {
        self.cache.drop_versions_before(sequence);
    }

    /// Brings the columns up to `rows`, which the writer is about to publish.
    pub fn refresh(&self, rows: &R) {
        let (published, groups) = self.cache.announce(rows.sequence());
        for Group { version, columns } in groups {
            let changes_max = if version.sequence >= published { usize::MAX } else { BACKLOG_MAX };
            let changed: Vec<_> = changed::<R>(&version.slots, rows.slots()).take(changes_max).collect();
            let discard = |idle| columns.iter().for_each(|column| self.cache.discard(&column.spec, idle));
            if changed.len() == changes_max {
                discard(BACKLOG_IDLE_MAX);
            } else if let Err(error) = self.update(rows, &columns, &changed, fill_here) {
                // The next filter that needs them reads the same payloads, and reports the fault.
                tracing::warn!(%error, "dropped filter columns that could not be updated");
                discard(Duration::ZERO);
            }
        }
    }

    /// The cached columns among `specs`, brought up to date with `rows`.
    pub(super) fn cached(&self, rows: &R, specs: &[Spec]) -> Result<Vec<Arc<Column>>, R::Error> {
        let (mut found, mut lacking, now) = (Vec::new(), specs.iter().collect::<Vec<_>>(), Instant::now());
        let mut take_ready = |lacking: &mut Vec<&Spec>| {
            lacking
                .retain(|spec| self.cache.at(spec, rows.sequence(), now).map(|at| found.push(at)).is_none());
            self.cache.latest(lacking.iter().copied())
        };
        let mut groups = take_ready(&mut lacking);
        let is_behind = groups.iter().any(|group| group.version.sequence < rows.sequence());
        let turn = is_behind.then(|| self.catching_up.lock());
        if turn.is_some() {
            groups = take_ready(&mut lacking);
        }
        let fill = |rows: &R, columns: &mut [Column], labels: &[Label]| match labels.len() {
            ..=BATCH_LEN => fill_here(rows, columns, labels),
            _ => self.budget.in_parallel(|| fill_in_parallel(rows, columns, labels)),
        };
        for Group { version, columns } in groups {
            let changed: Vec<_> = changed::<R>(&version.slots, rows.slots()).collect();
            found.extend(self.update(rows, &columns, &changed, fill)?);
        }
        Ok(found)
    }

    /// Updates columns to match `rows`, and caches them if `rows` is newer than what the cache has.
    fn update(
        &self,
        rows: &R,
        columns: &[Arc<Column>],
        changed: &[Label],
        fill: impl Fn(&R, &mut [Column], &[Label]) -> Result<(), R::Error>,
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

/// Cuts `labels` into runs of at most `len`, and of at most `BATCH_BYTES` of payloads.
fn batches<'a, R: PayloadSource>(
    rows: &R,
    mut labels: &'a [Label],
    len: usize,
) -> impl Iterator<Item = &'a [Label]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |&&label: &&Label| {
            bytes += rows.slots().get(label as usize).map_or(0, R::payload_bytes);
            bytes <= BATCH_BYTES
        };
        labels.split_off(..labels.iter().take(len).take_while(fits).count().max(1))
    })
}

/// One payload for each label, empty where it has none.
fn read<R: PayloadSource>(rows: &R, labels: &[Label]) -> Result<Vec<Payload>, R::Error> {
    let has_payload = |label: &Label| payload_key::<R>(rows.slots(), *label).is_some();
    let stored: Vec<Label> = labels.iter().copied().filter(has_payload).collect();
    let mut payloads = rows.payloads(&stored)?.into_iter();
    let next =
        |label| if has_payload(label) { payloads.next().unwrap_or_default() } else { Payload::default() };
    Ok(labels.iter().map(next).collect())
}

/// Reads only the fields that `columns` start from.
fn parse<'a>(payloads: &'a [Payload], columns: &[Column]) -> Vec<Json<'a>> {
    let wanted = |name: &str| columns.iter().any(|column| column.spec.key().root() == name);
    payloads.iter().map(|payload| Json::of_stored(payload.json(), &wanted)).collect()
}

/// Stays on the calling thread, so that the writer never queues behind a build.
fn fill_here<R: PayloadSource>(rows: &R, columns: &mut [Column], labels: &[Label]) -> Result<(), R::Error> {
    for labels in batches(rows, labels, READ_LEN) {
        let payloads = read(rows, labels)?;
        for (&label, payload) in labels.iter().zip(parse(&payloads, columns)) {
            columns.iter_mut().for_each(|column| column.set(label, &payload));
        }
    }
    Ok(())
}

pub(super) fn fill_in_parallel<R: PayloadSource>(
    rows: &R,
    columns: &mut [Column],
    labels: &[Label],
) -> Result<(), R::Error> {
    batches(rows, labels, BATCH_LEN).try_for_each(|batch| fill_batch(rows, columns, batch))
}

fn fill_batch<R: PayloadSource>(rows: &R, columns: &mut [Column], labels: &[Label]) -> Result<(), R::Error> {
    let payloads =
        labels.par_chunks(READ_LEN).map(|labels| read(rows, labels)).collect::<Result<Vec<_>, _>>()?;
    let parsed: Vec<_> = payloads.par_iter().map(|payloads| parse(payloads, columns)).collect();
    columns.par_iter_mut().for_each(|column| {
        labels.iter().zip(parsed.iter().flatten()).for_each(|(&label, payload)| column.set(label, payload));
    });
    Ok(())
}
