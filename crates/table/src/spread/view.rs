//! An immutable version of a spread, which any thread may search.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::{DenseField, Paged};
use truenear_device::{Bags, Result, Row, SessionError, TILE_ROWS};

use super::keys::KeyMap;
use super::stack::Stack;
use super::{Merging, pool, search};
use crate::search::{Found, Pooled, Search};
use crate::table::{RowKey, TableView};
use crate::tiers::{Placed, Tier};

/// It has the methods and the promises of a [`TableView`], but that with rows on several devices a bag is
/// summed device by device, and a refusal may come only when the answer is awaited.
#[derive(Debug, Clone)]
pub struct MultiDeviceView(Kind);

#[derive(Debug, Clone)]
enum Kind {
    /// There is one device, and its keys and rows are the spread's.
    Whole(TableView),
    Split(Arc<Split>),
}

/// What decides whether a field's segments should move between a card and the CPU.
#[derive(Debug, Clone, Copy)]
pub struct Residency {
    /// Greater for a field that was read later.
    pub last_use: u64,
    pub is_active: bool,
    pub is_on_card: bool,
    pub overflows: bool,
}

#[derive(Debug)]
pub(super) struct Split {
    /// One for each device, and then one for each overflow that has rows.
    pub parts: Vec<Part>,
    pub by_label: Paged<RowKey>,
    keys: KeyMap,
}

#[derive(Debug)]
pub(super) struct Part {
    pub view: TableView,
    /// The spread numbers the rows of its tables one table after another.
    first_row: u32,
    /// The part that has this one's newest keys.
    overflow: Option<usize>,
}

impl Split {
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
    pub(super) fn whole(view: TableView) -> Self {
        Self(Kind::Whole(view))
    }

    pub(super) fn split(stacks: &[Stack], keys: KeyMap, by_label: &Paged<RowKey>) -> Self {
        let mut end = 0;
        let mut number = |view: TableView| {
            let first_row = end;
            // A table with no live row takes no numbers, so one that has them all keeps its own.
            end += if view.live_rows() > 0 { view.tiles() * TILE_ROWS } else { 0 };
            Part { view, first_row, overflow: None }
        };
        let mut parts: Vec<_> = stacks.iter().map(|stack| number(stack.table.view())).collect();
        for (at, overflow) in
            stacks.iter().enumerate().filter_map(|(at, stack)| Some((at, stack.overflow()?)))
        {
            parts[at].overflow = Some(parts.len());
            parts.push(number(overflow.view()));
        }
        Self(Kind::Split(Arc::new(Split { parts, by_label: by_label.clone(), keys })))
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &TableView> {
        let (whole, parts) = match &self.0 {
            Kind::Whole(view) => (Some(view), &[][..]),
            Kind::Split(split) => (None, &split.parts[..]),
        };
        whole.into_iter().chain(parts.iter().map(|part| &part.view))
    }

    /// The one table that can answer alone, or else all of them.
    fn route(&self) -> Result<&TableView, &Arc<Split>> {
        match &self.0 {
            Kind::Whole(view) => Ok(view),
            Kind::Split(split) => {
                let mut used = self.tables().filter(|view| view.live_rows() > 0);
                let first = used.next().unwrap_or(&split.parts[0].view);
                used.next().map_or(Ok(first), |_| Err(split))
            }
        }
    }

    /// The one table that a session can search.
    pub(crate) fn only_table(&self) -> Result<&TableView, SessionError> {
        let used = || self.tables().filter(|view| view.live_rows() > 0);
        // Even a search that is refused is a use, which brings rows back from the CPU where it can.
        self.tables().for_each(|view| view.table().usage.touch());
        match used().find(|view| view.table().overflow_of.is_some()) {
            Some(_) => Err(SessionError::Overflowed),
            None => self.route().map_err(|_| SessionError::SeveralDevices(used().count())),
        }
    }

    pub fn field(&self) -> DenseField {
        match &self.0 {
            Kind::Whole(view) => view.field(),
            Kind::Split(split) => split.field(),
        }
    }

    pub fn live_rows(&self) -> u32 {
        self.tables().map(TableView::live_rows).sum()
    }

    /// Each device and tier that has live rows.
    pub fn placement(&self) -> Vec<Placed> {
        let mut all = Vec::<Placed>::new();
        for placed in self.tables().flat_map(TableView::placement) {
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

    /// How the field stands with device number `device`, or `None` if that never overflows.
    pub fn residency(&self, device: usize) -> Option<Residency> {
        let view = self.tables().nth(device)?;
        let (usage, idle_after) = (&view.table().usage, view.device().balance()?.idle_after);
        Some(Residency {
            last_use: usage.last(),
            is_active: usage.is_within(idle_after),
            is_on_card: view.tiles() > 0,
            overflows: matches!(&self.0, Kind::Split(split) if split.parts[device].overflow.is_some()),
        })
    }

    /// Where the row with this key is, if it is live.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        match &self.0 {
            Kind::Whole(view) => view.row(key),
            Kind::Split(split) => {
                let (table, own_key) = split.keys.find(key)?;
                let within = |part: &Part| Some(Row(part.first_row + part.view.row(own_key)?.0));
                within(&split.parts[table]).or_else(|| within(&split.parts[split.parts[table].overflow?]))
            }
        }
    }

    pub fn search(&self, search: Search) -> Result<Merging<Found>> {
        match self.route() {
            Ok(view) => view.search(search).map(Merging::one),
            Err(split) => Ok(Merging::several(search::run(split.clone(), search))),
        }
    }

    pub fn pool(&self, bags: Bags, deadline: Option<Instant>) -> Result<Merging<Pooled>> {
        match self.route() {
            Ok(view) => view.pool(bags, deadline).map(Merging::one),
            Err(split) => Ok(Merging::several(pool::run(split.clone(), bags, deadline))),
        }
    }

    /// Reads rows back bit for bit, with f16 widened.
    pub fn gather(&self, rows: Vec<Row>, deadline: Option<Instant>) -> Result<Merging<Pooled>> {
        self.pool(Bags::singles(rows), deadline)
    }
}

impl From<TableView> for MultiDeviceView {
    fn from(view: TableView) -> Self {
        Self::whole(view)
    }
}
