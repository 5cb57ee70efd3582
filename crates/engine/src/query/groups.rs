//! The best hits of the best groups.
//!
//! Hits are dealt to their groups in the order of the ranking, a page at a time. Each later page is
//! filtered down to the points that could still change the answer, so a few large groups cost little and
//! the result is that of grouping the whole ranking.

use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::filter::{Condition, Json, Key, Term, Test};
use truenear_core::limits::{EXCLUDE_IDS_MAX, HITS_MAX, RANK_MAX, REPLY_BYTES_MAX};
use truenear_core::{Filter, Label, Predicate, RequestError};
use truenear_payload::NamedLabels;

use super::facet::text_bytes;
use super::plan::{both, other_than, plan};
use super::run::{List, Method, Node, Run};
use super::{Grouping, Groups, Query, saturated, values};
use crate::error::check_deadline;
use crate::view::View;
use crate::{Collection, Deadline, EngineError, Result};

/// Hits whose keys are in memory at once.
const DEAL_STEP: usize = 64;

impl Collection {
    /// The query's own limit and offset are not used. With prefetches, or under MMR, the groups are those
    /// of one ranking: of points that have the key, with each prefetch's limit multiplied by `size`.
    pub async fn query_groups(&self, query: Query, grouping: Grouping, deadline: Deadline) -> Result<Groups> {
        let (mut run, mut nodes) = plan(&self.0, vec![query.stage], deadline).await?;
        let mut dealer = Dealer::new(grouping);
        if nodes.len() > 1 || matches!(*nodes[0].method, Method::Mmr { .. }) {
            let keyed = self.useful(&run, &dealer).await?;
            widen(&mut nodes, keyed, &dealer);
            let list = run.evaluate(&nodes).await?.remove(0);
            dealer = run.blocking(move |view, deadline| dealer.deal(view, list, deadline)).await?;
        } else {
            dealer = self.deal_pages(&mut run, &nodes[0], dealer).await?;
        }
        let (mut groups, mut all) = (Vec::new(), List::default());
        for (term, list) in dealer.groups {
            groups.push((term, all.hits.len()..all.hits.len() + list.hits.len()));
            all.hits.extend(list.hits);
            all.order_values.extend(list.order_values);
        }
        Ok(Groups { groups, hits: run.reply(vec![(all, query.detail)]).await?.remove(0) })
    }

    async fn deal_pages(&self, run: &mut Run, root: &Node, mut dealer: Dealer) -> Result<Dealer> {
        let (mut page, mut seen) = (root.clone(), Vec::<Label>::new());
        page.limit = dealer.hits_max().saturating_mul(2).saturating_add(16);
        loop {
            page.limit = page.limit.min(RANK_MAX as usize);
            let list = run.evaluate(std::slice::from_ref(&page)).await?.remove(0);
            let is_last = list.hits.len() < page.limit;
            seen.extend(list.hits.iter().map(|hit| hit.label));
            dealer = run.blocking(move |view, deadline| dealer.deal(view, list, deadline)).await?;
            if is_last || dealer.is_done() {
                return Ok(dealer);
            }
            RequestError::check_limit(
                "the number of points ranked to fill the groups",
                seen.len(),
                EXCLUDE_IDS_MAX,
            )?;
            let (useful, dealt) = (self.useful(run, &dealer).await?, seen.clone());
            let unseen = run.blocking(move |_, _| Ok(other_than(dealt))).await?;
            page.filter = both(both(root.filter.clone(), Some(useful)), unseen);
            page.limit *= 2;
        }
    }

    async fn useful(&self, run: &Run, dealer: &Dealer) -> Result<Arc<Predicate>> {
        let filter =
            Filter { must: vec![Condition::field(dealer.key.clone(), dealer.useful())], ..Filter::default() };
        let lowering = self.0.lower(&run.view, vec![Arc::new(filter)], NamedLabels::default(), run.deadline);
        Ok(Arc::new(lowering.await?.remove(0)))
    }
}

