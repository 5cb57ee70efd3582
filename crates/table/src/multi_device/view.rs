//! An immutable version of a field on several devices, which any thread may search.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::{BoxFuture, Either, FutureExt};
use truenear_core::{DenseField, Label, Paged, Words};
use truenear_device::{Bags, Result, Row, SessionError, TILE_ROWS};

use super::{pool, search};
use crate::placement::Residency;
use crate::queue::{Partition, Pending, RowKey};
use crate::search::{Found, Pooled, Search};
use crate::stats::{Placed, Tier};
use crate::table::{TableView, TieredTable};

/// It has the methods and the promises of a [`TableView`], except that with rows on several devices a bag is
/// summed device by device, and a refusal may come only when the answer is awaited.
#[derive(Debug, Clone)]
pub struct MultiDeviceView(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    /// One for each device, and then one for each overflow that has rows.
    parts: Vec<Part>,
    by_label: Paged<RowKey>,
}

#[derive(Debug)]
struct Part {
    view: TableView,
    /// The rows of the tables are numbered one table after another.
    first_row: u32,
    /// Whether the CPU holds rows that this one has no room for.
    overflows: bool,
}

/// The answer that one or several devices are working on. Await it, or [`wait`](Self::wait) for it. Dropping it cancels
/// whatever has not started.
#[must_use]
pub struct Merging<T>(Either<Pending<T>, BoxFuture<'static, Result<T>>>);

impl<T> Merging<T> {
    /// Blocks this thread until the answer comes.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Merging<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll_unpin(context)
    }
}

impl MultiDeviceView {
    pub(super) fn new(devices: &[TieredTable], by_label: &Paged<RowKey>) -> Self {
        let own = devices.iter().map(|device| (&device.table, device.overflow().is_some()));
        let overflows = devices.iter().filter_map(|device| Some((device.overflow()?, false)));
        let mut end = 0;
        let parts = own.chain(overflows).map(|(table, overflows)| {
            let (view, first_row) = (table.view(), end);
            // A table with no live row takes no numbers, so one that has them all keeps its own.
            end += if view.live_rows() > 0 { view.tiles() * TILE_ROWS } else { 0 };
            Part { view, first_row, overflows }
        });
        Self(Arc::new(Parts { parts: parts.collect(), by_label: by_label.clone() }))
    }

    pub(crate) fn tables(&self) -> impl ExactSizeIterator<Item = &TableView> {
        self.0.parts.iter().map(|part| &part.view)
    }

    /// The number of the table that has this row, and the row's number there.
    #[inline]
    pub(crate) fn locate(&self, Row(row): Row) -> (usize, Row) {
        let at = self.0.parts.partition_point(|part| part.first_row <= row) - 1;
        (at, Row(row - self.0.parts[at].first_row))
    }

    /// The write ordinal of the row that has this label.
    pub(super) fn ordinal(&self, label: Label) -> Option<&RowKey> {
        self.0.by_label.get(label as usize)
    }

    /// Its table, by number, and its row there.
    pub(crate) fn find(&self, label: Label) -> Option<(usize, Row)> {
        Some(self.locate(self.row(*self.ordinal(label)?)?))
    }

    /// The cells that its rows are being sealed in.
    pub fn partition(&self) -> Option<&Arc<Partition>> {
        self.0.parts[0].view.partition.as_ref()
    }

    /// Whether its rows are to be sealed by tenant.
    pub fn has_tenants(&self) -> bool {
        self.tables().any(|view| view.tenants.is_some())
    }

    /// Whether every table that can group its rows by tenant knows these very layers.
    pub fn follows_tenants(&self, layers: &[Words]) -> bool {
        let is_same = |own: &[Words]| {
            own.len() == layers.len() && own.iter().zip(layers).all(|(a, b)| a.same_version(b))
        };
        let mut able = self.tables().filter(|view| view.device.queue.backend.groups_tenants(&view.field()));
        able.all(|view| view.tenants.as_ref().is_some_and(|tenants| is_same(&tenants.layers)))
    }

    /// Whether both are clones of one view.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Exceeds every label that has a row.
    pub(crate) fn label_end(&self) -> usize {
        self.0.by_label.capacity()
    }

    pub(crate) fn has_label(&self, label: Label) -> bool {
        self.ordinal(label).is_some_and(|&key| key != RowKey::default())
    }

