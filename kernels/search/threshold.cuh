// Step 3 of a search: estimate each query's threshold from the sample.
#pragma once
#include "common/select.cuh"
#include "rows/codes.cuh"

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

// One block for each query. Takes the best score of each group of the sample, and raises the threshold to the one at
// `sample_rank` among those. A wrong estimate costs only time, since `rescore` checks it.
KERNEL void __launch_bounds__(1024, 1) estimate_threshold(Search search) {
  const u32 query = blockIdx.x;
  // These loads are started together, since the scan before this has pushed their data out of the caches.
  const PreparedQuery prepared = search.prepared[query];
  const QueryState state = search.states[query];
  const u32 rank = search.specs[query].sample_rank;
  __shared__ u64 shared_groups[1024];
  u64* groups = search.sample_groups <= 1024 ? shared_groups : search.scored_of(query);
  if (prepared.route != SCANNED) return;
  for (u32 group = threadIdx.x; group < search.sample_groups; group += blockDim.x) {
    const u32 best = best_in_group(search, search.sample_of(query), group);
    groups[group] = best ? u64(best) << 32 | group : 0;
  }
  __syncthreads();
  const u64 key = kth_key(groups, search.sample_groups, rank);
  if (threadIdx.x == 0 && key) search.prepared[query].threshold = fmaxf(prepared.threshold, threshold_under(key_value(key), state));
}
