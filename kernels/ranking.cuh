// Selecting and sorting distinct keys with one block. Every thread of the block calls these together.
#pragma once
#include "types.cuh"

// The most keys that one block sorts.
constexpr u32 RUN_KEYS = 2048;

// Calls `visit` on each key, with several loads in flight for each thread.
template <class Visit> DEVICE void for_each_key(const u64* keys, u32 count, Visit visit) {
  constexpr u32 AT_ONCE = 4;
#pragma unroll 1
  for (u32 start = threadIdx.x; start < count; start += AT_ONCE * blockDim.x) {
    u64 held[AT_ONCE];
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) held[i] = start + i * blockDim.x < count ? keys[start + i * blockDim.x] : 0;
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++)
      if (held[i]) visit(held[i]);
  }
}

struct Extent {
  u64 low, high;
  u32 count;
};

// The least and greatest of the keys that `accept` takes, and their number.
template <class Accept> DEVICE Extent extent_of(const u64* keys, u32 count, Accept accept) {
  __shared__ Extent parts[LANES];
  Extent own = {~0ull, 0, 0};
  for_each_key(keys, count, [&](u64 key) {
    if (accept(key)) own = {min(own.low, key), max(own.high, key), own.count + 1};
  });
  auto join = [](Extent e) { return Extent{~warp_max(~e.low), warp_max(e.high), warp_sum(e.count)}; };
  own = join(own);
  __syncthreads();
  if (lane() == 0) parts[warp()] = own;
  __syncthreads();
  return join(lane() < warps() ? parts[lane()] : Extent{~0ull, 0, 0});
}

// Given a count in each lane, finds the highest lane at which the total from the top reaches `wanted`, and takes
// the counts above it off `wanted`.
DEVICE u32 lane_reaching(u32 count, u32& wanted) {
  u32 total = count;
#pragma unroll
  for (u32 distance = 1; distance < LANES; distance *= 2) {
    const u32 higher = from_lane(total, (lane() + distance) % LANES);
    if (lane() + distance < LANES) total += higher;
  }
  const u32 found = 31 - __clz(vote(total >= wanted));
  wanted -= from_lane(total - count, found);
  return found;
}

constexpr u32 FEW_KEYS = 32, FEW_GROUPS = 128, FEW_ROOM = 256;

// Writes `keys`, of which any may be zero, to `sorted`: greatest first, and then nothing. Several threads count for each.
DEVICE void sort_by_counting(const u64* keys, u32 count, u64* sorted) {
  const u32 sharers = blockDim.x >= 4 * FEW_ROOM || count <= FEW_ROOM / 4 ? 4 : 1, own = threadIdx.x / sharers;
  if (warp() * LANES / sharers < count) {
    const u64 key = own < count ? keys[own] : 0;
    u32 rank = 0;
#pragma unroll 4
    for (u32 other = threadIdx.x % sharers; other < count; other += sharers) rank += keys[other] > key;
    for (u32 distance = 1; distance < sharers; distance *= 2) rank += from_partner(rank, distance);
    if (key && rank < FEW_KEYS && threadIdx.x % sharers == 0) sorted[rank] = key;
  }
  __syncthreads();
}

// The greatest `k` keys in order, with zeros if there are fewer, in shared memory until the next call. It takes two
// passes at most, and is null if k or the keys do not suit that. A block has at least FEW_ROOM threads.
DEVICE const u64* top_few(const u64* keys, u32 count, u32 k) {
  __shared__ u64 held[FEW_ROOM], sorted[FEW_KEYS];
  __shared__ u32 length;
  if (k == 0 || k > FEW_KEYS) return nullptr;
  __syncthreads();
  if (threadIdx.x < FEW_KEYS) sorted[threadIdx.x] = 0;
  if (threadIdx.x == 0) length = 0;
  if (count <= FEW_ROOM) {
    if (threadIdx.x < count) held[threadIdx.x] = keys[threadIdx.x];
  } else {
    // At least k keys reach the k-th of the groups' greatest, and seldom many more.
    u64 best = 0;
    for_each_key(keys, count, [&](u64 key) { best = max(best, key); });
    for (u32 distance = 1; distance < blockDim.x / FEW_GROUPS; distance *= 2) best = max(best, from_partner(best, distance));
    if (threadIdx.x % (blockDim.x / FEW_GROUPS) == 0) held[threadIdx.x / (blockDim.x / FEW_GROUPS)] = best;
    __syncthreads();
    sort_by_counting(held, FEW_GROUPS, sorted);
    const u64 least = sorted[k - 1];
    for_each_key(keys, count, [&](u64 key) {
      if (key < least) return;
      if (const u32 slot = atomicAdd(&length, 1); slot < FEW_ROOM) held[slot] = key;
    });
    __syncthreads();
    if ((count = length) > FEW_ROOM) return nullptr;
  }
  __syncthreads();
  sort_by_counting(held, count, sorted);
  return sorted;
}

