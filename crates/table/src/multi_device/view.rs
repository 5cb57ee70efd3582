//! An immutable version of a field on several devices, which any thread may search.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::{DenseField, Paged};
use truenear_device::{Bags, Result, Row, SessionError, TILE_ROWS};

use super::{Merging, pool, search};
use crate::placement::Residency;
use crate::queue::RowKey;
use crate::search::{Found, Pooled, Search};
use crate::stats::{Placed, Tier};
use crate::table::{TableView, TieredTable};

/// It has the methods and the promises of a [`TableView`], except that with rows on several devices a bag is
/// summed device by device, and a refusal may come only when the answer is awaited.
#[derive(Debug, Clone)]
pub struct MultiDeviceView(Kind);

#[derive(Debug, Clone)]
enum Kind {
    /// There is one device, and it has no overflow.
    One(TableView),
    Several(Arc<Parts>),
}

#[derive(Debug)]
pub(super) struct Parts {
    /// One for each device, and then one for each overflow that has rows.
    pub parts: Vec<Part>,
    pub by_label: Paged<RowKey>,
}

#[derive(Debug)]
pub(super) struct Part {
    pub view: TableView,
    /// The rows of the tables are numbered one table after another.
    first_row: u32,
    /// Whether the CPU holds rows that this one has no room for.
    overflows: bool,
}

impl Parts {
    pub fn field(&self) -> DenseField {
        self.parts[0].view.field()
    }

    /// The part that has this row, and its number there.
    #[inline]
    pub fn locate(&self, Row(row): Row) -> (usize, Row) {
        let at = self.parts.partition_point(|part| part.first_row <= row) - 1;
        (at, Row(row - self.parts[at].first_row))
    }
}

impl MultiDeviceView {
    pub(super) fn of_parts(devices: &[TieredTable], by_label: &Paged<RowKey>) -> Self {
        let own = devices.iter().map(|device| (&device.table, device.overflow().is_some()));
        let overflows = devices.iter().filter_map(|device| Some((device.overflow()?, false)));
        let mut end = 0;
        let parts = own.chain(overflows).map(|(table, overflows)| {
            let (view, first_row) = (table.view(), end);
            // A table with no live row takes no numbers, so one that has them all keeps its own.
            end += if view.live_rows() > 0 { view.tiles() * TILE_ROWS } else { 0 };
            Part { view, first_row, overflows }
        });
        Self(Kind::Several(Arc::new(Parts { parts: parts.collect(), by_label: by_label.clone() })))
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &TableView> {
        let (whole, parts) = match &self.0 {
            Kind::One(view) => (Some(view), &[][..]),
            Kind::Several(all) => (None, &all.parts[..]),
        };
        whole.into_iter().chain(parts.iter().map(|part| &part.view))
    }

    /// The one table that can answer alone, or else all of them.
    fn route(&self) -> Result<&TableView, &Arc<Parts>> {
        match &self.0 {
            Kind::One(view) => Ok(view),
            Kind::Several(all) => {
                let mut used = self.tables().filter(|view| view.live_rows() > 0);
                let first = used.next().unwrap_or(&all.parts[0].view);
                used.next().map_or(Ok(first), |_| Err(all))
            }
        }
    }

    /// The one table that a session can search.
    pub(crate) fn only_table(&self) -> Result<&TableView, SessionError> {
        let used = || self.tables().filter(|view| view.live_rows() > 0);
        // Even a search that is refused is a use, which brings rows back from the CPU where it can.
        self.tables().for_each(|view| view.table.usage.touch());
        match used().find(|view| view.table.is_overflow) {
            Some(_) => Err(SessionError::Overflowed),
            None => self.route().map_err(|_| SessionError::SeveralDevices(used().count())),
        }
    }

    pub fn field(&self) -> DenseField {
        match &self.0 {
            Kind::One(view) => view.field(),
            Kind::Several(all) => all.field(),
        }
    }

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
        let view = self.tables().nth(device)?;
        let overflows = matches!(&self.0, Kind::Several(all) if all.parts[device].overflows);
        Some(view.device.placement.as_ref()?.residency(view, overflows))
    }

    /// Where the row with this key is, if it is live.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        match &self.0 {
            Kind::One(view) => view.row(key),
            Kind::Several(all) => {
                all.parts.iter().find_map(|part| Some(Row(part.first_row + part.view.row(key)?.0)))
            }
        }
    }

    pub fn search(&self, search: Search) -> Result<Merging<Found>> {
        match self.route() {
            Ok(view) => view.search(search).map(Merging::one),
            Err(all) => Ok(Merging::several(search::run(all.clone(), search))),
        }
    }

    pub fn pool(&self, bags: Bags, deadline: Option<Instant>) -> Result<Merging<Pooled>> {
        match self.route() {
            Ok(view) => view.pool(bags, deadline).map(Merging::one),
            Err(all) => {
                let all = all.clone();
                Ok(Merging::several(async move { pool::run(&all, bags, deadline).await }))
            }
        }
    }

    /// Reads rows back bit for bit, with f16 widened.
    pub fn gather(&self, rows: Vec<Row>, deadline: Option<Instant>) -> Result<Merging<Pooled>> {
        self.pool(Bags::singles(rows), deadline)
    }
}

impl From<TableView> for MultiDeviceView {
    fn from(view: TableView) -> Self {
        Self(Kind::One(view))
    }
}
