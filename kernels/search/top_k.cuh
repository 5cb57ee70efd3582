// The end of steps 5 and 6 of a search: select the top k of the scored rows, sort them and write the hits.
//
// Rows with equal scores rank by their write ordinals, wherever they lie. Only this file reads ordinals, and only for
// rows whose scores are equal, so a search without ties does not pay for them.
#pragma once
#include "common/select.cuh"

// The most keys that one block sorts.
constexpr u32 RUN_KEYS = 2048;

// Whether the row of key `a` comes before that of key `b` among the hits.
DEVICE bool ranks_before(const Table& table, u64 a, u64 b) {
  if (score_bits(a) != score_bits(b) || a == b) return a > b;
  return table.ordinal(key_row(a)) < table.ordinal(key_row(b));
}

// The rows that rank in a top k: all with a higher score, and those with this score that are at least this old.
struct Cutoff {
  u32 score;  // As score_bits gives it.
  u64 age;

  // It is greater for rows that were written earlier, and is never zero.
  DEVICE static u64 age_of(const Table& table, u64 key) { return ~table.ordinal(key_row(key)); }

  DEVICE bool admits(const Table& table, u64 key) const {
    return score_bits(key) == score && age ? age_of(table, key) >= age : score_bits(key) >= score;
  }
};

// Reads as an array with the age of each row that has one score, and zero for every other row.
struct TiedAges {
  const Table& table;
  const u64* keys;
  u32 score;

  DEVICE u64 operator[](u32 at) const { return score_bits(keys[at]) == score ? Cutoff::age_of(table, keys[at]) : 0; }
};

// A block copies the keys of the best `k` rows, in any order, and returns how many there were. `to` needs room for all
// `count`. `pivot` is what top_k_pivot gives for these keys.
DEVICE u32 copy_best_rows(const Table& table, const u64* from, u32 count, u64* to, u32 k, u64 pivot, Cutoff& cutoff) {
  cutoff = {score_bits(pivot), 0};
  auto copy = [&] { return append_keys(from, count, to, 0, [&](u64 key) { return cutoff.admits(table, key); }); };
  const u32 reaching = copy();
  if (reaching <= k) return reaching;
  // More rows have the last score than there are places for, so the oldest take those places.
  const u32 better = extent_of(to, reaching, [&](u64 key) { return score_bits(key) > cutoff.score; }).count;
  if (better == k) cutoff.score++;
  else cutoff.age = pivot_by_histograms(TiedAges{table, to, cutoff.score}, reaching, k - better);
  return copy();
}

// Bitonic sort, best first, of at most RUN_KEYS keys. The result is in shared memory.
DEVICE const u64* sort_run(const Table& table, const u64* keys, u32 count) {
  __shared__ u64 run[RUN_KEYS];
  const u32 size = count > 1 ? 1u << (32 - __clz(count - 1)) : 1;
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) run[i] = i < count ? keys[i] : 0;
  __syncthreads();
  for (u32 span = 2; span <= size; span *= 2) {
    for (u32 gap = span / 2; gap > 0; gap /= 2) {
      for (u32 pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        const u32 i = 2 * pair - (pair & (gap - 1));
        const u64 first = run[i], second = run[i + gap];
        if (ranks_before(table, second, first) == ((i & span) == 0)) run[i] = second, run[i + gap] = first;
      }
      __syncthreads();
    }
  }
  return run;
}

DEVICE void write_hit(const Search& search, u32 query, u32 rank, u64 key) {
  const float signed_score = key_value(key);
  const float score = search.table.shape.metric == L2 ? 0 - signed_score : signed_score;
  search.hits[search.specs[query].first_hit + rank] = {search.table.label(key_row(key)), score};
}

// A block ends a query with the best of its first `scored` keys. `top` is what small_top gave for them. The chosen keys
// are left where the survivors were. If some k is beyond RUN_KEYS, the three kernels below sort them and write the hits.
DEVICE void write_top_k(const Search& search, u32 query, u32 scored, const u64* top, u32 route, u32 rescored) {
  const u64* keys = search.scored_of(query);
  u64* chosen = search.survivors_of(query);
  const u32 k = search.specs[query].k;
  const u64 pivot = top ? top[k - 1] : scored > k ? pivot_by_histograms(keys, scored, k) : 0;
  // `top` has the right rows unless one outside it ties with its last.
  bool ties_outside = false;
  if (top) for_each_key(keys, scored, [&](u64 key) { ties_outside |= key < pivot && score_bits(key) == score_bits(pivot); });
  if (top && any_in_block(ties_outside)) top = nullptr;
  Cutoff cutoff;
  const u32 count = top ? __popc(vote(lane() < k && top[lane()])) : copy_best_rows(search.table, keys, scored, chosen, k, pivot, cutoff);
  if (top && threadIdx.x < count) chosen[threadIdx.x] = top[threadIdx.x];
  if (threadIdx.x == 0) search.states[query].chosen = count, search.outcomes[query] = {count, route, rescored};
  if (search.sorts_long) return;
  const bool is_sorted = top && !vote(lane() + 1 < count && score_bits(top[lane()]) == score_bits(top[lane() + 1]));
  const u64* sorted = is_sorted ? top : sort_run(search.table, top ? top : chosen, count);
  for (u32 rank = threadIdx.x; rank < count; rank += blockDim.x) write_hit(search, query, rank, sorted[rank]);
}

// Grid: [runs][queries]. Sorts each run of the chosen keys in place.
KERNEL void __launch_bounds__(1024) sort_runs(Search search) {
  const u32 query = blockIdx.y, start = blockIdx.x * RUN_KEYS, chosen = search.states[query].chosen;
  if (start >= chosen) return;
  u64* run = search.survivors_of(query) + start;
  const u32 count = min(RUN_KEYS, chosen - start);
  const u64* sorted = sort_run(search.table, run, count);
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) run[i] = sorted[i];
}

// Grid: [keys][queries]. A key's rank is the number of keys, over all the runs, that come before it.
KERNEL void merge_runs(Search search) {
  const u32 query = blockIdx.y, at = blockIdx.x * blockDim.x + threadIdx.x, chosen = search.states[query].chosen;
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
      if (reach <= min(RUN_KEYS, chosen - start) && ranks_before(search.table, keys[start + reach - 1], key)) greater = reach;
    }
    rank += greater;
  }
  search.scored_of(query)[rank] = key;
}

// Grid: [keys][queries]. Apart from merge_runs, so that writes which cross the bus are adjacent.
KERNEL void write_hits(Search search) {
  const u32 query = blockIdx.y, rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank < search.states[query].chosen) write_hit(search, query, rank, search.scored_of(query)[rank]);
}