    pub(crate) fn want_recall(&self) {
        if !self.is_recall_wanted() {
            self.0.parts[0].view.table.usage.wants_recall.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_recall_wanted(&self) -> bool {
        self.0.parts[0].view.table.usage.wants_recall.load(Ordering::Relaxed)
    }

    /// Grows by one with each row that is written.
    pub fn written_rows(&self) -> u64 {
        self.tables().map(|view| view.next_key - 1).max().unwrap_or(0)
    }

    /// The table that can answer alone, if no other has live rows.
    fn alone(&self) -> Option<&TableView> {
        let mut used = self.tables().filter(|view| view.live_rows() > 0);
        let first = used.next().unwrap_or(&self.0.parts[0].view);
        used.next().is_none().then_some(first)
    }

    /// The one table that a session can search.
    pub(crate) fn only_table(&self) -> Result<&TableView, SessionError> {
        let used = || self.tables().filter(|view| view.live_rows() > 0);
        // Even a search that is refused is a use, which brings rows back from the CPU where it can.
        self.tables().for_each(|view| view.table.usage.touch());
        match used().find(|view| view.table.is_overflow) {
            Some(_) => Err(SessionError::Overflowed),
            None => self.alone().ok_or_else(|| SessionError::SeveralDevices(used().count())),
        }
    }

    pub fn field(&self) -> DenseField {
        self.0.parts[0].view.field()
    }

    /// A multivector counts once.
    pub fn live_rows(&self) -> u32 {
        self.tables().map(|view| view.live_rows()).sum()
    }

    /// Each device and tier that has live rows.
    pub fn placement(&self) -> Vec<Placed> {
        let mut all = Vec::<Placed>::new();
        for placed in self.tables().flat_map(|view| view.placement()) {
            match all.last_mut().filter(|last| last.tier == Tier::Host) {
                Some(host) => {
                    (host.rows, host.host_bytes) =
                        (host.rows + placed.rows, host.host_bytes + placed.host_bytes)
                }
                None => all.push(placed),
            }
        }
        all
    }

    /// Where the field is with respect to device number `device`, or `None` if that never overflows.
    pub fn residency(&self, device: usize) -> Option<Residency> {
        let Part { view, overflows, .. } = self.0.parts.get(device)?;
        Some(view.device.placement.as_ref()?.residency(view, *overflows))
    }

    /// Where the row with this key is, if it is live.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        self.0.parts.iter().find_map(|part| Some(Row(part.first_row + part.view.row(key)?.0)))
    }

    /// All the rows of the point that has this one, which it must hold.
    pub fn rows_of(&self, row: Row) -> impl ExactSizeIterator<Item = Row> + use<> {
        let (at, own) = self.locate(row);
        self.0.parts[at].view.rows_of_point(own).map(move |other| Row(row.0 - own.0 + other.0))
    }

    pub fn search(&self, search: Search) -> Result<Merging<Found>> {
        Ok(Merging(match self.alone() {
            Some(view) => Either::Left(view.search(search)?),
            None => Either::Right(search::run(self.clone(), search, TableView::search).boxed()),
        }))
    }

    /// A search for the crate's own use. A full queue does not refuse it, and it is no use of the field. Blocks.
    pub(crate) fn search_now(&self, search: Search) -> Result<Found> {
        match self.alone() {
            Some(view) => view.search_now(search).wait(),
            None => {
                pollster::block_on(search::run(self.clone(), search, |view, own| Ok(view.search_now(own))))
            }
        }
    }

    pub fn pool(&self, bags: Bags, deadline: Option<Instant>) -> Result<Merging<Pooled>> {
        Ok(Merging(match self.alone() {
            Some(view) => Either::Left(view.pool(bags, deadline)?),
            None => Either::Right(pool::run(self.clone(), bags, deadline).boxed()),
        }))
    }

    /// Reads rows back bit for bit, with f16 widened.
    pub fn gather(&self, rows: Vec<Row>, deadline: Option<Instant>) -> Result<Merging<Pooled>> {
        self.pool(Bags::singles(rows), deadline)
    }
}

impl From<TableView> for MultiDeviceView {
    fn from(view: TableView) -> Self {
        Self(Arc::new(Parts {
            parts: vec![Part { view, first_row: 0, overflows: false }],
            by_label: Paged::default(),
        }))
    }
}
