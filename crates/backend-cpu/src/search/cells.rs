//! A search by cells. Each query reads its best cells first, its seeds, which give it a threshold close to the final one.

use truenear_device::{Batch, CellSearch, Cells, Visits, best_cells, seed_rows};

use super::query::ScanQuery;
use super::scan::{Codes, Scan};
use super::tasks::Task;
use crate::Cpu;
use crate::codes::centroids::{CodedCentroids, Compared, GROUP_VECTORS};
use crate::codes::exact::{norm, signed_score};

/// The seeds of a batch have at least this many rows for each thread.
const THREAD_SEED_ROWS: usize = 256;
/// A row of a probed cell takes about this many times as long as one of a first pass over every row.
const PROBING_COST: f32 = 3.0;

/// The cells that one query reads, best first. An exact one has only its seeds.
pub(super) struct Ranking {
    cells: Vec<u32>,
    seeds: usize,
}

/// How a batch goes by its cells.
pub(super) struct CellPlan<'a> {
    cpu: &'a Cpu,
    cells: &'a Cells,
    coded: &'a CodedCentroids,
    /// For each query of the batch, if they leave cells unread.
    probes: Option<&'a [u32]>,
    /// Each query's share of the rows that keep all threads busy.
    seed_rows: usize,
}

impl<'a> CellPlan<'a> {
    /// `None` if a plain scan is quicker.
    pub fn new(cpu: &'a Cpu, batch: &'a Batch) -> Option<Self> {
        let CellSearch { cells, ref probes, is_forced } = *batch.cells.as_ref()?;
        let (queries, has_first_pass) = (batch.queries.len(), batch.first_pass.is_some());
        let cost = batch.size.read_share * if has_first_pass { PROBING_COST } else { 1.1 };
        let must = is_forced || cells.is_centred;
        let probes = probes.as_deref().filter(|_| must || cost < 1.0);
        let seed_rows = cpu.threads.count() * THREAD_SEED_ROWS / queries.max(1);
        let coded = cpu.ranked.get(&cells.centroids).expect("a search codes its centroids first");
        (must || probes.is_some() || has_first_pass).then_some(Self { cpu, cells, coded, probes, seed_rows })
    }

    pub fn leaves_cells(&self, query: &ScanQuery) -> bool {
        self.probes.is_some_and(|probes| probes[query.index] < self.cells.count())
    }

    /// Takes up to [`GROUP_VECTORS`].
    #[inline(always)]
    pub fn rank(&self, queries: &mut [ScanQuery]) -> Vec<Ranking> {
        debug_assert!(queries.len() <= GROUP_VECTORS);
        let compared = self.coded.compare(&queries.iter().map(|query| &query.values[..]).collect::<Vec<_>>());
        let mut rankings = Vec::with_capacity(queries.len());
        for (query, compared) in queries.iter_mut().zip(compared) {
            let seed_rows = self.seed_rows.max(seed_rows(query.top.k));
            let cells = match self.probes {
                Some(probes) if self.cells.is_centred => {
                    self.rank_exactly(query, &compared, probes[query.index])
                }
                Some(probes) => best_cells(&compared.estimates(0.0), probes[query.index]),
                None => best_cells(&compared.estimates(0.0), self.cells.seeds_max(seed_rows)),
            };
            rankings.push(Ranking { seeds: self.cells.seeds(&cells, seed_rows), cells });
            if self.cells.is_centred {
                query.reaches = self.cells.reaches(compared.score_bounds(), norm(&query.values));
            }
        }
        rankings
    }

    /// Codes cannot tell the cells of a tight cluster apart, so this scores each centroid that may be among the best.
    #[inline(always)]
    fn rank_exactly(&self, query: &ScanQuery, compared: &Compared, probes: u32) -> Vec<u32> {
        let (centroids, least) = (&self.cells.centroids, compared.estimates(-1.0));
        let cut = best_cells(&least, probes).last().map_or(f32::MIN, |&cell| least[cell as usize]);
        let mut scores = compared.estimates(1.0);
        for (score, centroid) in scores.iter_mut().zip(centroids.rows()) {
            let is_near = *score >= cut;
            *score = f32::NEG_INFINITY;
            if is_near {
                *score = signed_score(centroids.ranking_metric(), &query.values, centroid);
            }
        }
        best_cells(&scores, probes)
    }

    pub fn search(&self, scan: &Scan, queries: &mut [ScanQuery], mut rankings: Vec<Ranking>) {
        let (cells, all): (_, Vec<u32>) = (self.cells, (0..queries.len() as u32).collect());
        // Where queries share the cells that they probe, seeds have most cells read twice. Only a first pass or skipped
        // cells make up for that.
        let visits: usize = rankings.iter().map(|ranking| ranking.cells.len()).sum();
        if self.probes.is_some()
            && !cells.is_centred
            && scan.batch.first_pass.is_none()
            && visits > cells.count() as usize
        {
            rankings.iter_mut().for_each(|ranking| ranking.seeds = 0);
        }
        let seeds = Visits::new(rankings.iter().map(|ranking| &ranking.cells[..ranking.seeds]));
        scan.run(queries, self.tasks(&seeds), Codes::Full);

        if self.probes.is_none() && !cells.is_centred {
            for (query, ranking) in queries.iter_mut().zip(&rankings) {
                query.searched =
                    ranking.cells[..ranking.seeds].iter().flat_map(|&cell| cells.ranges_of(cell)).collect();
                query.searched.sort_unstable_by_key(|rows| rows.start);
            }
            return scan.run(queries, vec![Task::of_every_row(scan.rows, &all)], Codes::Narrow);
        }
        let work = if self.probes.is_some() { 0 } else { 16 * queries.len() * cells.count() as usize };
        let rest = self
            .cpu
            .threads
            .map(queries.iter().zip(&rankings), work, |(query, ranking)| self.rest(query, ranking));
        let rest = Visits::new(rest.iter().map(Vec::as_slice));
        let mut tasks = self.tasks(&rest);
        tasks.push(Task {
            ranges: cells.ranges_of(cells.count()).collect(),
            queries: &all,
            centred_on: None,
        });
        scan.run(queries, tasks, Codes::Narrow);
    }

    /// The cells that a query has yet to read after its seeds.
    fn rest(&self, query: &ScanQuery, ranking: &Ranking) -> Vec<u32> {
        let (seeds, others) = ranking.cells.split_at(ranking.seeds);
        let may_want = |cell: &u32| !self.cells.is_centred || query.may_want(*cell);
        match self.probes {
            Some(_) => others.iter().copied().filter(may_want).collect(),
            None => (0..self.cells.count()).filter(may_want).filter(|cell| !seeds.contains(cell)).collect(),
        }
    }

    fn tasks<'v>(&self, visits: &'v Visits) -> Vec<Task<'v>> {
        let task = |(cell, queries)| Task {
            ranges: self.cells.ranges_of(cell).collect(),
            queries,
            centred_on: self.cells.is_centred.then_some(cell),
        };
        visits.iter().map(task).collect()
    }
}
