// A search through an IVF index, between `prepare` and `rescore`: which lists each query reads. docs/internals/ivf.md gives the
// steps.
#pragma once
#include "common/select.cuh"
#include "ivf/build.cuh"

// The routes that a probing batch reports in place of SCANNED and FALLBACK.
constexpr u32 PROBED = 16, UNSURE = 17;
// Scores that the sample keeps for a tile: the best of every four rows.
constexpr u32 SAMPLE_WIDTH = 32;

// An entry in a list's queue of the queries that read it.
struct alignas(8) Reader {
  u16 query;
  u16 first_sample;  // Where the list's tiles start in the query's sample.
  float offset;      // At least the product of the centred query and the centred centroid.
};

// List number `centroids.count` is the tail: the rows that are in no list yet. Every query reads it, in the table.
struct Probing {
  Search search;
  Centroids centroids;
  ListStorage storage;
  const u32* directory;  // [list]: its rows. Then [list]: where in here the numbers of its tiles start.
  const uint2* places;   // [serial / 32]: the row of the first serial that still has one, and a bit for each that has.
  const u32* probes;     // [query]

  // Scratch space.
  Reader* readers;  // [list][query]. Those that sample the list fill it from the front, and the rest from the back.
  u32* counts;      // [list][2]: of those two kinds.
  u32* starts;      // [is_sample][list + 1]: the first piece of the list's work.
  float* margins;   // [query]: the most by which an offset is too high.

  u32 tail_row;
  u32 tail_tiles;
  u32 sample_tiles;
  u32 is_sample;

  DEVICE u32 rows_in(u32 list) const { return directory[list]; }
  DEVICE u32 tiles_in(u32 list) const { return list < centroids.count ? (rows_in(list) + TILE_ROWS - 1) / TILE_ROWS : tail_tiles; }
  DEVICE u32* starts_of(bool sampling) const { return starts + sampling * (centroids.count + 2); }
  DEVICE u32 readers_of(u32 list, bool sampling) const { return counts[2 * list] + (sampling ? 0 : counts[2 * list + 1]); }

  DEVICE void add_reader(u32 list, bool samples, Reader reader) const {
    const u32 before = atomicAdd(&counts[2 * list + !samples], 1);
    readers[u64(list) * search.queries + (samples ? before : search.queries - 1 - before)] = reader;
  }

  DEVICE Reader reader(u32 list, u32 index) const {
    const u32 sampling = counts[2 * list];
    return readers[u64(list) * search.queries + (index < sampling ? index : search.queries - 1 - (index - sampling))];
  }
};
static_assert(sizeof(Probing) == sizeof(Search) + 120, "");

template <u32 N> DEVICE void rank_group(const Probing& job, u32 first_list, u32 first_query) {
  const Search& search = job.search;
  const u32 chunks = search.table.shape.chunks(), last_list = job.centroids.count - 1, last_query = search.queries - 1;
  const uint4* rows[4];
#pragma unroll
  for (u32 r = 0; r < 4; r++) rows[r] = job.centroids.codes + min(first_list + own_row(r), last_list) * chunks;
  Products<N> products = {};
  products.multiply(rows, 1, [&](u32 column) { return search.codes + min(first_query + column, last_query) * chunks; }, chunks);
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    const u32 list = first_list + own_row(r);
    if (list > last_list) continue;
    const float4 terms = job.centroids.terms[list];
    const bool is_empty = job.rows_in(list) == 0;
#pragma unroll
    for (u32 j = 0; j < products.COLUMNS; j++) {
      const u32 query = first_query + own_column(j);
      if (query > last_query) continue;
      const float4 factors = search.prepared[query].terms;
      search.scored_of(query)[list] = is_empty ? 0 : make_key(fmaf(float(products.at(r, j)) * terms.x, factors.x, factors.y * terms.y), list);
    }
  }
}

// Grid: [tiles of lists, the tail included][groups of queries]. Estimates each query's score for each centroid, and
// clears the counts.
KERNEL void __launch_bounds__(TILE_ROWS, 3) rank_lists(Probing job) {
  const u32 list = blockIdx.x * TILE_ROWS + threadIdx.x, first_list = list - lane(), first_query = blockIdx.y * GROUP_COLUMNS;
  if (blockIdx.y == 0 && list <= job.centroids.count) job.counts[2 * list] = job.counts[2 * list + 1] = 0;
  if (first_list >= job.centroids.count) return;
  if (job.search.queries - first_query <= 8) rank_group<1>(job, first_list, first_query);
  else rank_group<4>(job, first_list, first_query);
}

// The product of the centred query and the centred centroid, by one warp.
DEVICE double centred_product(const Probing& job, u32 query, double alpha, u32 list) {
  const Search& search = job.search;
  const Centre centroid = {job.centroids.values_of(search.table.shape, list), 0};
  double sum = 0;
#pragma unroll 2
  for (u32 at = 4 * lane(); at < search.table.shape.code_bytes; at += WARP_SPAN) {
    const Four q = load_doubles(search.values_of(query), at), c = centre_at(centroid, at), centre = centre_at(search.centre, at);
#pragma unroll
    for (u32 i = 0; i < 4; i++) sum = fma(q.v[i] - alpha * centre.v[i], c.v[i] - centre.v[i], sum);
  }
  return warp_sum(sum);
}

