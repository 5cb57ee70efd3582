//! An immutable version of a spread, which any thread may search.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::{DenseField, Paged};

use super::keys::KeyMap;
use super::{Merging, pool, search};
use crate::backend::TILE_ROWS;
use crate::error::Result;
use crate::{Bags, Device, Found, Pooled, Row, RowKey, Search, SessionError, TableView};

/// It has the methods and the promises of a [`TableView`], but that with rows on several devices a bag is
/// summed device by device, and a refusal may come only when the answer is awaited.
#[derive(Debug, Clone)]
pub struct SpreadView(Kind);

#[derive(Debug, Clone)]
enum Kind {
    /// There is one device, and its keys and rows are the spread's.
    Whole(TableView),
    Split(Arc<Split>),
}

#[derive(Debug)]
pub(super) struct Split {
    /// One for each device.
    pub parts: Vec<Part>,
    pub by_label: Paged<RowKey>,
    keys: KeyMap,
}

#[derive(Debug)]
pub(super) struct Part {
    pub view: TableView,
    /// The spread numbers the rows of its tables one table after another.
    first_row: u32,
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

impl SpreadView {
    pub(super) fn whole(view: TableView) -> Self {
        Self(Kind::Whole(view))
    }

    pub(super) fn split(
        views: impl Iterator<Item = TableView>,
        keys: KeyMap,
        by_label: &Paged<RowKey>,
    ) -> Self {
        let mut end = 0;
        let number = |view: TableView| {
            let first_row = end;
            // A table with no live row takes no numbers, so one that has them all keeps its own.
            end += if view.live_rows() > 0 { view.tiles() * TILE_ROWS } else { 0 };
            Part { view, first_row }
        };
        let parts = views.map(number).collect();
        Self(Kind::Split(Arc::new(Split { parts, by_label: by_label.clone(), keys })))
    }

    fn tables(&self) -> impl Iterator<Item = &TableView> {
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
        self.route().map_err(|_| SessionError::SeveralDevices(self.placement().count()))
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

    /// Each device that has live rows, and how many.
    pub fn placement(&self) -> impl Iterator<Item = (&Device, u32)> {
        self.tables().map(|view| (view.device(), view.live_rows())).filter(|&(_, rows)| rows > 0)
    }

    /// Where the row with this key is, if it is live.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        match &self.0 {
            Kind::Whole(view) => view.row(key),
            Kind::Split(split) => {
                let (table, own_key) = split.keys.find(key)?;
                let Part { view, first_row } = &split.parts[table];
                Some(Row(first_row + view.row(own_key)?.0))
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
