//! Qdrant's strict mode: a collection's own limits on each request, on their rate and on its size.
//!
//! Only Qdrant's protocol asks for these checks. The errors have the words that its clients know.

mod filters;

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use truenear_core::{Filter, PointBatch, Query, Selector};

use crate::view::View;
use crate::view::rules::{Enforced, StrictMode};
use crate::{Collection, EngineError, Result, Write};

/// The time that rates are given for, and how much of its rate a quiet collection may use at once.
const MINUTE: Duration = Duration::from_secs(60);

/// The checks of a collection whose strict mode is on.
pub struct Strict {
    enforced: Arc<Enforced>,
    view: Arc<View>,
}

impl Collection {
    pub fn strict(&self) -> Result<Option<Strict>> {
        let view = self.0.view()?;
        Ok(view.rules.strict.clone().map(|enforced| Strict { enforced, view }))
    }
}

fn refusal(problem: impl Into<String>, help: impl Into<String>) -> EngineError {
    EngineError::Strict { problem: problem.into(), help: help.into() }
}

fn at_most<T: PartialOrd + Display>(name: &str, value: T, limit: Option<T>) -> Result<()> {
    let Some(limit) = limit.filter(|limit| value > *limit) else { return Ok(()) };
    let help = format!("Reduce \"{name}\" to {limit} or less.");
    Err(refusal(format!("Limit exceeded {value} > {limit} for \"{name}\""), help))
}

/// Counts `cost` against a rate, by the generic cell rate algorithm.
fn charge(kind: &'static str, until: &Mutex<Instant>, limit: Option<u64>, cost: u64) -> Result<()> {
    let Some(limit) = limit else { return Ok(()) };
    if cost > limit {
        // No wait would let it through, so a client must not be told to try again.
        let problem =
            format!("{kind} rate limit exceeded: the request counts as {cost}, and a minute allows {limit}");
        return Err(refusal(problem, "Split the request."));
    }
    let (until, now) = (&mut *until.lock(), Instant::now());
    let next = now.max(*until) + MINUTE.mul_f64(cost as f64 / limit as f64);
    if next > now + MINUTE {
        return Err(EngineError::StrictRate { kind, limit });
    }
    *until = next;
    Ok(())
}

impl Strict {
    fn mode(&self) -> &StrictMode {
        &self.enforced.mode
    }

    pub fn check_timeout(&self, seconds: u64) -> Result<()> {
        at_most("timeout", seconds, self.mode().max_timeout)
    }

    pub fn check_limit(&self, limit: u64) -> Result<()> {
        at_most("limit", limit, self.mode().max_query_limit)
    }

    pub fn check_batch(&self, queries: usize) -> Result<()> {
        at_most("search batch size", queries as u64, self.mode().search_max_batchsize)
    }

    /// Checks how a search or a count is asked to run. These limits hold although the options cost nothing here.
    pub fn check_tuning(&self, exact: bool, hnsw_ef: Option<u64>, oversampling: Option<f64>) -> Result<()> {
        if exact && self.mode().search_allow_exact == Some(false) {
            return Err(refusal("Exact search disabled!", "Set exact=false."));
        }
        at_most("hnsw_ef", hnsw_ef.unwrap_or(0), self.mode().search_max_hnsw_ef)?;
        at_most("oversampling", oversampling.unwrap_or(0.0), self.mode().search_max_oversampling)
    }

    /// Checks a scroll, a count, a facet or a distance matrix, and counts it.
    pub fn admit_read(&self, limit: u64, filter: Option<&Filter>) -> Result<()> {
        self.check_stage(limit, filter)?;
        self.check_tenant(filter)?;
        self.count_reads(1)
    }

    /// Checks each query and prefetch of a request, and counts the queries.
    pub fn admit_queries(&self, queries: &[Query]) -> Result<()> {
        for query in queries {
            self.check_tenant(query.filter.as_deref())?;
            for stage in query.stages() {
                self.check_stage(stage.k, stage.filter.as_deref())?;
                let mut others = stage.corpus.iter().chain(stage.rank.filters());
                others.try_for_each(|filter| self.check_stage(0, Some(filter)))?;
            }
        }
        self.count_reads(queries.len() as u64)
    }

