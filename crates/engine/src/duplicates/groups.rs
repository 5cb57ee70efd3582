//! The groups that the pairs join, without the pairs themselves.
//!
//! A group of n copies has n² pairs. So the points of a large group search only among the points outside it.

use std::cell::RefCell;
use std::iter::{once, successors};
use std::sync::Arc;

use truenear_core::Predicate;
use truenear_core::limits::RANK_MAX;
use truenear_table::{Hit, Query};

use super::{Compared, DEPTHS};
use crate::Result;
use crate::jobs::Pairs;

/// A group with this many points gets a filter of its own.
const LARGE_GROUP: u32 = 256;

/// Disjoint sets of points.
struct Groups {
    /// A group's root is its own parent, and is its lowest point.
    parents: Vec<u32>,
    /// Links each group's points in a circle.
    next: Vec<u32>,
    /// By root.
    sizes: Vec<u32>,
    /// By root, the hits of the searches that were not deep enough since the group's filter was made.
    spent: Vec<u32>,
    /// For a point of a large group, a filter that leaves out so many points of that group.
    outside: Vec<Option<(Arc<Predicate>, u32)>>,
}

impl Groups {
    fn new(points: usize) -> Self {
        let each: Vec<_> = (0..points as u32).collect();
        Self {
            parents: each.clone(),
            next: each,
            sizes: vec![1; points],
            spent: vec![0; points],
            outside: vec![None; points],
        }
    }

    fn root(&mut self, point: u32) -> usize {
        let mut at = point as usize;
        while self.parents[at] as usize != at {
            self.parents[at] = self.parents[self.parents[at] as usize];
            at = self.parents[at] as usize;
        }
        at
    }

    fn join(&mut self, a: u32, b: u32) {
        let (a, b) = (self.root(a), self.root(b));
        if a != b {
            self.parents[a.max(b)] = a.min(b) as u32;
            self.sizes[a.min(b)] += self.sizes[a.max(b)];
            self.next.swap(a, b);
        }
    }

    /// The points of this point's group, in no order.
    fn members(&self, point: u32) -> Vec<u32> {
        successors(Some(point), |&at| Some(self.next[at as usize]).filter(|&next| next != point)).collect()
    }
}

impl Compared<'_> {
    /// Pairs each group's lowest point with every one of its points, and gives the number of groups.
    pub fn find_groups(&self, pairs: &Pairs) -> Result<u64> {
        let groups = RefCell::new(Groups::new(self.labels.len()));
        let query = |point: u32| {
            let own = groups.borrow().outside[point as usize].as_ref().map(|(filter, _)| filter.clone());
            Query { filter: own.or_else(|| self.filter.clone()), ..self.query(point) }
        };
        self.search_all(DEPTHS[0], query, |found| {
            let mut crowded = self.join(&mut groups.borrow_mut(), found, DEPTHS[0]);
            for k in DEPTHS[1..].iter().copied().chain(std::iter::repeat(RANK_MAX)) {
                if crowded.is_empty() {
                    break;
                }
                self.search(&std::mem::take(&mut crowded), k, query, |found| {
                    crowded.extend(self.join(&mut groups.borrow_mut(), found, k));
                    Ok(())
                })?;
            }
            Ok(())
        })?;
        let (groups, mut count) = (groups.into_inner(), 0);
        for (root, (&parent, &size)) in (0..).zip(groups.parents.iter().zip(&groups.sizes)) {
            if parent == root && size > 1 {
                let mut members = groups.members(root);
                members.sort_unstable();
                pairs.extend(self.job, root, members.into_iter().map(|member| (member, 0.0)))?;
                count += 1;
            }
        }
        Ok(count)
    }

    /// Joins each point with its hits, and gives the points that found all `k`, and so may have more.
    fn join(&self, groups: &mut Groups, found: &[(u32, &[Hit])], k: u32) -> Vec<u32> {
        for &(point, hits) in found {
            self.points_of(hits).for_each(|(other, _)| groups.join(point, other));
        }
        let crowded: Vec<_> =
            found.iter().filter(|(_, hits)| hits.len() == k as usize).map(|it| it.0).collect();
        for &point in &crowded {
            let root = groups.root(point);
            let (size, left_out) =
                (groups.sizes[root], groups.outside[point as usize].as_ref().map_or(0, |it| it.1));
            groups.spent[root] = groups.spent[root].saturating_add(k);
            // A filter takes time in proportion to its group, so it is made anew only once hits have taken as long.
            if size >= LARGE_GROUP && size > left_out && groups.spent[root] >= size {
                groups.spent[root] = 0;
                let members = groups.members(point);
                let filter = Arc::new(self.outside(&members));
                members.iter().for_each(|&at| groups.outside[at as usize] = Some((filter.clone(), size)));
            }
        }
        crowded
    }

    fn outside(&self, members: &[u32]) -> Predicate {
        let mut labels: Vec<_> = members.iter().map(|&member| self.labels[member as usize]).collect();
        labels.sort_unstable();
        let others = Predicate::Not(Box::new(Predicate::Labels(labels.into())));
        Predicate::All(self.filter.clone().map(Predicate::Shared).into_iter().chain(once(others)).collect())
    }
}
