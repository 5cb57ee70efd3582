//! Facets: how many points have each value under a key.

use std::cmp::Reverse;

use hashbrown::HashMap;
use parking_lot::Mutex;
use truenear_core::filter::{Json, Key, Term};
use truenear_core::limits::{FACET_VALUES_MAX, REPLY_BYTES_MAX};
use truenear_core::{Facet, Predicate, RequestError, work};

use super::values;
use crate::error::check_deadline;
use crate::view::View;
use crate::{Collection, Deadline, Result};

impl Collection {
    /// The commonest values with their exact counts, and of equally common ones the lowest first.
    pub async fn facet(&self, facet: Facet, deadline: Deadline) -> Result<Vec<(Term, u64)>> {
        let Facet { key, filter, limit } = facet;
        let (view, predicate) = self.pin(filter, deadline).await?;
        let (state, limit) = (self.0.clone(), limit.try_into().unwrap_or(usize::MAX));
        work::run(move || {
            let counts = match state.filter_index.facet(&view, &key, &predicate, limit, deadline)? {
                Some(counts) => counts,
                None => count_in_payloads(&view, &key, &predicate, limit, deadline)?,
            };
            let text_bytes = counts.iter().map(|(term, _)| term.text_bytes()).sum();
            check_size(counts.len(), text_bytes)?;
            work::reserve_reply(size_of_val(&counts[..]) + text_bytes)?;
            Ok(counts)
        })
        .await
    }
}

/// For a key whose column does not fit in memory.
fn count_in_payloads(
    view: &View,
    key: &Key,
    predicate: &Predicate,
    limit: usize,
    deadline: Deadline,
) -> Result<Vec<(Term, u64)>> {
    let total = Mutex::new(Tally::new()?);
    work::map(view.labels_passing(predicate)?.0.chunks(values::STEP), |labels| {
        check_deadline(deadline)?;
        let mut tally = Tally::new()?;
        values::each(view, labels, key, |_, values| {
            let usual = |value: &&Json| Some(view.declared.usual(key, value.as_term()?));
            let mut terms: Vec<_> = values.iter().filter_map(usual).collect();
            terms.sort_unstable();
            terms.dedup();
            tally.add(terms.into_iter().map(|term| (term, 1)))
        })?;
        total.lock().add(tally.counts)
    })?;
    let total = total.into_inner();
    let mut counts: Vec<_> = total.counts.into_iter().collect();
    counts.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    counts.truncate(limit);
    Ok(counts)
}

fn check_size(values: usize, text_bytes: usize) -> Result<()> {
    RequestError::check_limit("the number of distinct values in the facet", values, FACET_VALUES_MAX)?;
    Ok(RequestError::check_size("the distinct values of the facet", text_bytes, REPLY_BYTES_MAX)?)
}

struct Tally {
    counts: HashMap<Term, u64>,
    text_bytes: usize,
    memory: work::Held,
}

impl Tally {
    fn new() -> Result<Self> {
        Ok(Self { counts: HashMap::new(), text_bytes: 0, memory: work::hold(0)? })
    }

    fn add(&mut self, counts: impl IntoIterator<Item = (Term, u64)>) -> Result<()> {
        for (term, count) in counts {
            let bytes = term.text_bytes();
            let total = self.counts.entry(term).or_default();
            if *total == 0 {
                self.text_bytes += bytes;
                // The table doubles as it grows, and is copied to be sorted.
                self.memory.grow(bytes + 3 * size_of::<(Term, u64)>())?;
            }
            *total += count;
        }
        check_size(self.counts.len(), self.text_bytes)
    }
}
