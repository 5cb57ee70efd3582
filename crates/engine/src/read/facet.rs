//! Facets: how many points have each value under a key.

use std::cmp::Reverse;

use hashbrown::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use truenear_core::filter::Term;
use truenear_core::limits::{FACET_VALUES_MAX, REPLY_BYTES_MAX};
use truenear_core::{Facet, RequestError, work};

use super::values;
use crate::error::check_deadline;
use crate::{Collection, Deadline, Result};

impl Collection {
    /// The commonest values with their exact counts, and of equally common ones the lowest first. It
    /// reads the payload of every point that passes the filter.
    pub async fn facet(&self, facet: Facet, deadline: Deadline) -> Result<Vec<(Term, u64)>> {
        let Facet { key, filter, limit } = facet;
        let (view, predicate) = self.pin(filter, deadline).await?;
        work::run(move || {
            let total = Mutex::new(Tally::default());
            view.labels_passing(&predicate).par_chunks(values::STEP).try_for_each(|labels| {
                check_deadline(deadline)?;
                let mut tally = Tally::default();
                values::each(&view, labels, &key, |_, values| {
                    let mut terms: Vec<_> = values.iter().filter_map(|value| value.as_term()).collect();
                    terms.sort_unstable();
                    terms.dedup();
                    tally.add(terms.into_iter().map(|term| (term, 1)))
                })?;
                total.lock().add(tally.counts)
            })?;
            let mut counts: Vec<_> = total.into_inner().counts.into_iter().collect();
            counts.par_sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
            counts.truncate(limit.try_into().unwrap_or(usize::MAX));
            Ok(counts)
        })
        .await
    }
}

#[derive(Default)]
struct Tally {
    counts: HashMap<Term, u64>,
    text_bytes: usize,
}

impl Tally {
    fn add(&mut self, counts: impl IntoIterator<Item = (Term, u64)>) -> Result<()> {
        for (term, count) in counts {
            let bytes = term.text_bytes();
            let total = self.counts.entry(term).or_default();
            self.text_bytes += if *total == 0 { bytes } else { 0 };
            *total += count;
        }
        RequestError::check_limit(
            "the number of distinct values in the facet",
            self.counts.len(),
            FACET_VALUES_MAX,
        )?;
        Ok(RequestError::check_size("the distinct values of the facet", self.text_bytes, REPLY_BYTES_MAX)?)
    }
}
