//! Every pair within the threshold, and the graph of nearest neighbours. Both come in the order of their first ids.

use truenear_core::limits::RANK_MAX;
use truenear_table::{Hit, Query};

use super::{Compared, DEPTHS};
use crate::Result;
use crate::jobs::Pairs;

/// Takes some of a point's hits.
type Emit<'a> = &'a mut dyn FnMut(u32, &[Hit]) -> Result<()>;

impl Compared<'_> {
    pub fn find_neighbours(&self, k: u32, pairs: &Pairs) -> Result<()> {
        if self.threshold.is_none() {
            pairs.reserve(self.labels.len() * self.labels.len().min(k as usize));
        }
        self.search_all(
            k + 1,
            |point| self.query(point),
            |found| {
                found.iter().try_for_each(|&(point, hits)| {
                    let others = self.points_of(hits).filter(|&(other, _)| other != point);
                    pairs.extend(self.job, point, others.take(k as usize))
                })
            },
        )
    }

    /// Both of its points find a pair, and the one with the lower id reports it.
    pub fn find_pairs(&self, pairs: &Pairs) -> Result<()> {
        let mut emit = |point: u32, hits: &[Hit]| {
            pairs.extend(self.job, point, self.points_of(hits).filter(|&(other, _)| other > point))
        };
        self.search_all(
            DEPTHS[0],
            |point| self.query(point),
            |found| self.complete(found, &DEPTHS, &mut emit),
        )
    }

    /// Emits all the hits of each point in turn. `found` has those of a search for `depths[0]`.
    fn complete(&self, found: &[(u32, &[Hit])], depths: &[u32], emit: Emit) -> Result<()> {
        let is_whole = |hits: &[Hit]| hits.len() < depths[0] as usize;
        let Some(&deeper) = depths.get(1) else {
            return found.iter().try_for_each(|&(point, hits)| {
                emit(point, hits)?;
                if is_whole(hits) { Ok(()) } else { self.page_on(point, hits, emit) }
            });
        };
        let crowded: Vec<_> =
            found.iter().filter(|(_, hits)| !is_whole(hits)).map(|&(point, _)| point).collect();
        let mut whole = found.iter().filter(|(_, hits)| is_whole(hits)).peekable();
        let mut emit_in_order = |point: u32, hits: &[Hit]| {
            while let Some(&(earlier, its_hits)) = whole.next_if(|&&(other, _)| other < point) {
                emit(earlier, its_hits)?;
            }
            emit(point, hits)
        };
        let complete = |found: &[(u32, &[Hit])]| self.complete(found, &depths[1..], &mut emit_in_order);
        self.search(&crowded, deeper, |point| self.query(point), complete)?;
        whole.try_for_each(|&(point, hits)| emit(point, hits))
    }

    /// Emits the hits that follow `first`, by searches that each leave out all that were found before.
    fn page_on(&self, point: u32, first: &[Hit], emit: Emit) -> Result<()> {
        let rows = |hits: &[Hit]| -> Vec<_> {
            self.points_of(hits).map(|(other, _)| self.rows[other as usize]).collect()
        };
        let (mut seen, mut is_whole) = (rows(first), false);
        while !is_whole {
            let query = Query { exclude: Some(seen[..].into()), ..self.query(point) };
            self.search(
                &[point],
                RANK_MAX,
                |_| query.clone(),
                |found| {
                    let (_, hits) = found[0];
                    is_whole = hits.len() < RANK_MAX as usize;
                    seen.extend(rows(hits));
                    emit(point, hits)
                },
            )?;
        }
        Ok(())
    }
}
