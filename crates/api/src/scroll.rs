//! A page of points, in id order or by a payload key.

use std::sync::Arc;

use truenear_core::filter::Number;
use truenear_core::{Cursor, Detail, Filter, Hits, OrderBy, Page, Points, Query, Rank, Scroll};
use truenear_engine::{Collection, Deadline};
use truenear_guard::rest::WithPayload;

use crate::{ApiError, Result};

pub struct PageRequest {
    pub filter: Option<Arc<Filter>>,
    pub limit: Option<u64>,
    pub cursor: Option<String>,
    pub order_by: Option<OrderBy>,
    pub with_payload: WithPayload,
    pub with_vector: bool,
}

impl PageRequest {
    pub fn detail(&self) -> Detail {
        Detail { payload: self.with_payload.is_wanted(), vectors: self.with_vector }
    }

    /// The page, and the cursor of the next one.
    pub async fn read(self, collection: &Collection, deadline: Deadline) -> Result<(Points, Option<String>)> {
        let (detail, Self { filter, limit, cursor, order_by, with_payload, with_vector }) =
            (self.detail(), self);
        let scroll = Scroll { filter, limit: limit.unwrap_or(Scroll::default().limit), cursor: None, detail };
        let Some(order) = order_by else {
            let cursor = cursor.map(|cursor| cursor.parse()).transpose()?;
            let Page { mut points, cursor } =
                collection.scroll(Scroll { cursor, ..scroll }, deadline).await?;
            with_payload.cut(&mut points);
            return Ok((points, cursor.map(|cursor| cursor.to_string())));
        };
        scroll.check()?;
        let order = match cursor {
            Some(cursor) => resume(order, &cursor).ok_or_else(foreign_cursor)?,
            None => order,
        };
        let query = Query {
            rank: Rank::OrderBy(order),
            k: scroll.limit,
            filter: scroll.filter,
            with_payload: detail.payload,
            projection: with_payload.projection(),
            with_vector,
            ..Query::default()
        };
        let Hits { queries, points, .. } = collection.query(query, deadline).await?;
        let last = queries[0].order_values.get(scroll.limit as usize - 1);
        let cursor = last.map(|value| {
            let id = Cursor(points.ids.at(points.len() - 1));
            match value {
                Number::Int(value) => format!("{value}_{id}"),
                Number::Float(value) => format!("{value:e}_{id}"),
            }
        });
        Ok((points, cursor))
    }
}

/// The cursor of an order holds the value and the id of the last point before it.
fn resume(order: OrderBy, cursor: &str) -> Option<OrderBy> {
    let (value, id) = cursor.split_once('_')?;
    let integer = value.parse::<u64>().map(i128::from).or(value.parse::<i64>().map(i128::from));
    let float = || value.parse().ok().filter(|value: &f64| value.is_finite()).map(Number::Float);
    let value = integer.ok().map(Number::Int).or_else(float)?;
    Some(OrderBy { start_from: Some(value), after: Some(id.parse::<Cursor>().ok()?.0), ..order })
}

fn foreign_cursor() -> ApiError {
    ApiError::rule("cursor", "is not one that a scroll with `order_by` gave")
}
