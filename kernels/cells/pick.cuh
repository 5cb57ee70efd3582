// Chooses the cells that each query reads: first a few seeds, whose rows give a threshold, and then all
// that it must read to be answered. docs/internals/search.md gives the steps.
#pragma once
#include "cells/centroids.cuh"
#include "search/rescore.cuh"

// The work of one block of a scan: every `parts`-th tile's worth of a cell's rows, for `piece_readers` of its readers.
struct alignas(16) Piece {
  u32 cell, first_reader, part, parts;
};

// Reads as an array with a key for each cell, or zero if it has no rows.
struct CellKeys {
  const u32* scores;

  DEVICE u64 operator[](u32 cell) const { return scores[cell] ? u64(scores[cell]) << 32 | ~cell : 0; }
};

// crates/device/src/cells/mod.rs explains the cells. Number `centroids.count` holds the unsealed rows.
struct CellSearch {
  Search search;
  Centroids centroids;
  const u32* starts;
  const uint2* ranges;
  const float* radii;  // Null unless sealed rows are coded relative to their centroids.
  const u32* probes;   // [query], or null if every answer is to be exact.

  // Scratch space.
  u32* scores;     // [query][cell]: estimates, as `ordered` gives them.
  u16* readers;    // [cell][query]
  u32* counts;     // [is_seed][cell + 2]: the readers of each cell, and then the pieces.
  Piece* pieces;
  double* shifts;  // [query]: what turns a bound for a centroid into a bound on its score.
  PreparedQuery* narrow_prepared;  // Null without a first pass.

  u32 is_seed;        // Which of the two a scan reads.
  u32 reads_cells;    // Whether the search goes on by cells after the seeds.
  u32 group_readers;  // As many as a scan has shared memory for. It is a power of two.
  u32 piece_rows;     // Of the pieces that a kernel lists.
  u32 seed_rows;
  u32 first_width;    // The fewest bytes of a row's code that a scan reads.
  u32 piece_readers;
  u32 rows;  // At least those of the table.
  float typical_rows;
  u32 estimates_seeds;  // Whether the seeds are read by their full codes, which give estimates of their scores.

  DEVICE bool is_centred() const { return radii; }
  DEVICE u32 unsealed_cell() const { return centroids.count; }
  DEVICE bool is_empty(u32 cell) const { return starts[cell] == starts[cell + 1]; }
  DEVICE u32* counts_of(bool seeding) const { return counts + seeding * (centroids.count + 2); }
  DEVICE u32* piece_count(bool seeding) const { return counts_of(seeding) + centroids.count + 1; }
  DEVICE u16* readers_of(u32 cell) const { return readers + u64(cell) * search.queries; }
  DEVICE u32* scores_of(u32 query) const { return scores + u64(query) * centroids.count; }
  DEVICE u32 probes_of(u32 query) const { return probes ? probes[query] : centroids.count; }

  DEVICE u32 rows_in(u32 cell) const {
    u32 rows = 0;
    for (u32 at = starts[cell], end = starts[cell + 1]; at < end; at++) rows += ranges[at].y - ranges[at].x;
    return rows;
  }

  // The first of each `piece_readers` lists their pieces. Of a larger cell, about `rows_max` evenly spread rows are read.
  DEVICE void add_reader(bool seeding, u32 cell, u32 query, u32 rows_max) const {
    const u32 reader = atomicAdd(counts_of(seeding) + cell, 1);
    readers_of(cell)[reader] = query;
    if (reader % piece_readers > 0) return;
    const u32 rows = rows_in(cell), parts = (rows + piece_rows - 1) / piece_rows, count = min(parts, (rows_max + piece_rows - 1) / piece_rows);
    Piece* own = pieces + atomicAdd(piece_count(seeding), count);
    for (u32 part = 0; part < count; part++) own[part] = {cell, reader, part, parts};
  }
};
static_assert(sizeof(CellSearch) == sizeof(Search) + 160, "");

