// Steps 3, 5 and 6 of a search: guess a cut, rescore what survives it, prove that the guess lost nothing, and
// otherwise score every row.
#pragma once
#include "bound.cuh"
#include "ranking.cuh"

// A group takes every sample_groups-th tile, or single row. The scan writes nothing for a tile with no rows.
DEVICE u32 best_in_group(const Search& search, const u32* sample, u32 group) {
  auto was_scanned = [&](u32 turn) { return search.table.has(search.sampled_tile(turn) * TILE_ROWS); };
  u32 best = 0;
  if (search.sample_width < TILE_ROWS) {
    for (u32 turn = group; turn < search.sample_tiles; turn += search.sample_groups) {
      const uint4 scores = reinterpret_cast<const uint4*>(sample)[turn];
      if (was_scanned(turn)) best = max(max(best, max(scores.x, scores.y)), max(scores.z, scores.w));
    }
    return best;
  }
#pragma unroll 4
  for (u32 turn = group; turn < search.sample_tiles * TILE_ROWS / search.sample_thinning; turn += search.sample_groups) {
    const u32 at = one_in(search.sample_thinning, turn), score = sample[at];
    if (was_scanned(at / TILE_ROWS)) best = max(best, score);
  }
  return best;
}

// One block for each query. Raises the cut to the score of a chosen rank among the best of each group of the
// sample. Nothing rests on the guess, since `prove` checks it.
KERNEL void __launch_bounds__(1024) guess_cut(Search search) {
  const u32 query = blockIdx.x;
  if (search.probes[query].route != SIEVE) return;
  u64* groups = search.scored_of(query);
  for (u32 group = threadIdx.x; group < search.sample_groups; group += blockDim.x) {
    const u32 best = best_in_group(search, search.sample_of(query), group);
    groups[group] = best ? u64(best) << 32 | group : 0;
  }
  __syncthreads();
  const u64 key = kth_key(groups, search.sample_groups, search.asks[query].sample_rank);
  if (threadIdx.x > 0 || !key) return;
  // Leaves the room for rounding that cut_for will ask of the proof.
  const Tally tally = search.tallies[query];
  const double guess = key_value(key);
  const double room = ROUNDING * (fabs(guess + tally.shift) + fabs(guess)) + 2 * tally.slack;
  search.probes[query].cut = fmaxf(search.probes[query].cut, next_down(float(guess - room)));
}

// Turns keys `begin` to `end` of `from` into keys of merits in `to`, which may be the same array. The caller's
// warp is number `turn` of `turns` that share the work.
DEVICE void rescore(const Search& search, u32 query, const u64* from, u64* to, u32 begin, u32 end, u32 turn, u32 turns) {
  constexpr u32 R = 2;
  const double* values[1] = {search.values_of(query)};
  const float floor = search.asks[query].floor;
  auto row_at = [&](u32 start) { return start < end ? key_row(from[min(start + lane() % R, end - 1)]) : 0; };
  u32 next_row = row_at(begin + turn * R);
#pragma unroll 1
  for (u32 start = begin + turn * R; start < end; start += turns * R) {
    const u32 row = next_row;
    const u64 address = reinterpret_cast<u64>(search.table.vector(row));
    next_row = row_at(start + turns * R);
    const char* rows[R];
#pragma unroll
    for (u32 r = 0; r < R; r++) rows[r] = reinterpret_cast<const char*>(from_lane(address, r));
    const float merit = merits(search.table.shape, rows, values);
    if (lane() < R && start + lane() < end) to[start + lane()] = merit >= floor ? make_key(merit, row) : 0;
  }
}

DEVICE bool overflows(const Search& search, u32 route, u32 survivors) {
  return route == SIEVE && survivors > search.survivors_max;
}

// Grid: [blocks][queries]. When there are too few queries to occupy the device with a block each, rescoring
// every survivor with all of it is quicker than choosing which to rescore.
KERNEL void __launch_bounds__(256) rescore_widely(Search search) {
  const u32 query = blockIdx.y, survivors = search.tallies[query].survivors;
  if (overflows(search, search.probes[query].route, survivors)) return;
  rescore(search, query, search.survivors_of(query), search.scored_of(query), 0, survivors, blockIdx.x * warps() + warp(),
          gridDim.x * warps());
}

