//! The column of the key that tells tenants apart, by which a table groups its rows.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::Words;

use super::{FilterIndex, PayloadSource};
use crate::column::Data;

impl<R: PayloadSource> FilterIndex<R> {
    /// The layers of codes that a `match` on the tenant key tests in this view, if there is such a key and its column is
    /// ready. It never waits.
    pub fn tenant_layers(&self, rows: &R) -> Option<Arc<[Words]>> {
        let column = self.cache.at(rows.declared().tenant.as_ref()?, rows.sequence(), Instant::now())?;
        if let Data::Terms(terms) = &column.data { Some(terms.layers().cloned().collect()) } else { None }
    }
}
