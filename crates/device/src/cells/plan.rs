//! Chooses on the host which cells each query reads, for the back ends that do not do so on their device.

use truenear_core::Metric;

use super::{Cells, Centroids};
use crate::codes::{ROUNDING, ordered};

/// The least rows in the seeds of a query for `k` hits.
pub fn seed_rows(k: usize) -> usize {
    (4 * k).max(1024)
}

/// The `count` cells with the highest scores, best first. Of equal ones, the first is better.
#[inline]
pub fn best_cells(scores: &[f32], count: u32) -> Vec<u32> {
    let key = |(&score, cell): (&f32, u32)| u64::from(!ordered(score)) << 32 | u64::from(cell);
    let (mut keys, count): (Vec<_>, _) = (scores.iter().zip(0..).map(key).collect(), count as usize);
    if count < keys.len() {
        keys.select_nth_unstable(count);
        keys.truncate(count);
    }
    keys.sort_unstable();
    keys.iter().map(|&key| key as u32).collect()
}

impl Centroids {
    /// What ranks the cells for a query, which under cosine has unit length.
    #[inline]
    pub fn ranking_metric(&self) -> Metric {
        if self.field.metric.is_distance() { Metric::L2 } else { Metric::Dot }
    }

    pub fn mean(&self) -> Vec<f32> {
        let mut sums = vec![0.0; self.field.dimension as usize];
        self.rows()
            .for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value)));
        sums.into_iter().map(|sum| (sum / f64::from(self.count())) as f32).collect()
    }
}

impl Cells {
    pub fn rows_in(&self, cell: u32) -> usize {
        self.ranges_of(cell).map(|rows| rows.len()).sum()
    }

    /// How many cells to rank in order to find seeds with this many rows. Any seeds give the same answer.
    pub fn seeds_max(&self, rows: usize) -> u32 {
        (4 + 2 * rows as u64 * u64::from(self.count()) / u64::from(self.sealed_rows.max(1))).min(256) as u32
    }

    /// How many of a query's best cells are its seeds: those that it reads first, to have a threshold for the others.
    pub fn seeds(&self, best: &[u32], mut rows: usize) -> usize {
        let is_needed = |&&cell: &&u32| {
            let is_needed = rows > 0;
            rows = rows.saturating_sub(self.rows_in(cell));
            is_needed
        };
        best.iter().take_while(is_needed).count()
    }

    /// For each cell of a centred table, turns a bound on a query's signed score for its centroid into a bound on the
    /// score for any of its rows.
    pub fn reaches(&self, mut bounds: Vec<f32>, query_norm: f64) -> Vec<f32> {
        let per_radius = if self.centroids.field.metric.is_distance() { 1.0 } else { query_norm };
        for (bound, cell) in bounds.iter_mut().zip(0..) {
            let gain = (1.0 + ROUNDING) * per_radius * f64::from(self.radius(cell));
            *bound = ((f64::from(*bound) + gain) as f32).next_up();
        }
        bounds
    }
}

/// The queries that read each cell, so that they share its codes.
pub struct Visits {
    /// Each cell that is read, with where its queries end.
    cells: Vec<(u32, usize)>,
    queries: Vec<u32>,
}

impl Visits {
    /// Takes each query's cells. Cells come in the order in which they are first named, by the queries' first cells and
    /// then their second ones, so that the best tend to be read early.
    pub fn new<'a>(lists: impl Iterator<Item = &'a [u32]> + Clone) -> Self {
        let count = lists.clone().flatten().max().map_or(0, |&cell| cell as usize + 1);
        // For each cell, its best rank, and the number of its queries and later the place of the next.
        let mut tallies = vec![(usize::MAX, 0); count];
        for (rank, &cell) in lists.clone().flat_map(|list| list.iter().enumerate()) {
            let (best, readers) = &mut tallies[cell as usize];
            (*best, *readers) = (rank.min(*best), *readers + 1);
        }
        let mut cells: Vec<_> =
            (0..count as u32).filter(|&cell| tallies[cell as usize].1 > 0).map(|cell| (cell, 0)).collect();
        cells.sort_by_key(|&(cell, _)| tallies[cell as usize].0);
        let mut total = 0;
        for (cell, end) in &mut cells {
            total += std::mem::replace(&mut tallies[*cell as usize].1, total);
            *end = total;
        }
        let mut queries = vec![0; total];
        for (list, query) in lists.zip(0..) {
            for &cell in list {
                let next = &mut tallies[cell as usize].1;
                (queries[*next], *next) = (query, *next + 1);
            }
        }
        Self { cells, queries }
    }

    /// Each cell that is read, with its queries in order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u32])> {
        self.cells
            .iter()
            .scan(0, |start, &(cell, end)| Some((cell, &self.queries[std::mem::replace(start, end)..end])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_cells_come_first_and_ties_go_by_number() {
        let scores = [0.5, -1.0, 2.0, 0.5, f32::NEG_INFINITY];
        assert_eq!(best_cells(&scores, 2), [2, 0]);
        assert_eq!(best_cells(&scores, 9), [2, 0, 3, 1, 4]);
    }

    #[test]
    fn visits_group_queries_by_cell_with_the_best_ranked_cells_first() {
        let lists: [&[u32]; 4] = [&[7, 2, 0], &[], &[2, 5], &[7, 0]];
        let visits = Visits::new(lists.into_iter());
        let expected: [(u32, &[u32]); 4] = [(2, &[0, 2]), (7, &[0, 3]), (0, &[0, 3]), (5, &[2])];
        assert_eq!(visits.iter().collect::<Vec<_>>(), expected);
    }
}
