// Step 5 of a search: rescore what survives the cut, and prove that the guess lost nothing.
#pragma once
#include "bound.cuh"
#include "choose.cuh"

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
  return (route == SIEVE || route == SIEVED) && survivors > search.survivors_max;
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

// A query's first `count` scored keys, and what top_few gives for them.
struct Scored {
  u32 count;
  const u64* top;
};

// Rescores the best bounds first, and then only the bounds that still reach the k-th exact score.
DEVICE Scored rescore_best_first(const Search& search, u32 query, const Tally& tally, u32 route, u32 k) {
  const u64* survivors = search.survivors_of(query);
  u64* scored = search.scored_of(query);
  const u32 first = first_round(k);
  // Listed rows have no bounds, unless `bound_listed` has run.
  const bool is_ranked = tally.survivors > first && (route == SIEVE || key_value(survivors[0]) != infinity());
  const u64* best = is_ranked ? top_few(survivors, tally.survivors, first) : nullptr;
  const u64 edge = best ? best[first - 1] : is_ranked ? edge_by_histograms(survivors, tally.survivors, first) : 0;
  auto take = [&](u32 done, u64 least, u64 below) {
    return append_keys(survivors, tally.survivors, scored, done, [&](u64 key) { return key >= least && key < below; });
  };
  const bool is_listed = best && edge;
  const u32 done = is_listed ? first : take(0, edge, ~0ull);
  rescore(search, query, is_listed ? best : scored, scored, 0, done, warp(), warps());
  __syncthreads();
  const u64* top = top_few(scored, done, k);
  if (done == tally.survivors) return {done, top};
  const u64 kth = top ? top[k - 1] : kth_by_histograms(scored, done, k);
  const u64 least = kth ? u64(ordered(cut_for(search.table.shape.metric, tally, key_value(kth)))) << 32 : 0;
  if (least >= edge) return {done, top};
  const u32 end = take(done, least, edge);
  rescore(search, query, scored, scored, done, end, warp(), warps());
  __syncthreads();
  return {end, top_few(scored, end, k)};
}

// One block for each query, before a second scan. If the query overflowed, the best of the survivors that it kept make
// a cut certain. That is usually much higher than the guess, and then the query starts again from it.
KERNEL void __launch_bounds__(1024, 1) tighten_cut(Search search) {
  const u32 query = blockIdx.x, k = search.asks[query].k;
  const Probe probe = search.probes[query];
  const Tally tally = search.tallies[query];
  float cut = -infinity();
  if (overflows(search, probe.route, tally.survivors)) {
    const u64* survivors = search.survivors_of(query);
    u64* scored = search.scored_of(query);
    const u64 edge = edge_of_top(survivors, search.survivors_max, first_round(k));
    const u32 count = append_keys(survivors, search.survivors_max, scored, 0, [&](u64 key) { return key >= edge; });
    rescore(search, query, scored, scored, 0, count, warp(), warps());
    __syncthreads();
    if (const u64 kth = kth_key(scored, count, k)) cut = cut_for(search.table.shape.metric, tally, key_value(kth));
  }
  __syncthreads();
  if (threadIdx.x > 0 || probe.route != SIEVE) return;
  if (cut > probe.cut) search.probes[query].cut = cut, search.tallies[query].survivors = 0, search.signals->needs_rescan = 1;
  else search.probes[query].route = SIEVED;
}

// One block for each query. The scan dropped only rows whose bounds are under the cut. If k rows have exact
// scores that put the cut out of reach, none of the dropped rows is in the top k.
KERNEL void __launch_bounds__(1024) prove(Search search) {
  const u32 query = blockIdx.x, metric = search.table.shape.metric;
  // Rescoring needs every register.
  __shared__ Probe probe;
  __shared__ Ask ask;
  __shared__ Tally tally;
  if (threadIdx.x == 0) {
    probe = search.probes[query], ask = search.asks[query], tally = search.tallies[query];
    if (probe.route == SIEVED) probe.route = SIEVE;
    if (query == 0) search.signals->needs_scan = 0;
  }
  __syncthreads();
  bool is_proven = probe.route <= DIRECT && !overflows(search, probe.route, tally.survivors);
  Scored scored = {};
  if (is_proven && search.rescores_widely) scored = {tally.survivors, top_few(search.scored_of(query), tally.survivors, ask.k)};
  else if (is_proven) scored = rescore_best_first(search, query, tally, probe.route, ask.k);
  const u32 rescored = scored.count;
  const u64* top = scored.top;
  if (is_proven && probe.route == SIEVE && probe.cut > cut_for(metric, tally, ask.floor)) {
    auto clears_cut = [&](u64 key) { return key && cut_for(metric, tally, key_value(key)) >= probe.cut; };
    is_proven = top ? clears_cut(top[ask.k - 1]) : extent_of(search.scored_of(query), rescored, clears_cut).count >= ask.k;
  }
  __syncthreads();
  if (is_proven) choose(search, query, rescored, top, probe.route, rescored);
  if (threadIdx.x > 0) return;
  const u32 route = is_proven ? probe.route : max(probe.route, u32(FALLBACK));
  search.tallies[query].rescored = rescored;
  search.probes[query].route = route;
  if (!is_proven) search.outcomes[query] = {0, route, rescored};
  if (route == FALLBACK) search.fallbacks[atomicAdd(&search.signals->fallback_count, 1)] = query;
}
