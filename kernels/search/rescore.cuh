// Step 5 of a search: score the survivors exactly, and check that the estimated threshold dropped no row of the top k.
#pragma once
#include "scan/scattered.cuh"
#include "search/top_k.cuh"

// Scores the rows of keys `begin` to `end` of `from`, and writes keys of their signed scores to `to`, which may be the
// same array. The caller's warp is number `turn` of the `turns` that share the work.
DEVICE void score_keys(const Search& search, u32 query, const u64* from, u64* to, u32 begin, u32 end, u32 turn, u32 turns) {
  constexpr u32 R = 2;
  const double* values[1] = {search.values_of(query)};
  const float floor = search.specs[query].floor;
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
    const float signed_score = signed_scores(search.table.shape, rows, values);
    if (lane() < R && start + lane() < end) to[start + lane()] = signed_score >= floor ? make_key(signed_score, row) : 0;
  }
}

DEVICE bool was_scanned(u32 route) { return route == SCANNED || route == SCAN_DONE; }
DEVICE bool overflows(const Search& search, u32 route, u32 survivors) { return was_scanned(route) && survivors > search.survivors_max; }

struct BoundListed {
  Search search;
  u32 was_narrow;  // Whether the survivors of the scan have only the bounds of their narrow codes.
  u32 unused;
};

// Grid: [blocks][queries], with a thread for each row that `prepare` listed, or that a scan of narrow codes kept. Gives
// it the bound of its full code, so that `rescore` fetches only the few rows that may be in the top k.
KERNEL void __launch_bounds__(256) bound_listed(BoundListed job) {
  const Search& search = job.search;
  const u32 query = blockIdx.y, count = search.states[query].survivors;
  const PreparedQuery prepared = search.prepared[query];
  if (prepared.route != DIRECT && !(job.was_narrow && was_scanned(prepared.route) && count <= search.survivors_max)) return;
  u64* listed = search.survivors_of(query);
  for (u32 at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    const u32 row = key_row(listed[at]);
    const float bound = bound_of_row(search, query, prepared.terms, row);
    listed[at] = bound >= prepared.threshold ? make_key(bound, row) : 0;
  }
}

// Grid: [blocks][queries]. When there are too few queries to occupy the device with a block each, rescoring
// every survivor with all of it is quicker than choosing which to rescore.
KERNEL void __launch_bounds__(256) rescore_all(Search search) {
  const u32 query = blockIdx.y, survivors = search.states[query].survivors;
  if (overflows(search, search.prepared[query].route, survivors)) return;
  score_keys(search, query, search.survivors_of(query), search.scored_of(query), 0, survivors, blockIdx.x * warps() + warp(),
          gridDim.x * warps());
}

DEVICE u32 first_round(u32 k) { return k + max(22u, k / 4); }

// A block scores the rows with the best of `count` bounds, and adds them to the `held` keys in `best`. Returns the
// threshold that the k-th of all those gives, or minus infinity if there are fewer.
DEVICE float certain_threshold(const Search& search, u32 query, const u64* bounds, u32 count, u64* best, u32& held) {
  const u32 k = search.specs[query].k;
  const u64 pivot = count > first_round(k) ? top_k_pivot(bounds, count, first_round(k)) : 0;
  const u32 begin = held;
  held = append_keys(bounds, count, best, begin, [&](u64 key) { return key >= pivot; });
  score_keys(search, query, best, best, begin, held, warp(), warps());
  __syncthreads();
  const u64 kth = kth_key(best, held, k);
  __syncthreads();
  return kth ? threshold_for(search.table.shape.metric, search.states[query], key_value(kth)) : -infinity();
}

// One block for each query. Drops the survivors that do not reach the k-th exact score of the best. Where many are left,
// and unevenly among the queries, `rescore_all` scores them sooner than a block each would.
KERNEL void __launch_bounds__(1024, 1) thin_survivors(Search search) {
  const u32 query = blockIdx.x, count = search.states[query].survivors;
  if (!was_scanned(search.prepared[query].route) || count > search.survivors_max) return;
  u64 *survivors = search.survivors_of(query), *spare = search.scored_of(query);
  u32 held = 0;
  const float threshold = certain_threshold(search, query, survivors, count, spare, held);
  const u32 left = append_keys(survivors, count, spare, 0, [&](u64 key) { return key_value(key) >= threshold; });
  for (u32 at = threadIdx.x; at < left; at += blockDim.x) survivors[at] = spare[at];
  if (threadIdx.x == 0) search.states[query].survivors = left;
}

// A query's first `count` scored keys, and what small_top gives for them.
struct Scored {
  u32 count;
  const u64* top;
};

