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

// A value that exactly `k` of the keys reach, where k > 0; or zero, if there are fewer than `k` keys.
// It narrows the range of the k-th key by histograms, ten bits at a time.
DEVICE u64 edge_of_top(const u64* keys, u32 count, u32 k) {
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

// The k-th greatest key, or zero if there are fewer.
DEVICE u64 kth_key(const u64* keys, u32 count, u32 k) {
  const u64 edge = edge_of_top(keys, count, k);
  return edge ? extent_of(keys, count, [&](u64 key) { return key >= edge; }).low : 0;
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
  const u64 edge = count > k ? edge_of_top(from, count, k) : 0;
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