fn widen(nodes: &mut [Node], keyed: Arc<Predicate>, dealer: &Dealer) {
    for node in nodes {
        node.filter = both(node.filter.take(), Some(keyed.clone()));
        node.limit = match (node.parent, &*node.method) {
            (Some(_), _) => node.limit.saturating_mul(dealer.size),
            (None, Method::Mmr { candidates, .. }) => candidates.unwrap_or(dealer.hits_max()),
            (None, _) => usize::MAX,
        };
    }
}

struct Dealer {
    key: Key,
    groups_max: usize,
    size: usize,
    /// In the order in which they were opened.
    groups: Vec<(Term, List)>,
    places: HashMap<Term, usize>,
    hit_count: usize,
    text_bytes: usize,
}

fn keys_of(values: &[&Json]) -> Vec<Term> {
    let key = |value: &&Json| value.as_term().filter(|term| !matches!(term, Term::Bool(_)));
    values.iter().map(key).collect::<Option<_>>().unwrap_or_default()
}

impl Dealer {
    fn new(Grouping { key, groups, size }: Grouping) -> Self {
        let (groups_max, size) = (saturated(groups), saturated(size));
        Self {
            key,
            groups_max,
            size,
            groups: Vec::new(),
            places: HashMap::new(),
            hit_count: 0,
            text_bytes: 0,
        }
    }

    fn hits_max(&self) -> usize {
        self.groups_max.saturating_mul(self.size)
    }

    fn is_done(&self) -> bool {
        self.hit_count == self.hits_max()
    }

    /// What a point's keys must pass for it to open a group or to join one.
    fn useful(&self) -> Test {
        let keys = |are_full: bool| {
            let chosen =
                self.groups.iter().filter(move |(_, list)| (list.hits.len() == self.size) == are_full);
            chosen.map(|(term, _)| term.clone()).collect()
        };
        if self.groups.len() < self.groups_max { Test::Except(keys(true)) } else { Test::AnyOf(keys(false)) }
    }

    /// `list` continues the ranking. Blocks.
    fn deal(mut self, view: &View, list: List, deadline: Deadline) -> Result<Self> {
        let mut dealt = hashbrown::HashSet::new();
        let places: Vec<usize> =
            (0..list.hits.len()).filter(|&at| dealt.insert(list.hits[at].label)).collect();
        for places in places.chunks(DEAL_STEP) {
            check_deadline(deadline)?;
            if self.is_done() {
                break;
            }
            let labels: Vec<_> = places.iter().map(|&at| list.hits[at].label).collect();
            let mut keys = vec![Vec::new(); labels.len()];
            values::each(view, &labels, &self.key, |at, values| {
                keys[at] = keys_of(values);
                Ok(())
            })?;
            for (&at, keys) in places.iter().zip(keys) {
                keys.into_iter().for_each(|key| self.add(key, &list, at));
            }
            RequestError::check_size("the keys of the groups", self.text_bytes, REPLY_BYTES_MAX)?;
            if self.hit_count > HITS_MAX {
                return Err(EngineError::TooManyHits);
            }
        }
        Ok(self)
    }

    fn add(&mut self, key: Term, list: &List, at: usize) {
        if self.groups.len() < self.groups_max && !self.places.contains_key(&key) {
            self.text_bytes += text_bytes(&key);
            self.places.insert(key.clone(), self.groups.len());
            self.groups.push((key.clone(), List::default()));
        }
        let Some(&place) = self.places.get(&key) else { return };
        let (group, hit) = (&mut self.groups[place].1, list.hits[at]);
        // A point may name one group twice.
        if group.hits.len() < self.size && group.hits.last() != Some(&hit) {
            group.hits.push(hit);
            group.order_values.extend(list.order_values.get(at));
            self.hit_count += 1;
        }
    }
}
