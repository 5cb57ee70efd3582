//! How a request pins a version of a collection. Every read starts here, so this is where a tenant's scope is applied:
//! to the view, to the ids that are looked up, and to each filter that is lowered against that view.

use std::sync::Arc;

use truenear_core::{Filter, INLINE_COST_MAX, Predicate, cost_of_ids, work};
use truenear_payload::NamedLabels;

use super::{Collection, State};
use crate::ids::ScopedIds;
use crate::view::View;
use crate::{Deadline, Result};

impl Collection {
    /// The current view, within the caller's scope.
    pub(crate) async fn view(&self, deadline: Deadline) -> Result<Arc<View>> {
        let view = self.0.view()?;
        let Some(scope) = self.scope() else { return Ok(view) };
        let lowering = self.0.lower(&view, vec![scope.readable().clone()], NamedLabels::default(), deadline);
        Ok(view.within(Box::pin(lowering).await?.remove(0)))
    }

    /// The same, unless the scope's columns would have to be built or waited for.
    fn view_now(&self) -> Option<Arc<View>> {
        let view = self.0.view().ok()?;
        let Some(scope) = self.scope() else { return Some(view) };
        let lowered = self.0.filter_index.lower_now(&view, &[scope.readable()], &NamedLabels::default());
        Some(view.within(lowered?.remove(0)))
    }

    /// The same, for a thread that may block.
    pub(crate) fn blocking_view(&self) -> Result<Arc<View>> {
        let view = self.0.view()?;
        let Some(scope) = self.scope() else { return Ok(view) };
        let lowered = self.0.filter_index.lower(&view, &[scope.readable()], &NamedLabels::default(), None);
        Ok(view.within(lowered?.remove(0)))
    }

    /// Runs `work` on the current view and the ids that go with it: on this thread if its `cost` is low and no
    /// writer is publishing.
    pub(crate) async fn with_ids<T: Send + 'static>(
        &self,
        cost: usize,
        work: impl FnOnce(&State, Arc<View>, ScopedIds) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if cost <= INLINE_COST_MAX
            && let Some(ids) = self.0.ids.try_read()
            && let Some(view) = self.view_now()
        {
            return work(&self.0, view.clone(), ids.within(view.scope.as_deref()));
        }
        // The scope's columns are built first, so that no writer waits behind the id table for that.
        self.view(None).await?;
        let collection = self.clone();
        let locked = move || {
            let ids = collection.0.ids.read();
            let view = collection.blocking_view()?;
            work(&collection.0, view.clone(), ids.within(view.scope.as_deref()))
        };
        if cost <= INLINE_COST_MAX { work::block(locked).await } else { work::run(locked).await }
    }

    /// Pins a view, and gives the predicate of the points in it that the caller sees and that pass the filter.
    pub(crate) async fn pin(
        &self,
        filter: Option<Arc<Filter>>,
        deadline: Deadline,
    ) -> Result<(Arc<View>, Predicate)> {
        let Some(filter) = filter else {
            return self
                .view(deadline)
                .await
                .map(|view| (view.clone(), view.in_scope(Predicate::Const(true))));
        };
        self.pin_filtered(filter, deadline, 0, |_| ()).await.map(|(view, predicate, ())| (view, predicate))
    }

    /// Pins a view and lowers a filter against it. `also` reads that view's ids, at this `cost`.
    pub(crate) async fn pin_filtered<T: Send + 'static>(
        &self,
        filter: Arc<Filter>,
        deadline: Deadline,
        cost: usize,
        also: impl FnOnce(ScopedIds) -> T + Send + 'static,
    ) -> Result<(Arc<View>, Predicate, T)> {
        let filters = vec![filter.clone()];
        let cost = cost + cost_of_ids(filter.ids().count());
        let pinning = self.with_ids(cost, move |_, view, ids| {
            Ok((view, NamedLabels::resolve([&*filter], |id| ids.get(id)), also(ids)))
        });
        let (view, named, extra) = pinning.await?;
        let predicate = self.0.lower(&view, filters, named, deadline).await?.remove(0);
        Ok((view, predicate, extra))
    }
}