// Rescores the best bounds first, and then only the bounds that still reach the k-th exact score.
DEVICE Scored rescore_best_first(const Search& search, u32 query, const QueryState& state, u32 route, u32 k) {
  const u64* survivors = search.survivors_of(query);
  u64* scored = search.scored_of(query);
  const u32 first = first_round(k);
  // Listed rows have no bounds, unless `bound_listed` has run.
  const bool is_ranked = state.survivors > first && (route == SCANNED || key_value(survivors[0]) != infinity());
  const u64* best = is_ranked ? small_top(survivors, state.survivors, first) : nullptr;
  const u64 pivot = best ? best[first - 1] : is_ranked ? pivot_by_histograms(survivors, state.survivors, first) : 0;
  auto take = [&](u32 done, u64 least, u64 below) {
    return append_keys(survivors, state.survivors, scored, done, [&](u64 key) { return key >= least && key < below; });
  };
  const bool is_listed = best && pivot;
  const u32 done = is_listed ? first : take(0, pivot, ~0ull);
  score_keys(search, query, is_listed ? best : scored, scored, 0, done, warp(), warps());
  __syncthreads();
  const u64* top = small_top(scored, done, k);
  if (done == state.survivors) return {done, top};
  const u64 kth = top ? top[k - 1] : kth_by_histograms(scored, done, k);
  const u64 least = kth ? u64(ordered(threshold_for(search.table.shape.metric, state, key_value(kth)))) << 32 : 0;
  if (least >= pivot) return {done, top};
  const u32 end = take(done, least, pivot);
  score_keys(search, query, scored, scored, done, end, warp(), warps());
  __syncthreads();
  return {end, small_top(scored, end, k)};
}

// One block for each query, before a second scan. If the query overflowed, the exact scores of the best survivors that
// it kept give a threshold that is certain. That is usually much higher than the estimate, and the query is then
// scanned again with it. So is one that a first pass gave up on.
KERNEL void __launch_bounds__(1024, 1) tighten_threshold(Search search) {
  const u32 query = blockIdx.x;
  const PreparedQuery prepared = search.prepared[query];
  const bool has_overflowed = overflows(search, prepared.route, search.states[query].survivors);
  float threshold = -infinity();
  u32 held = 0;
  if (has_overflowed) threshold = certain_threshold(search, query, search.survivors_of(query), search.survivors_max, search.scored_of(query), held);
  __syncthreads();
  if (threadIdx.x > 0 || (prepared.route != SCANNED && prepared.route != SCAN_AGAIN)) return;
  // A first pass raises the threshold as it goes, so its earlier survivors may not reach the final one.
  const bool has_risen = threshold > prepared.threshold || (search.pass_counts && has_overflowed);
  const bool scans_again = has_risen || prepared.route == SCAN_AGAIN;
  search.prepared[query].route = scans_again ? SCANNED : SCAN_DONE;
  if (!scans_again) return;
  search.prepared[query].threshold = fmaxf(threshold, prepared.threshold), search.states[query].survivors = 0, search.signals->needs_rescan[0] = 1;
}

// One block for each query. The scan dropped only rows whose bounds are under the threshold. So if k exact scores reach
// the threshold, no dropped row is in the top k, and the hits are written. Otherwise the query is listed for the
// fallback.
KERNEL void __launch_bounds__(1024) rescore(Search search) {
  const u32 query = blockIdx.x, metric = search.table.shape.metric;
  // These are in shared memory, since scoring needs every register.
  __shared__ PreparedQuery prepared;
  __shared__ QuerySpec spec;
  __shared__ QueryState state;
  if (threadIdx.x == 0) {
    prepared = search.prepared[query], spec = search.specs[query], state = search.states[query];
    if (prepared.route == SCAN_DONE) prepared.route = SCANNED;
    if (query == 0) search.signals->needs_scan = 0;
    if (query == 0 && search.pass_counts) *search.pass_counts = search.signals->counts;
  }
  __syncthreads();
  bool is_certain = prepared.route <= DIRECT && !overflows(search, prepared.route, state.survivors);
  Scored scored = {};
  if (is_certain && search.rescores_all) scored = {state.survivors, small_top(search.scored_of(query), state.survivors, spec.k)};
  else if (is_certain) scored = rescore_best_first(search, query, state, prepared.route, spec.k);
  const u32 rescored = scored.count;
  const u64* top = scored.top;
  if (is_certain && prepared.route == SCANNED && prepared.threshold > threshold_for(metric, state, spec.floor)) {
    auto clears_threshold = [&](u64 key) { return key && threshold_for(metric, state, key_value(key)) >= prepared.threshold; };
    is_certain = top ? clears_threshold(top[spec.k - 1]) : extent_of(search.scored_of(query), rescored, clears_threshold).count >= spec.k;
  }
  __syncthreads();
  if (is_certain) write_top_k(search, query, rescored, top, state.is_probed ? PROBED : prepared.route, rescored);
  if (threadIdx.x > 0) return;
  const u32 route = is_certain ? prepared.route : max(prepared.route, u32(FALLBACK));
  search.states[query].rescored = rescored;
  search.prepared[query].route = route;
  if (!is_certain) search.outcomes[query] = {0, route, rescored};
  if (route == FALLBACK) search.fallbacks[atomicAdd(&search.signals->fallback_count, 1)] = query;
}