DEVICE u32 first_round(u32 k) { return k + max(22u, k / 4); }

// Rescores the best bounds first, and then only the bounds that still reach the k-th exact score.
// Returns how many rows that took.
DEVICE u32 rescore_best_first(const Search& search, u32 query, const Tally& tally, u32 route, u32 k) {
  const u64* survivors = search.survivors_of(query);
  u64* scored = search.scored_of(query);
  const u32 first = first_round(k);
  // Listed rows have no bounds, unless `bound_listed` has run.
  const bool is_ranked = tally.survivors > first && (route == SIEVE || key_value(survivors[0]) != infinity());
  const u64 edge = is_ranked ? edge_of_top(survivors, tally.survivors, first) : 0;
  u64 below = ~0ull, least = edge;
  u32 done = 0;
#pragma unroll 1
  while (true) {
    const u32 end = append_keys(survivors, tally.survivors, scored, done, [&](u64 key) { return key >= least && key < below; });
    rescore(search, query, scored, scored, done, end, warp(), warps());
    __syncthreads();
    if (end == tally.survivors || below == edge) return end;
    const u64 kth = kth_key(scored, end, k);
    done = end, below = edge;
    least = kth ? u64(ordered(cut_for(search.table.shape.metric, tally, key_value(kth)))) << 32 : 0;
  }
}

// For a query that overflowed: the cut that the best of the survivors that it kept make certain.
DEVICE float certain_cut(const Search& search, u32 query, const Tally& tally, u32 k) {
  const u64* survivors = search.survivors_of(query);
  u64* scored = search.scored_of(query);
  const u64 edge = edge_of_top(survivors, search.survivors_max, first_round(k));
  const u32 count = append_keys(survivors, search.survivors_max, scored, 0, [&](u64 key) { return key >= edge; });
  rescore(search, query, scored, scored, 0, count, warp(), warps());
  __syncthreads();
  const u64 kth = kth_key(scored, count, k);
  return kth ? cut_for(search.table.shape.metric, tally, key_value(kth)) : -infinity();
}

