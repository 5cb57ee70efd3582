// The end of steps 5 and 6 of a search: select the top k of the scored rows, sort them and write the hits.
#pragma once
#include "ranking.cuh"

DEVICE void write_hit(const Search& search, u32 query, u32 rank, u64 key) {
  const float merit = key_value(key);
  const float score = search.table.shape.metric == L2 ? 0 - merit : merit;
  search.hits[search.asks[query].first_hit + rank] = {search.table.label(key_row(key)), score};
}

// A block ends a query with the best of its first `scored` keys. `top` is what top_few gave for them. The chosen keys
// are left where the survivors were, and if some k is beyond RUN_KEYS, the three kernels below finish the work.
DEVICE void choose(const Search& search, u32 query, u32 scored, const u64* top, u32 route, u32 rescored) {
  u64* chosen = search.survivors_of(query);
  const u32 k = search.asks[query].k;
  const u32 count = top ? __popc(vote(lane() < k && top[lane()])) : copy_top(search.scored_of(query), scored, chosen, k);
  if (top && threadIdx.x < count) chosen[threadIdx.x] = top[threadIdx.x];
  if (threadIdx.x == 0) search.tallies[query].chosen = count, search.outcomes[query] = {count, route, rescored};
  if (search.sorts_long) return;
  const u64* sorted = top ? top : sort_run(chosen, count);
  for (u32 rank = threadIdx.x; rank < count; rank += blockDim.x) write_hit(search, query, rank, sorted[rank]);
}

// Grid: [runs][queries]. Sorts each run of the chosen keys in place.
KERNEL void __launch_bounds__(1024) sort_runs(Search search) {
  const u32 query = blockIdx.y, start = blockIdx.x * RUN_KEYS, chosen = search.tallies[query].chosen;
  if (start >= chosen) return;
  u64* run = search.survivors_of(query) + start;
  const u32 count = min(RUN_KEYS, chosen - start);
  const u64* sorted = sort_run(run, count);
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) run[i] = sorted[i];
}

// Grid: [keys][queries]. A key's rank is the number of greater keys in all the runs.
KERNEL void merge_runs(Search search) {
  const u32 query = blockIdx.y, at = blockIdx.x * blockDim.x + threadIdx.x, chosen = search.tallies[query].chosen;
  if (at >= chosen) return;
  const u64* __restrict__ keys = search.survivors_of(query);
  const u64 key = keys[at];
  u32 rank = 0;
#pragma unroll 2
  for (u32 start = 0; start < chosen; start += RUN_KEYS) {
    u32 greater = 0;
#pragma unroll
    for (u32 step = RUN_KEYS; step > 0; step /= 2) {
      const u32 reach = greater + step;
      if (reach <= min(RUN_KEYS, chosen - start) && keys[start + reach - 1] > key) greater = reach;
    }
    rank += greater;
  }
  search.scored_of(query)[rank] = key;
}

// Grid: [keys][queries]. Apart from merge_runs, so that writes which cross the bus are adjacent.
KERNEL void write_hits(Search search) {
  const u32 query = blockIdx.y, rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank < search.tallies[query].chosen) write_hit(search, query, rank, search.scored_of(query)[rank]);
}
