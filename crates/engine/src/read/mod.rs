//! Reads by id and by filter. Each sees one version of the collection.

mod facet;
pub(crate) mod fetch;
mod pool;
pub(crate) mod rows;
pub(crate) mod scroll;
mod value_column;
pub(crate) mod values;

use std::sync::Arc;

use truenear_core::limits::IDS_MAX;
use truenear_core::{Detail, Filter, Ids, Label, Points, cost_of_ids, work};

use self::fetch::{Wanted, fetch};
pub use self::value_column::ValueColumn;
use crate::error::check_deadline;
use crate::ids::NO_LABEL;
use crate::view::View;
use crate::{Collection, Deadline, Result};

impl Collection {
    /// The points in the order asked, without those that do not exist.
    pub async fn get(&self, ids: Ids, detail: Detail, deadline: Deadline) -> Result<Points> {
        check_deadline(deadline)?;
        let (view, mut labels) = self.labels_of(ids).await?;
        labels.retain(|&label| label != NO_LABEL);
        fetch(&view, Wanted::all(labels, detail), deadline).await
    }

    /// Pins a view, and gives each id's label in it, or `NO_LABEL`.
    async fn labels_of(&self, ids: Ids) -> Result<(Arc<View>, Vec<Label>)> {
        let looking = self.with_ids(cost_of_ids(ids.len()), move |_, view, table| {
            ids.check("the number of ids", IDS_MAX)?;
            work::reserve(ids.len() * size_of::<Label>())?;
            let mut labels = vec![NO_LABEL; ids.len()];
            table.look_up(&ids, 0..ids.len(), &mut labels);
            Ok((view, labels))
        });
        looking.await
    }

    /// The exact number of points that pass the filter, or of all points.
    pub async fn count(&self, filter: Option<Arc<Filter>>, deadline: Deadline) -> Result<u64> {
        check_deadline(deadline)?;
        if filter.is_none() && self.scope().is_none() {
            return Ok(self.0.view()?.count as u64);
        }
        let (view, predicate) = self.pin(filter, deadline).await?;
        work::run(move || view.count_passing(&predicate)).await
    }
}