    fn check_stage(&self, limit: u64, filter: Option<&Filter>) -> Result<()> {
        self.check_limit(limit)?;
        filter.map_or(Ok(()), |filter| self.check_filter(filter, self.mode().unindexed_filtering_retrieve))
    }

    pub fn count_reads(&self, reads: u64) -> Result<()> {
        charge("Read", &self.enforced.read_until, self.mode().read_rate_limit, reads)
    }

    /// Checks the writes of a request, and counts the points that they name. A write by filter counts as one.
    pub fn admit_writes<'a>(&self, writes: impl IntoIterator<Item = &'a Write>) -> Result<()> {
        let mut cost = 0;
        for write in writes {
            if let Some(filter) = write.filter() {
                self.check_filter(filter, self.mode().unindexed_filtering_update)?;
            }
            let named =
                match write {
                    Write::Upsert(points, _) | Write::UpsertIf(points, _) => {
                        self.check_points("upsert limit", points)?
                    }
                    Write::UpdateVectors(points, _) => self.check_points("update limit", points)?,
                    Write::Delete(points)
                    | Write::EditPayloads(points, _)
                    | Write::DeleteVectors(points, _) => {
                        if let Selector::Ids(ids) | Selector::Existing(ids) = points { ids.len() } else { 1 }
                    }
                };
            self.check_room(write)?;
            cost += named.max(1) as u64;
        }
        charge("Write", &self.enforced.written_until, self.mode().write_rate_limit, cost)
    }

    /// Gives their number.
    fn check_points(&self, name: &str, points: &PointBatch) -> Result<usize> {
        let StrictMode { upsert_max_batchsize, multivector_config, sparse_config, .. } = self.mode();
        at_most(name, points.ids.len() as u64, *upsert_max_batchsize)?;
        for column in &points.vectors {
            if let Some(limit) = multivector_config.as_ref().and_then(|limits| limits.get(&column.field)) {
                let longest = column.runs().map(|(_, rows)| rows.len() as u64).max().unwrap_or(0);
                at_most(&format!("vectors in multivector '{}'", column.field), longest, limit.max_vectors)?;
            }
        }
        for column in &points.sparse {
            if let Some(limit) = sparse_config.as_ref().and_then(|limits| limits.get(&column.field)) {
                let longest = column.vectors.iter().map(|(_, vector)| vector.len() as u64).max().unwrap_or(0);
                at_most(&format!("indices in sparse vector '{}'", column.field), longest, limit.max_length)?;
            }
        }
        Ok(points.ids.len())
    }

    /// As in Qdrant, the write that reaches a size is taken, and later ones that could add to it are not.
    fn check_room(&self, write: &Write) -> Result<()> {
        let (mode, held) = (self.mode(), self.view.totals);
        let points = ("points count", held.points, mode.max_points_count, "");
        let vectors =
            ("vector storage size", held.vector_bytes, mode.max_collection_vector_size_bytes, " bytes");
        let payloads =
            ("payload storage size", held.payload_bytes, mode.max_collection_payload_size_bytes, " bytes");
        let sizes = match write {
            Write::Upsert(..) | Write::UpsertIf(..) => vec![points, vectors, payloads],
            Write::UpdateVectors(..) => vec![vectors],
            Write::EditPayloads(_, edit) if edit.can_add() => vec![payloads],
            Write::EditPayloads(..) | Write::Delete(_) | Write::DeleteVectors(..) => Vec::new(),
        };
        sizes.into_iter().try_for_each(|(name, held, limit, unit)| match limit {
            Some(limit) if held >= limit => {
                Err(refusal(format!("Max {name} limit of {limit}{unit} reached!"), "Delete some points."))
            }
            _ => Ok(()),
        })
    }
}
