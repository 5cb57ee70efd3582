//! Filters, payload keys and facets from their text.

use std::collections::HashMap;
use std::sync::Arc;

use truenear_core::filter::{Condition, Key};
use truenear_core::limits::FACET_VALUES_MAX;
use truenear_core::{Facet, Filter, FilterError, RequestError};
use truenear_engine::Collection;
use truenear_guard::reserve_for_json;

use crate::{ApiError, Result};

/// The values of a facet that gives no `limit`.
const FACET_LIMIT: u64 = 10;

pub(crate) fn parse_filter(json: Option<&str>) -> Result<Option<Arc<Filter>>> {
    reserve_for_json(json.unwrap_or_default().as_bytes())?;
    Ok(json.map(Filter::parse).transpose()?.map(Arc::new))
}

/// The filter of a delete or a payload edit. It may name only fields that the collection has, since `must_not` of a
/// misspelt one would choose every point.
pub(crate) fn parse_write_filter(collection: &Collection, json: Option<&str>) -> Result<Option<Arc<Filter>>> {
    let filter = parse_filter(json)?;
    for leaf in filter.iter().flat_map(|filter| filter.leaves()) {
        if let Condition::HasVector(field) = leaf {
            collection.schema().check_known(collection.name(), field)?;
        }
    }
    filter.iter().try_for_each(|filter| collection.check_texts(filter))?;
    Ok(filter)
}

/// A payload key that stands outside a filter, in a member of its own.
pub(crate) fn parse_key(member: &str, text: &str) -> Result<Key> {
    Key::parse(text).map_err(|error| match error {
        FilterError::Invalid { problem, .. } => ApiError::malformed(format!("`{member}`"), problem),
        other => other.into(),
    })
}

pub(crate) fn parse_facet(key: &str, filter: Option<&str>, limit: Option<u64>) -> Result<Facet> {
    let limit = limit.unwrap_or(FACET_LIMIT);
    RequestError::check_range("limit", "`limit`", limit, FACET_VALUES_MAX)?;
    Ok(Facet { key: parse_key("key", key)?, filter: parse_filter(filter)?, limit })
}

/// Parses each distinct filter of a batch once, so that its queries share the work of planning it.
#[derive(Default)]
pub(crate) struct BatchFilters(HashMap<String, Option<Arc<Filter>>>);

impl BatchFilters {
    pub fn parse(&mut self, json: Option<&str>) -> Result<Option<Arc<Filter>>> {
        let Some(json) = json else { return Ok(None) };
        if let Some(known) = self.0.get(json) {
            return Ok(known.clone());
        }
        let filter = parse_filter(Some(json))?;
        self.0.insert(json.to_owned(), filter.clone());
        Ok(filter)
    }
}
