//! Searches: planned against one view, run on its device, and answered in flat columns.
//!
//! A small search stays on the caller's thread from end to end, unless it reads payloads from disk.

mod plan;
mod rank;
mod session;

use std::sync::atomic::Ordering::Relaxed;

use truenear_core::limits::{HITS_MAX, RANKED_MAX};
use truenear_core::{BatchOptions, Hits, Queries, SearchBatch, SearchOptions, Target};
use truenear_table::{DeviceError, Found, ListUse, Search};

use self::plan::{Cost, Plan};
pub(crate) use self::rank::explain;
use self::rank::{Ranked, rank, surplus};
use crate::error::check_deadline;
use crate::ids::IdTable;
use crate::ivf::ProbeCounts;
use crate::read::fetch::fetch;
use crate::{Collection, Deadline, EngineError, Result, offload};

/// Hits that can be copied for the work of looking one id up.
pub(crate) const HITS_A_UNIT: usize = 32;

impl Collection {
    /// One query, whose own fault is the error.
    pub async fn search(&self, target: Target, options: SearchOptions, deadline: Deadline) -> Result<Hits> {
        let batch =
            SearchBatch { queries: Queries::Listed(vec![target]), options: BatchOptions::Shared(options) };
        let mut hits = self.search_batch(batch, deadline).await?;
        hits.queries[0].error.take().map_or(Ok(hits), |error| Err((*error).into()))
    }

    /// Every query sees the same version of the collection. A bad one harms no other.
    pub async fn search_batch(&self, batch: SearchBatch, deadline: Deadline) -> Result<Hits> {
        check_deadline(deadline)?;
        batch.check()?;
        let mut plan = self.plan_filtered(batch, deadline).await?;
        let found = run(&mut plan, &self.0.shared.probe_counts, deadline).await?;

        let Plan { view, options, routes, .. } = plan;
        let work = routes.len() + found.iter().map(Found::hit_count).sum::<usize>() / HITS_A_UNIT;
        let Ranked { outcomes, scores, wanted } =
            offload::sized(work, move || rank(routes, &options, &found)).await?;
        Ok(Hits { queries: outcomes, points: fetch(&view, wanted, deadline).await?, scores })
    }

    async fn plan_filtered(&self, batch: SearchBatch, deadline: Deadline) -> Result<Plan> {
        self.0.shared.clients.note();
        let mut plan = self.plan(batch).await?;
        if !plan.filters.is_empty() {
            let (filters, named) = (std::mem::take(&mut plan.filters), std::mem::take(&mut plan.named));
            plan.attach(self.0.lower(&plan.view, filters, named, deadline).await?);
        }
        Ok(plan)
    }

    async fn plan(&self, batch: SearchBatch) -> Result<Plan> {
        let Cost { work, names_ids } = Cost::of(&batch);
        if names_ids {
            return self.0.with_ids(work, move |state, view, ids| Plan::new(state, view, ids, batch)).await;
        }
        let state = self.0.clone();
        offload::sized(work, move || Plan::new(&state, state.view()?, &IdTable::default(), batch)).await
    }
}

/// Runs the parts one after another, so that each knows how many hits it may still find.
async fn run(plan: &mut Plan, counts: &ProbeCounts, deadline: Deadline) -> Result<Vec<Found>> {
    let running = plan.routes.iter().enumerate().filter(|(_, route)| route.is_ok());
    let allowed = HITS_MAX + running.map(|(query, _)| surplus(plan.options.of(query))).sum::<usize>();
    let explain = |error| match error {
        DeviceError::TooManyHits { .. } if allowed > RANKED_MAX => EngineError::TooManyRanked,
        DeviceError::TooManyHits { .. } => EngineError::TooManyHits,
        error => error.into(),
    };
    let mut hits_max = allowed.min(RANKED_MAX);
    let mut all = Vec::with_capacity(plan.parts.len());
    for part in plan.parts.drain(..) {
        let mut found = Found::default();
        if !part.queries.is_empty() {
            let search =
                Search { vectors: part.vectors, queries: part.queries, hits_max, deadline, probing: None };
            let field = &plan.view.fields[part.field];
            let probes = part.probes.inspect(|probes| {
                counts.asked.fetch_add(probes.len() as u64, Relaxed);
            });
            if let Some((probes, ivf)) = probes.zip(field.index.as_ref().and_then(|index| index.ivf.as_ref()))
            {
                found = ivf.search(&field.table, search, probes, ListUse::Quickest).await.map_err(explain)?;
                counts.repeated.fetch_add(found.repeated as u64, Relaxed);
            } else {
                let pending = field.table.search(search)?;
                // Freeing these takes a while, which costs nothing while the device is busy.
                for options in plan.options.as_mut_slice() {
                    (options.filter, options.exclude) = Default::default();
                }
                found = pending.await.map_err(explain)?;
            }
        }
        hits_max = hits_max.saturating_sub(found.hit_count());
        all.push(found);
    }
    Ok(all)
}
