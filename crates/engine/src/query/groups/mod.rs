//! The best hits of the best groups.
//!
//! Hits are assigned to their groups in the order of the ranking, a page at a time. Each later page is
//! filtered down to the points that could still change the answer, so a few large groups cost little and
//! the result is that of grouping the whole ranking.

mod rounds;

use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::filter::{Condition, Json, Key, Term, Test};
use truenear_core::limits::{EXCLUDE_IDS_MAX, HITS_MAX, RANK_MAX, REPLY_BYTES_MAX};
use truenear_core::{
    Dialect, Filter, Grouping, Groups, Label, Outcome, Predicate, Query, QueryRequest, RequestError,
    cost_of_ids, offload,
};
use truenear_payload::NamedLabels;

use super::node::{Method, Node, other_than, saturated};
use super::plan::{Plan, plan};
use super::reply::Page;
use super::run::{Ranked, Run};
use crate::error::check_deadline;
use crate::read::values;
use crate::view::View;
use crate::{Collection, Deadline, EngineError, Result};

/// Hits whose keys are in memory at once.
const ASSIGN_STEP: usize = 64;
/// A page of up to this many hits is assigned without a move to another thread, as far as so many bytes of payloads go.
const INLINE_HITS_MAX: usize = 512;
const INLINE_BYTES_MAX: u64 = 256 << 10;

impl Collection {
    /// The query's own `k` and `offset` are not used. With prefetches, or under MMR, the
    /// groups are those of one ranking: of points that have the key, with each prefetch's `k` multiplied by `size`.
    /// Under Qdrant's rules, a query with prefetches is asked in [`rounds`] instead.
    pub async fn query_groups(
        &self,
        query: Query,
        dialect: Dialect,
        grouping: Grouping,
        deadline: Deadline,
    ) -> Result<Groups> {
        let Plan { mut run, mut nodes, pages } =
            plan(self, QueryRequest { dialect, ..query.into() }, deadline).await?;
        run.hits_max = usize::MAX;
        // The recall of a search says nothing of the groups that are made from its hits.
        nodes.iter_mut().for_each(|node| node.recall = None);
        let mut grouper = Grouper::new(grouping);
        let is_mmr = matches!(nodes[0].method, Method::Mmr { .. });
        if nodes.len() > 1 && !is_mmr && dialect == Dialect::Qdrant {
            grouper.groups = self.group_rounds(&mut run, &nodes, &grouper).await?;
        } else if nodes.len() > 1 || is_mmr {
            widen(&mut nodes, self.having(&mut run, &grouper.key, grouper.key_test()).await?, &grouper);
            let ranked = run.ranking_of(nodes).await?;
            grouper = run.on_host(move |view, deadline| grouper.assign(view, ranked, 0, deadline)).await?;
            run.lap("group", None);
        } else {
            grouper = self.group_pages(&mut run, &nodes[0], grouper).await?;
        }
        let (mut groups, mut order_values) = (Vec::new(), Vec::new());
        run.hits.clear();
        for (term, group) in grouper.groups {
            groups.push((term, run.keep(&group.hits)?));
            order_values.extend(group.order_values);
        }
        run.outcomes[0] = Outcome { hits: 0..run.hits.len(), order_values, ..Outcome::default() };
        Ok(Groups {
            groups,
            hits: run.reply(&[Page { offset: 0, k: usize::MAX, ..pages[0].clone() }]).await?,
        })
    }

    async fn group_pages(&self, run: &mut Run, root: &Node, mut grouper: Grouper) -> Result<Grouper> {
        let (mut page, mut seen) = (root.clone(), Vec::<Label>::new());
        let mut limit = grouper.hits_max().saturating_mul(2).saturating_add(16);
        loop {
            limit = limit.min(RANK_MAX as usize);
            let ranked = run.ranking_of(vec![Node { limit, ..page }]).await?;
            let is_last = ranked.hits.len() < limit;
            seen.extend(ranked.hits.iter().map(|hit| hit.label));
            let sole_term = self.0.filter_index.sole_terms(&run.view, &grouper.key);
            if let Some(first) = grouper.assign_from_memory(&run.view, &ranked, sole_term) {
                grouper =
                    run.on_host(move |view, deadline| grouper.assign(view, ranked, first, deadline)).await?;
            }
            run.lap("group", None);
            if is_last || grouper.is_done() {
                return Ok(grouper);
            }
            RequestError::check_limit(
                "the number of points ranked to fill the groups",
                seen.len(),
                EXCLUDE_IDS_MAX,
            )?;
            page = root.clone();
            page.narrow(Some(self.having(run, &grouper.key, grouper.key_test()).await?));
            page.narrow(offload(4 * cost_of_ids(seen.len()), || other_than(seen.clone())));
            limit *= 2;
        }
    }

    async fn having(&self, run: &mut Run, key: &Key, test: Test) -> Result<Arc<Predicate>> {
        let filter =
            Arc::new(Filter { must: vec![Condition::field(key.clone(), test)], ..Filter::default() });
        let lowering = self.0.lower(&run.view, vec![filter.clone()], NamedLabels::default(), run.deadline);
        let predicate = Arc::new(lowering.await?.remove(0));
        run.note_origin(&predicate, &filter);
        Ok(predicate)
    }
}

impl Run {
    /// Evaluates the nodes of one query.
    pub(super) async fn ranking_of(&mut self, nodes: Vec<Node>) -> Result<Ranked> {
        self.evaluate(nodes).await?;
        let Outcome { hits, order_values, .. } = std::mem::take(&mut self.outcomes[0]);
        Ok(Ranked { hits: self.hits[hits].to_vec(), order_values })
    }
}