// As edge_of_top. It narrows the range of the k-th key by histograms, ten bits at a time.
DEVICE u64 edge_by_histograms(const u64* keys, u32 count, u32 k) {
  constexpr u32 BITS = 10;
  __shared__ u32 bins[1 << BITS];
  static_assert(1 << BITS == LANES * LANES, "a warp searches the bins in two steps");
  Extent range = extent_of(keys, count, [](u64) { return true; });
  if (range.count < k) return 0;
  while (range.count > k) {
    const u32 shift = max(0, 64 - int(BITS) - int(__clzll(range.high - range.low)));
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < 1 << BITS; bin += blockDim.x) bins[bin] = 0;
    __syncthreads();
    for_each_key(keys, count, [&](u64 key) {
      if (key >= range.low && key <= range.high) atomicAdd(&bins[(key - range.low) >> shift], 1);
    });
    __syncthreads();
    // Each warp works out the same answer. Rotating the reads keeps lanes on different banks.
    u32 in_row = 0;
#pragma unroll 8
    for (u32 i = 0; i < LANES; i++) in_row += bins[lane() * LANES + (i + lane()) % LANES];
    const u32 row = lane_reaching(in_row, k) * LANES;
    const u32 bin = row + lane_reaching(bins[row + lane()], k);
    range.low += u64(bin) << shift;
    range.high = range.low + min(range.high - range.low, (1ull << shift) - 1);
    range.count = bins[bin];
  }
  return range.low;
}

// A value that exactly `k` of the keys reach, where k > 0; or zero, if there are fewer than `k` keys.
DEVICE u64 edge_of_top(const u64* keys, u32 count, u32 k) {
  const u64* top = top_few(keys, count, k);
  return top ? top[k - 1] : edge_by_histograms(keys, count, k);
}

DEVICE u64 kth_by_histograms(const u64* keys, u32 count, u32 k) {
  const u64 edge = edge_by_histograms(keys, count, k);
  return edge ? extent_of(keys, count, [&](u64 key) { return key >= edge; }).low : 0;
}

// The k-th greatest key, or zero if there are fewer.
DEVICE u64 kth_key(const u64* keys, u32 count, u32 k) {
  const u64* top = top_few(keys, count, k);
  return top ? top[k - 1] : kth_by_histograms(keys, count, k);
}

// Appends the keys that `accept` takes to `to`, which holds `held`, in any order. Returns its new length.
template <class Accept> DEVICE u32 append_keys(const u64* from, u32 count, u64* to, u32 held, Accept accept) {
  __shared__ u32 length;
  __syncthreads();
  if (threadIdx.x == 0) length = held;
  __syncthreads();
  for_each_key(from, count, [&](u64 key) {
    if (accept(key)) to[atomicAdd(&length, 1)] = key;
  });
  __syncthreads();
  return length;
}

// Copies the greatest `k` keys, in any order, and returns how many there were.
DEVICE u32 copy_top(const u64* from, u32 count, u64* to, u32 k) {
  const u64 edge = count > k ? edge_by_histograms(from, count, k) : 0;
  return append_keys(from, count, to, 0, [&](u64 key) { return key >= edge; });
}

// Bitonic sort, greatest first, of at most RUN_KEYS keys. The result is in shared memory.
DEVICE const u64* sort_run(const u64* keys, u32 count) {
  __shared__ u64 run[RUN_KEYS];
  const u32 size = count > 1 ? 1u << (32 - __clz(count - 1)) : 1;
  for (u32 i = threadIdx.x; i < size; i += blockDim.x) run[i] = i < count ? keys[i] : 0;
  __syncthreads();
  for (u32 span = 2; span <= size; span *= 2) {
    for (u32 gap = span / 2; gap > 0; gap /= 2) {
      for (u32 pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        const u32 i = 2 * pair - (pair & (gap - 1));
        const u64 first = run[i], second = run[i + gap];
        if ((first < second) == ((i & span) == 0)) run[i] = second, run[i + gap] = first;
      }
      __syncthreads();
    }
  }
  return run;
}