template <u32 N> DEVICE void rank_group(const CellSearch& job, u32 first_cell, u32 first_query) {
  const Search& search = job.search;
  const Shape& shape = search.table.shape;
  const auto rows = codes_at(1, [&](u32 r) { return job.centroids.code_of(shape, first_cell + own_row(r)); });
  const auto columns = codes_at(search.query_tile, [&](u32 column) { return search.code_of(min(first_query + column, search.queries - 1)); });
  Products<N> products = {};
  products.multiply(rows, ~0u, columns, 0, shape.chunks());
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    const u32 cell = first_cell + own_row(r);
    if (cell >= job.centroids.count) continue;
    const float4 terms = job.centroids.terms[cell];
    const bool is_empty = job.is_empty(cell);
#pragma unroll
    for (u32 j = 0; j < products.COLUMNS; j++) {
      const u32 query = first_query + own_column(j);
      if (query >= search.queries) continue;
      const float4 factors = search.prepared[query].terms;
      job.scores_of(query)[cell] = is_empty ? 0 : ordered(fmaf(float(products.at(r, j)) * terms.x, factors.x, factors.y * terms.y));
    }
  }
}

// Grid: [tiles of counts][groups of queries]. Estimates each query's score for each centroid, and clears the counts.
KERNEL void __launch_bounds__(TILE_ROWS, 3) rank_cells(CellSearch job) {
  const u32 cell = blockIdx.x * TILE_ROWS + threadIdx.x, first_cell = cell - lane(), first_query = blockIdx.y * GROUP_COLUMNS;
  if (blockIdx.y == 0 && cell < job.centroids.count + 2) job.counts_of(false)[cell] = job.counts_of(true)[cell] = 0;
  if (first_cell >= job.centroids.count) return;
  if (job.search.queries - first_query <= 8) rank_group<1>(job, first_cell, first_query);
  else rank_group<4>(job, first_cell, first_query);
}

// A filtered query's seeds should hold this many allowed rows for each hit.
constexpr u32 SEED_ROWS_PER_HIT = 16;
// Where a sample gives a threshold too, a filter makes the seeds at most this many times as large.
constexpr u32 SEED_GROWTH_MAX = 4;

// One block for each query. Adds it to the readers of as many of its best cells as hold the rows that a seed needs,
// and of a few unsealed rows.
KERNEL void __launch_bounds__(1024) pick_seeds(CellSearch job) {
  const Search& search = job.search;
  const u32 query = blockIdx.x, cells = job.centroids.count;
  const QuerySpec spec = search.specs[query];
  if (search.prepared[query].route != SCANNED) return;
  const float for_filter = float(min(SEED_ROWS_PER_HIT * spec.k, job.seed_rows)) * job.rows / max(*spec.allowed_count, 1u);
  const float wanted = fmaxf(job.seed_rows, job.reads_cells ? for_filter : fminf(for_filter, SEED_GROWTH_MAX * job.seed_rows));
  const CellKeys keys = {job.scores_of(query)};
  const u64* top = small_top(keys, cells, SMALL_K);
  const u64 own = top ? top[lane()] : 0;
  const u32 through = running_sum<1>(own ? job.rows_in(key_row(own)) : 0);
  const u32 enough = vote(through >= wanted), guess = u32(fminf(wanted / job.typical_rows, cells)) + SMALL_K;
  const u32 seeds = min(job.probes_of(query), enough ? u32(__ffs(enough)) : guess), rows_max = 2 * job.seed_rows;
  if (top && seeds <= SMALL_K) {
    if (threadIdx.x < seeds && own) job.add_reader(true, key_row(own), query, rows_max);
  } else {
    const u64 pivot = pivot_by_histograms(keys, cells, seeds);
    for_each_key(keys, cells, [&](u64 key) {
      if (key >= pivot) job.add_reader(true, key_row(key), query, rows_max);
    });
  }
  if (threadIdx.x != LANES) return;
  job.add_reader(true, job.unsealed_cell(), query, job.seed_rows / 4 + 1);
  if (!job.is_centred()) return;
  // Each cell has a shift of its own, so from here on bounds and thresholds are of whole scores.
  QueryState& state = search.states[query];
  job.shifts[query] = state.shift + state.slack;
  state.shift = 0, state.slack = UNDERFLOW_SLACK;
  search.prepared[query].threshold = threshold_for(search.table.shape.metric, state, spec.floor);
}