// One block for each query. The scan dropped only rows whose bounds are under the cut. If k rows have exact
// scores that put the cut out of reach, none of the dropped rows is in the top k.
//
// A query that is done gets an infinite cut, so that a second scan and proof leave it alone.
KERNEL void __launch_bounds__(1024) prove(Search search) {
  const u32 query = blockIdx.x, metric = search.table.shape.metric;
  const Probe probe = search.probes[query];
  if (probe.route > DIRECT || probe.cut == infinity()) return;
  const Ask ask = search.asks[query];
  const Tally tally = search.tallies[query];
  bool is_proven = !overflows(search, probe.route, tally.survivors);
  if (!is_proven && search.may_rescan) {
    const float cut = certain_cut(search, query, tally, ask.k);
    if (cut > probe.cut) {
      if (threadIdx.x == 0) search.probes[query].cut = cut, search.tallies[query].survivors = 0, search.signals->needs_rescan = 1;
      return;
    }
  }
  u32 rescored = 0;
  if (is_proven) rescored = search.rescores_widely ? tally.survivors : rescore_best_first(search, query, tally, probe.route, ask.k);
  if (is_proven && probe.route == SIEVE && probe.cut > cut_for(metric, tally, ask.floor)) {
    auto clears_cut = [&](u64 key) { return cut_for(metric, tally, key_value(key)) >= probe.cut; };
    is_proven = extent_of(search.scored_of(query), rescored, clears_cut).count >= ask.k;
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  search.tallies[query].rescored = rescored;
  search.tallies[query].scored = is_proven ? rescored : search.capacity / search.fallback_slices * search.fallback_slices;
  search.probes[query].cut = infinity();
  if (is_proven) return;
  search.probes[query].route = FALLBACK;
  search.fallbacks[atomicAdd(&search.signals->fallback_count, 1)] = query;
}

// The full-precision scan, for the queries that `prepare` or `prove` listed; with none, it returns at once.
//
// A block takes every fallback_slices-th tile for four queries at a time, and keeps each one's best rows in
// its own slice of the scored keys, which has room for 2k + 2 tiles. `choose` then picks among the slices.
struct Fallback {
  static constexpr u32 R = 2, Q = 4;

  struct Shared {
    u32 queries[Q], held[Q];
    u64 least[Q];
  };

  const Search& search;
  Shared& shared;
  u32 members, slice, slice_keys;

  DEVICE u64* list(u32 member) const { return search.scored_of(shared.queries[member]) + slice * slice_keys; }

  DEVICE void score_tile(u32 tile) const {
    const double* values[Q];
#pragma unroll
    for (u32 q = 0; q < Q; q++) values[q] = search.values_of(shared.queries[q]);
    const u32 member = lane() % Q, r = lane() / Q;
    const u32* open = search.probes[shared.queries[member]].open;
#pragma unroll 1
    for (u32 start = tile * TILE_ROWS + warp() * R; start < (tile + 1) * TILE_ROWS; start += warps() * R) {
      const bool is_open = r < R && member < members && open[start / 32] >> (start + r) % 32 & 1;
      const u32 wanted = vote(is_open);
      if (!wanted) continue;
      // A row that nobody wants may not exist, so its neighbour stands in for it.
      const char* rows[R] = {search.table.vector(wanted % (1 << Q) ? start : start + 1),
                             search.table.vector(wanted >> Q ? start + 1 : start)};
      const u64 key = make_key(merits(search.table.shape, rows, values), start + r);
      if (is_open && key >= shared.least[member]) list(member)[atomicAdd(&shared.held[member], 1)] = key;
    }
  }

  // Keeps the best k of a list that the next tile could overfill.
  DEVICE void prune(u32 member) const {
    const u32 query = shared.queries[member], held = shared.held[member];
    if (held + TILE_ROWS <= slice_keys) return;
    u64* spare = search.survivors_of(query) + slice * slice_keys;
    const u64 least = kth_key(list(member), held, search.asks[query].k);
    const u32 kept = append_keys(list(member), held, spare, 0, [&](u64 key) { return key >= least; });
    for (u32 i = threadIdx.x; i < kept; i += blockDim.x) list(member)[i] = spare[i];
    if (threadIdx.x == 0) shared.held[member] = kept, shared.least[member] = least;
  }

  DEVICE void run(u32 first) const {
    __syncthreads();
    if (threadIdx.x < Q) {
      const u32 query = search.fallbacks[first + min(threadIdx.x, members - 1)];
      shared.queries[threadIdx.x] = query, shared.held[threadIdx.x] = 0;
      // Adding zero turns a floor of negative zero into zero.
      shared.least[threadIdx.x] = u64(ordered(search.asks[query].floor + 0.0f)) << 32;
    }
    __syncthreads();
    for (u32 tile = slice; tile < search.table.tiles; tile += search.fallback_slices) {
      score_tile(tile);
      __syncthreads();
#pragma unroll 1
      for (u32 member = 0; member < members; member++) prune(member);
      __syncthreads();
    }
    for (u32 member = 0; member < members; member++)
      for (u32 i = shared.held[member] + threadIdx.x; i < slice_keys; i += blockDim.x) list(member)[i] = 0;
  }
};

KERNEL void __launch_bounds__(512) fall_back(Search search) {
  __shared__ Fallback::Shared shared;
  const u32 count = search.signals->fallback_count, teams = (count + Fallback::Q - 1) / Fallback::Q;
  // Teams that share a slice run side by side, so that they share its rows in L2.
  for (u32 item = blockIdx.x; item < teams * search.fallback_slices; item += gridDim.x) {
    const u32 first = item % teams * Fallback::Q;
    Fallback{search, shared, min(Fallback::Q, count - first), item / teams, search.capacity / search.fallback_slices}.run(first);
  }
}