/// Makes one ranking deep enough to fill the groups, and keeps it to the points that have the key.
fn widen(nodes: &mut [Node], keyed: Arc<Predicate>, grouper: &Grouper) {
    for node in nodes {
        node.narrow(Some(keyed.clone()));
        node.limit = match (node.parent, &node.method) {
            (Some(_), _) => node.limit.saturating_mul(grouper.size),
            (None, Method::Mmr { candidates, .. }) => candidates.unwrap_or(grouper.hits_max()),
            (None, _) => usize::MAX,
        };
    }
}

struct Grouper {
    key: Key,
    groups_max: usize,
    size: usize,
    /// In the order in which they were opened.
    groups: Vec<(Term, Ranked)>,
    /// By the usual spelling of each group's key, which is the one that filters go by.
    places: HashMap<Term, usize>,
    hit_count: usize,
    text_bytes: usize,
}

fn keys_of(values: &[&Json]) -> Vec<Term> {
    let key = |value: &&Json| value.as_term().filter(|term| !matches!(term, Term::Bool(_)));
    values.iter().map(key).collect::<Option<_>>().unwrap_or_default()
}

impl Grouper {
    fn new(Grouping { key, groups, size }: Grouping) -> Self {
        let (opened, places, hit_count, text_bytes) = Default::default();
        let (groups_max, size) = (saturated(groups), saturated(size));
        Self { key, groups_max, size, groups: opened, places, hit_count, text_bytes }
    }

    fn hits_max(&self) -> usize {
        self.groups_max.saturating_mul(self.size)
    }

    fn is_done(&self) -> bool {
        self.hit_count == self.hits_max()
    }

    /// What a point's keys must pass for it to open a group or to join one.
    fn key_test(&self) -> Test {
        let keys = |are_full: bool| {
            let chosen =
                self.groups.iter().filter(move |(_, ranked)| (ranked.hits.len() == self.size) == are_full);
            chosen.map(|(term, _)| term.clone()).collect()
        };
        if self.groups.len() < self.groups_max { Test::Except(keys(true)) } else { Test::AnyOf(keys(false)) }
    }

    /// Whether a hit with this key would open a group or join one.
    fn has_room_for(&self, usual: &Term) -> bool {
        match self.places.get(usual) {
            Some(&place) => self.groups[place].1.hits.len() < self.size,
            None => self.groups.len() < self.groups_max,
        }
    }

    /// Does as much of [`Self::assign`] as is quick, and gives the place of the first hit that it leaves. A column
    /// can only rule a hit out, since it does not keep the nulls that bar a point from every group.
    fn assign_from_memory(
        &mut self,
        view: &View,
        ranked: &Ranked,
        sole_term: impl Fn(Label) -> Option<Term>,
    ) -> Option<usize> {
        // In the order of a key, a point may come more than once.
        if ranked.hits.len() > INLINE_HITS_MAX || !ranked.order_values.is_empty() {
            return Some(0);
        }
        let mut bytes = 0;
        for (at, hit) in ranked.hits.iter().enumerate() {
            let usual = sole_term(hit.label).map(|term| view.declared.usual(&self.key, term));
            if self.is_done() || usual.is_some_and(|usual| !self.has_room_for(&usual)) {
                continue;
            }
            let stored = view.slot(hit.label).payload;
            bytes += stored.bytes();
            let cached = (bytes <= INLINE_BYTES_MAX).then(|| view.payloads.read_cached(&[stored])).flatten();
            let Some([payload]) = cached.as_deref() else { return Some(at) };
            self.add_all(view, values::with_values(payload.json(), &self.key, keys_of), ranked, at);
        }
        None
    }

    /// `ranked` continues the ranking, from its `first` hit. Blocks.
    fn assign(mut self, view: &View, ranked: Ranked, first: usize, deadline: Deadline) -> Result<Self> {
        let mut assigned = hashbrown::HashSet::new();
        let places: Vec<usize> =
            (first..ranked.hits.len()).filter(|&at| assigned.insert(ranked.hits[at].label)).collect();
        for places in places.chunks(ASSIGN_STEP) {
            check_deadline(deadline)?;
            if self.is_done() {
                break;
            }
            let labels: Vec<_> = places.iter().map(|&at| ranked.hits[at].label).collect();
            let mut keys = vec![Vec::new(); labels.len()];
            values::each(view, &labels, &self.key, |at, values| {
                keys[at] = keys_of(values);
                Ok(())
            })?;
            for (&at, keys) in places.iter().zip(keys) {
                self.add_all(view, keys, &ranked, at);
            }
            RequestError::check_size("the keys of the groups", self.text_bytes, REPLY_BYTES_MAX)?;
            if self.hit_count > HITS_MAX {
                return Err(EngineError::TooManyHits);
            }
        }
        Ok(self)
    }

    fn add_all(&mut self, view: &View, keys: Vec<Term>, ranked: &Ranked, at: usize) {
        keys.into_iter()
            .for_each(|key| self.add(view.declared.usual(&self.key, key.clone()), key, ranked, at));
    }

    fn add(&mut self, usual: Term, key: Term, ranked: &Ranked, at: usize) {
        if self.groups.len() < self.groups_max && !self.places.contains_key(&usual) {
            self.text_bytes += key.text_bytes();
            self.places.insert(usual.clone(), self.groups.len());
            self.groups.push((key, Ranked::default()));
        }
        let Some(&place) = self.places.get(&usual) else { return };
        let (group, hit) = (&mut self.groups[place].1, ranked.hits[at]);
        // A point may name one group twice.
        if group.hits.len() < self.size && group.hits.last() != Some(&hit) {
            group.hits.push(hit);
            group.order_values.extend(ranked.order_values.get(at));
            self.hit_count += 1;
        }
    }
}
