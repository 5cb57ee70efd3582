//! Qdrant's way to group a query with prefetches, which has no one whole ranking.
//!
//! The query is asked again without the points that were seen: up to five times for new groups, and then up to five times
//! for those that are not full. A later round may score higher, so all hits are kept, and the best chosen at the end.

use std::cmp::Ordering;

use truenear_core::filter::{Term, Test};
use truenear_core::{Grouping, cost_of_ids, offload};

use super::Grouper;
use crate::query::node::{Method, Node, other_than};
use crate::query::run::{Ranked, Run};
use crate::{Collection, Result};

const ROUNDS: usize = 5;

impl Collection {
    /// `wanted` has no groups yet.
    pub(super) async fn group_rounds(
        &self,
        run: &mut Run,
        nodes: &[Node],
        wanted: &Grouper,
    ) -> Result<Vec<(Term, Ranked)>> {
        let mut all = Grouper::new(Grouping { key: wanted.key.clone(), groups: u64::MAX, size: u64::MAX });
        let (mut best, mut seen) = (Vec::<(Term, Ranked)>::new(), Vec::new());
        let is_full = |(_, ranked): &&(Term, Ranked)| ranked.hits.len() >= wanted.size;
        for is_filling in [false, true] {
            for _ in 0..ROUNDS {
                let unfilled = best.iter().filter(|group| !is_full(group));
                let is_short = unfilled.clone().next().is_some();
                if !is_short && (is_filling || best.len() == wanted.groups_max) {
                    break;
                }
                let test = offload(cost_of_ids(all.groups.len()), || match is_filling {
                    true => Test::AnyOf(unfilled.map(|group| group.0.clone()).collect()),
                    false => {
                        Test::Except(all.groups.iter().filter(is_full).map(|group| group.0.clone()).collect())
                    }
                });
                let keyed = self.having(run, &wanted.key, test).await?;
                let unseen = offload(4 * cost_of_ids(seen.len()), || other_than(seen.clone()));
                let narrowed = |node: &Node| {
                    let limit =
                        node.parent.map_or(wanted.hits_max(), |_| node.limit.saturating_mul(wanted.size));
                    let mut node = Node { limit, ..node.clone() };
                    node.narrow(Some(keyed.clone()));
                    node.narrow(unseen.clone());
                    node
                };
                let ranked = run.ranking_of(nodes.iter().map(narrowed).collect()).await?;
                if ranked.hits.is_empty() {
                    break;
                }
                seen.extend(ranked.hits.iter().map(|hit| hit.label));
                let (method, groups, size) = (nodes[0].method.clone(), wanted.groups_max, wanted.size);
                let assigning = run.on_host(move |view, deadline| {
                    let all = all.assign(view, ranked, 0, deadline)?;
                    Ok((best_of(&all.groups, &method, groups, size), all))
                });
                (best, all) = assigning.await?;
            }
        }
        Ok(best)
    }
}

/// Of equal hits and groups, those that were found first come first.
fn best_of(all: &[(Term, Ranked)], method: &Method, groups: usize, size: usize) -> Vec<(Term, Ranked)> {
    let compare = |(a, at_a): (&Ranked, usize), (b, at_b): (&Ranked, usize)| -> Ordering {
        let (ascending, is_reversed) = match method {
            Method::OrderBy(order) => (a.order_values[at_a].cmp(&b.order_values[at_b]), order.descending),
            _ => (a.hits[at_a].score.total_cmp(&b.hits[at_b].score), !method.scores_are_distances()),
        };
        if is_reversed { ascending.reverse() } else { ascending }
    };
    let sorted = |(key, ranked): &(Term, Ranked)| {
        let mut places: Vec<_> = (0..ranked.hits.len()).collect();
        places.sort_by(|&a, &b| compare((ranked, a), (ranked, b)));
        places.truncate(size);
        let order_values = places.iter().filter_map(|&at| ranked.order_values.get(at).copied()).collect();
        (key.clone(), Ranked { hits: places.iter().map(|&at| ranked.hits[at]).collect(), order_values })
    };
    let mut best: Vec<_> = all.iter().map(sorted).collect();
    best.sort_by(|a, b| compare((&a.1, 0), (&b.1, 0)));
    best.truncate(groups);
    best
}
