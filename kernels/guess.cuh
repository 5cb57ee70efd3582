// Step 3 of a search: guess a cut from the sample.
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
KERNEL void __launch_bounds__(1024, 1) guess_cut(Search search) {
  const u32 query = blockIdx.x;
  // All that the block needs is asked for at once, since the previous scan has pushed it out of the caches.
  const Probe probe = search.probes[query];
  const Tally tally = search.tallies[query];
  const u32 rank = search.asks[query].sample_rank;
  __shared__ u64 near_groups[1024];
  u64* groups = search.sample_groups <= 1024 ? near_groups : search.scored_of(query);
  if (probe.route != SIEVE) return;
  for (u32 group = threadIdx.x; group < search.sample_groups; group += blockDim.x) {
    const u32 best = best_in_group(search, search.sample_of(query), group);
    groups[group] = best ? u64(best) << 32 | group : 0;
  }
  __syncthreads();
  const u64 key = kth_key(groups, search.sample_groups, rank);
  if (threadIdx.x > 0 || !key) return;
  // Leaves the room for rounding that cut_for will ask of the proof.
  const double guess = key_value(key);
  const double room = ROUNDING * (fabs(guess + tally.shift) + fabs(guess)) + 2 * tally.slack;
  search.probes[query].cut = fmaxf(probe.cut, next_down(float(guess - room)));
}
