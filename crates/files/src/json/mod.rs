//! JSON Lines and JSON arrays. A row is an object, whose keys are its columns, or a bare vector.

mod columns;
mod scan;

use std::borrow::Cow;
use std::iter;
use std::sync::Arc;

use serde_json::value::RawValue;
use truenear_core::Members;

use self::scan::Scanner;
pub use self::scan::begins_json;
use crate::RowFault;
use crate::context::Context;
use crate::json_text::{items, syntax};
use crate::layout::{Layout, NAMED_PREFIX, SPARSE_PREFIX};
use crate::record::{COLUMNS_MAX, PAYLOAD_COLUMN, Record, Row, Rows};
use crate::vector::{Spelling, is_sparse, read_dense};
use crate::window::Window;

pub fn rows(window: Window, context: Arc<Context>) -> Rows {
    let mut scanner = Scanner::new(window, Parser { context, last: None });
    Box::new(iter::from_fn(move || scanner.next().transpose().map(|entry| Ok(vec![entry?]))))
}

struct Parser {
    context: Arc<Context>,
    /// The last row's layout, which most rows share, and whether it had an object of named vectors.
    last: Option<(Layout, bool)>,
}

impl Parser {
    fn row(&mut self, json: &str) -> Result<Row, RowFault> {
        if json.starts_with('[') {
            let vector = read_dense(Spelling::Text(json, false), self.context.options.vector_bytes)?;
            return Row::bare(vector.ok_or(RowFault::NoVector)?, &self.context);
        }
        let mut members = Object::parse(json)?;
        // A record of Qdrant's client has these beside its `payload`, which they would otherwise push one level down.
        if members.0.iter().any(|(name, _)| name == PAYLOAD_COLUMN) {
            members.0.retain(|(name, value)| {
                !["shard_key", "order_value"].contains(&&**name) || value.get() != "null"
            });
        }
        let has_named = members.flatten(NAMED_PREFIX, |json| json.starts_with('[') || is_sparse(json));
        if self.context.options.vector_column.is_none()
            && members.0.iter().any(|(name, value)| name == "sparse" && value.get().contains("indices"))
        {
            members.flatten(SPARSE_PREFIX, is_sparse);
        }
        let names = || members.0.iter().map(|(name, _)| name);
        let fits = |(last, had_named): &(Layout, bool)| {
            *had_named == has_named && names().eq(&last.names[..last.stored()])
        };
        let last = match self.last.take().filter(fits) {
            Some(last) => last,
            None => (Layout::find(names().cloned().collect(), &self.context, has_named)?, has_named),
        };
        self.last.insert(last).0.row(&members)
    }
}

struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    fn parse(json: &'a str) -> Result<Self, RowFault> {
        if !json.starts_with('{') {
            return Err(RowFault::NotARow);
        }
        // A key and its value take five bytes at the least, so only a long row is counted.
        if json.len() > 5 * COLUMNS_MAX && items(json).nth(COLUMNS_MAX).is_some() {
            return Err(RowFault::TooManyCells(COLUMNS_MAX));
        }
        serde_json::from_str(json).map(|Members(members)| Self(members)).map_err(syntax)
    }

    /// Makes a column of each member of the object that `prefix` names, if they are all vectors or null. `false` if
    /// there is no such object.
    fn flatten(&mut self, prefix: &str, is_vector: impl Fn(&str) -> bool) -> bool {
        let Some(at) = self.0.iter().position(|(name, _)| name == prefix.trim_end_matches('.')) else {
            return false;
        };
        let fits = |(_, value): &(String, &RawValue)| is_vector(value.get()) || value.get() == "null";
        let Some(named) = Self::parse(self.0[at].1.get()).ok().filter(|named| named.0.iter().all(fits))
        else {
            return false;
        };
        self.0.splice(at..=at, named.0.into_iter().map(|(field, value)| (format!("{prefix}{field}"), value)));
        true
    }
}

impl Record for Object<'_> {
    fn json(&self, column: usize) -> Cow<'_, str> {
        self.0[column].1.get().into()
    }
}