// Tells from a cell's ball whether any of its rows may reach a query's threshold.
struct BallTest {
  const CellSearch& job;
  const float4 factors;
  const double shift, threshold, query_norm;
  const double reach;  // Under l2 and cosine, the greatest distance at which a row reaches the threshold.

  // The whole warp must call this.
  DEVICE static BallTest of(const CellSearch& job, u32 query, float threshold) {
    const Search& search = job.search;
    const Shape& shape = search.table.shape;
    auto vector_at = [&](u32 at) { return load_doubles(search.values_of(query), at); };
    const double norm = shape.metric == DOT ? sqrt(product_of(shape, vector_at, vector_at)) : 1;
    const double reach_square = 2 * ((shape.metric == COSINE ? 1 + 1e-9 : 0) - double(threshold));
    return {job, search.prepared[query].terms, job.shifts[query], threshold, norm, sqrt(max(reach_square, 0.0))};
  }

  DEVICE bool passes(u64 key) const {
    const u32 cell = key_row(key), metric = job.search.table.shape.metric;
    const float4 terms = job.centroids.terms[cell];
    const double bound = key_value(key) + double(factors.z) * terms.z + double(factors.w) * terms.w + shift;
    const double radius = (1 + ROUNDING) * job.radii[cell], limit = radius + (1 + ROUNDING) * reach;
    const double distance_square = (metric == COSINE ? 1.0 + job.centroids.squares[cell].y : 0) - 2 * bound;
    return (metric == L2 || bound + query_norm * radius >= threshold) && (metric == DOT || distance_square <= limit * limit);
  }
};

// A block adds a query to the readers of the unsealed rows, and of each cell that it probes and cannot rule out.
DEVICE void pick_cells(const CellSearch& job, u32 query, u32 probes, float threshold) {
  const u32 cells = job.centroids.count;
  const CellKeys keys = {job.scores_of(query)};
  const u64 pivot = probes < cells ? top_k_pivot(keys, cells, probes) : 0;
  if (threadIdx.x == blockDim.x - 1) job.add_reader(false, job.unsealed_cell(), query, job.rows);
  if (job.is_centred()) {
    const BallTest balls = BallTest::of(job, query, threshold);
    for_each_key(keys, cells, [&](u64 key) {
      if (key >= pivot && balls.passes(key)) job.add_reader(false, key_row(key), query, job.rows);
    });
  } else {
    for_each_key(keys, cells, [&](u64 key) {
      if (key >= pivot) job.add_reader(false, key_row(key), query, job.rows);
    });
  }
}

// The k-th of the seeds' low estimates, which `rescore` will check. Narrow codes give none, so the best of those rows are
// scored exactly instead.
DEVICE float threshold_of_seeds(const CellSearch& job, u32 query, u32 listed) {
  const Search& search = job.search;
  u32 held = 0;
  if (!job.estimates_seeds) return certain_threshold(search, query, search.survivors_of(query), listed, search.scored_of(query), held);
  const u64 kth = kth_key(search.survivors_of(query), listed, search.specs[query].k);
  __syncthreads();
  return kth ? threshold_under(key_value(kth), search.states[query]) : -infinity();
}

// One block for each query, after the scan of its seeds. Raises its threshold, and picks its cells if the search goes on by those.
KERNEL void __launch_bounds__(1024, 1) finish_seeds(CellSearch job) {
  const Search& search = job.search;
  const u32 query = blockIdx.x, listed = min(search.states[query].survivors, search.capacity);
  const float first_threshold = search.prepared[query].threshold;
  // A query whose seeds are short of rows reads every cell, so that its answer is never short.
  const u32 probes = job.reads_cells && listed >= search.specs[query].k ? job.probes_of(query) : job.centroids.count;
  if (search.prepared[query].route != SCANNED) return;
  const float threshold = fmaxf(first_threshold, threshold_of_seeds(job, query, listed));
  if (threadIdx.x == 0) {
    search.prepared[query].threshold = threshold;
    if (job.narrow_prepared) job.narrow_prepared[query].threshold = threshold;
    search.states[query].survivors = 0, search.states[query].is_probed = probes < job.centroids.count;
  }
  if (job.reads_cells) pick_cells(job, query, probes, threshold);
}