// One block for each query. Adds it to the readers of its best lists, marks the very best of those as its sample, and
// clears the sample's scores.
KERNEL void __launch_bounds__(1024) pick_lists(Probing job) {
  constexpr u32 SAMPLED_MAX = 128;
  __shared__ u64 sampled[SAMPLED_MAX];
  __shared__ u32 sampled_tiles[SAMPLED_MAX], margin_max;
  const Search& search = job.search;
  const u32 query = blockIdx.x;
  const PreparedQuery prepared = search.prepared[query];
  if (prepared.route != SCANNED) return;
  u64* chosen = search.survivors_of(query);
  const u32 count = copy_top(search.scored_of(query), job.centroids.count, chosen, job.probes[query]);
  const u32 sampled_count = copy_top(chosen, count, sampled, SAMPLED_MAX);
  if (threadIdx.x < sampled_count) sampled_tiles[threadIdx.x] = job.tiles_in(key_row(sampled[threadIdx.x]));
  if (threadIdx.x == 0) margin_max = 0;
  for (u32 i = threadIdx.x; i < job.sample_tiles * SAMPLE_WIDTH; i += blockDim.x) search.scored_of(query)[i] = 0;
  __syncthreads();

  // Covers the roundings of the offset, and those of the part of a row's bias that comes from its centroid.
  const double alpha = prepared.terms.y;
  const double margin_share = ROUNDING * (prepared.terms.z + (search.table.shape.metric == L2 ? 0 : fabs(alpha) * search.centre.norm));
  for (u32 at = warp(); at < count; at += warps()) {
    const u64 key = chosen[at];
    const u32 list = key_row(key);
    u32 better = 0, tiles_before = 0;
    for (u32 i = lane(); i < sampled_count; i += LANES)
      if (sampled[i] > key) better++, tiles_before += sampled_tiles[i];
    better = warp_sum(better), tiles_before = warp_sum(tiles_before);
    const double product = centred_product(job, query, alpha, list), margin = margin_share * job.centroids.terms[list].w;
    if (lane() > 0) continue;
    const bool samples = better < SAMPLED_MAX && tiles_before < job.sample_tiles;
    job.add_reader(list, samples, {u16(query), u16(samples ? tiles_before : 0), rounded_up(product + margin)});
    // Floats that are not negative order as their bits do.
    if (samples) atomicMax(&margin_max, __float_as_uint(rounded_up(margin)));
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  job.margins[query] = __uint_as_float(margin_max);
  if (job.tail_tiles > 0) job.add_reader(job.centroids.count, false, {u16(query), 0, 0});
}

// Grid: [is_sample]. Numbers the pieces of a scan's work, each of which is one tile for one group of its readers.
KERNEL void __launch_bounds__(1024) plan_lists(Probing job) {
  __shared__ u32 totals[LANES];
  const bool sampling = blockIdx.x;
  const u32 lists = job.centroids.count + 1, share = (lists + blockDim.x - 1) / blockDim.x;
  const u32 begin = min(lists, threadIdx.x * share), end = min(lists, begin + share);
  auto pieces_of = [&](u32 list) {
    const u32 tiles = job.tiles_in(list);
    return (job.readers_of(list, sampling) + GROUP_COLUMNS - 1) / GROUP_COLUMNS * (sampling ? min(tiles, job.sample_tiles) : tiles);
  };
  u32 own = 0;
  for (u32 list = begin; list < end; list++) own += pieces_of(list);
  u32 through = own;
#pragma unroll
  for (u32 distance = 1; distance < LANES; distance *= 2) {
    const u32 lower = from_lane(through, (lane() - distance) % LANES);
    if (lane() >= distance) through += lower;
  }
  if (lane() == LANES - 1) totals[warp()] = through;
  __syncthreads();
  u32 start = warp_sum(lane() < warp() ? totals[lane()] : 0) + through - own;
  for (u32 list = begin; list < end; list++) job.starts_of(sampling)[list] = start, start += pieces_of(list);
  if (threadIdx.x == blockDim.x - 1) job.starts_of(sampling)[lists] = start;
}

// One block for each query. Raises the threshold to the k-th score of the sample, which `rescore` will check.
KERNEL void __launch_bounds__(256) estimate_list_threshold(Probing job) {
  const Search& search = job.search;
  const u32 query = blockIdx.x;
  if (search.prepared[query].route != SCANNED) return;
  const u64 key = kth_key(search.scored_of(query), job.sample_tiles * SAMPLE_WIDTH, search.specs[query].k);
  if (threadIdx.x > 0 || !key) return;
  float& threshold = search.prepared[query].threshold;
  threshold = fmaxf(threshold, threshold_under(key_value(key), search.states[query], 3.0 * job.margins[query]));
}

// One thread for each query, after its hits are chosen. No fallback has run, so a query that needs one has none.
KERNEL void report_probing(Probing job) {
  const u32 query = blockIdx.x * blockDim.x + threadIdx.x;
  if (query >= job.search.queries) return;
  const u32 route = job.search.prepared[query].route;
  if (route == SCANNED || route == FALLBACK) job.search.outcomes[query].route = route == SCANNED ? PROBED : UNSURE;
}
