//! The reads that a column answers whole: facets, pages in the order of a key, and ranking by text. They block.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::filter::{Key, Number, Term};
use truenear_core::{Label, OrderBy, Predicate, TextRank};
use truenear_device::Hit;

use super::build::Found;
use super::{FilterIndex, PayloadSource};
use crate::IndexError;
use crate::column::{Column, Data, Kind};
use crate::postings::Search;
use crate::text::TextColumn;

impl<R: PayloadSource> FilterIndex<R> {
    /// `None` if it does not fit the budget.
    fn column(
        &self,
        rows: &R,
        kind: Kind,
        key: &Key,
        deadline: Option<Instant>,
    ) -> Result<Option<Arc<Column>>, R::Error> {
        let (spec, mut found) = (rows.declared().spec(kind, key.clone()), Found::new());
        self.provide(rows, vec![spec], &mut found, deadline, &|| Ok(()))?;
        Ok(found.into_values().next())
    }

    /// The commonest `limit` values with their counts, and of equally common ones the lowest first. `None` if the key's
    /// column does not fit the budget.
    pub fn facet(
        &self,
        rows: &R,
        key: &Key,
        filter: &Predicate,
        limit: usize,
        deadline: Option<Instant>,
    ) -> Result<Option<Vec<(Term, u64)>>, R::Error> {
        let column = self.column(rows, Kind::Terms, key, deadline)?;
        let Some(Data::Terms(terms)) = column.as_ref().map(|column| &column.data) else { return Ok(None) };
        Ok(Some(terms.commonest(filter, rows.live(), limit).map_err(IndexError::from)?))
    }

    /// What gives a point's only term under the key, in its usual spelling, where a column has that ready. It does not block.
    pub fn sole_terms(&self, rows: &R, key: &Key) -> impl Fn(Label) -> Option<Term> + use<R> {
        let spec = rows.declared().spec(Kind::Terms, key.clone());
        let column = self.cache.at(&spec, rows.sequence(), Instant::now());
        move |label| if let Data::Terms(terms) = &column.as_ref()?.data { terms.sole(label) } else { None }
    }

    /// The first values in this order, each with its point. `None` if the key's column does not fit the budget.
    pub fn ordered(
        &self,
        rows: &R,
        order: &OrderBy,
        Search { filter, k, deadline, .. }: Search,
    ) -> Result<Option<Vec<(Number, Label)>>, R::Error> {
        let column = self.column(rows, Kind::Order, &order.key, deadline)?;
        let Some(Data::Order(sorted)) = column.as_ref().map(|column| &column.data) else { return Ok(None) };
        Ok(Some(sorted.page(order, filter, k, rows.live(), deadline)?))
    }

    /// The same with no filter, if the column is ready. It never waits.
    pub fn ordered_now(&self, rows: &R, order: &OrderBy, k: usize) -> Option<Vec<(Number, Label)>> {
        let spec = rows.declared().spec(Kind::Order, order.key.clone());
        let Data::Order(sorted) = &self.cache.at(&spec, rows.sequence(), Instant::now())?.data else {
            return None;
        };
        sorted.page(order, None, k, rows.live(), None).ok()
    }

    /// The rarity of terms and the mean length are those among the points that pass `corpus`.
    pub fn rank_text(
        &self,
        rows: &R,
        rank: &TextRank,
        corpus: Option<&Predicate>,
        search: Search,
    ) -> Result<Vec<Hit>, R::Error> {
        self.read_texts(rows, &rank.key, search.deadline, |texts| {
            texts.rank(rank, corpus, &search, rows.live(), |label| rows.id(label))
        })
    }

    /// Whether one of the points that pass `among` has a word under the key.
    pub fn has_words(
        &self,
        rows: &R,
        key: &Key,
        among: Option<&Predicate>,
        deadline: Option<Instant>,
    ) -> Result<bool, R::Error> {
        self.read_texts(rows, key, deadline, |texts| texts.has_words(among, rows.live()))
    }

    fn read_texts<T>(
        &self,
        rows: &R,
        key: &Key,
        deadline: Option<Instant>,
        read: impl FnOnce(&TextColumn) -> Result<T, IndexError>,
    ) -> Result<T, R::Error> {
        let column = self.column(rows, Kind::Texts, key, deadline)?;
        let Some(Data::Texts(texts)) = column.as_ref().map(|column| &column.data) else {
            return Err(IndexError::TextFull { bytes_max: self.budget.bytes_max() }.into());
        };
        Ok(read(texts)?)
    }
}
