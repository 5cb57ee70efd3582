// Selects the greatest of distinct keys with one block. Every thread of the block must call these together.
#pragma once
#include "common/types.cuh"

// Calls `visit` on each key, with several loads in flight for each thread. `keys` is anything that can be indexed.
template <class Keys, class Visit> DEVICE void for_each_key(Keys keys, u32 count, Visit visit) {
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
template <class Keys, class Accept> DEVICE Extent extent_of(Keys keys, u32 count, Accept accept) {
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

constexpr u32 SMALL_K = 32, SMALL_GROUPS = 128, SMALL_ROOM = 256;

// Writes the greatest of `keys` to `sorted`, in order, and skips zeros. A key's place is the number of greater keys,
// which up to four threads count together.
DEVICE void sort_by_counting(const u64* keys, u32 count, u64* sorted) {
  const u32 sharers = blockDim.x >= 4 * SMALL_ROOM || count <= SMALL_ROOM / 4 ? 4 : 1, own = threadIdx.x / sharers;
  if (warp() * LANES / sharers < count) {
    const u64 key = own < count ? keys[own] : 0;
    u32 rank = 0;
#pragma unroll 4
    for (u32 other = threadIdx.x % sharers; other < count; other += sharers) rank += keys[other] > key;
    for (u32 distance = 1; distance < sharers; distance *= 2) rank += from_partner(rank, distance);
    if (key && rank < SMALL_K && threadIdx.x % sharers == 0) sorted[rank] = key;
  }
  __syncthreads();
}

struct SmallTop {
  u64 held[SMALL_ROOM], sorted[SMALL_K];
  u32 length;
};

// It is outside the template below, so that all its instances share one.
DEVICE SmallTop& small_top_memory() {
  __shared__ SmallTop memory;
  return memory;
}

// The quick way to select a small k. Returns the greatest `k` keys in order, padded with zeros, in shared memory that
// stays valid until the next call. Returns null if k is too large, or if two passes do not narrow the keys down enough.
// The block must have at least SMALL_ROOM threads.
template <class Keys> DEVICE const u64* small_top(Keys keys, u32 count, u32 k) {
  u64 *held = small_top_memory().held, *sorted = small_top_memory().sorted;
  u32& length = small_top_memory().length;
  if (k == 0 || k > SMALL_K) return nullptr;
  __syncthreads();
  if (threadIdx.x < SMALL_K) sorted[threadIdx.x] = 0;
  if (threadIdx.x == 0) length = 0;
  if (count <= SMALL_ROOM) {
    if (threadIdx.x < count) held[threadIdx.x] = keys[threadIdx.x];
  } else {
    // At least k keys reach the k-th of the groups' greatest, and seldom many more.
    u64 best = 0;
    for_each_key(keys, count, [&](u64 key) { best = max(best, key); });
    for (u32 distance = 1; distance < blockDim.x / SMALL_GROUPS; distance *= 2) best = max(best, from_partner(best, distance));
    if (threadIdx.x % (blockDim.x / SMALL_GROUPS) == 0) held[threadIdx.x / (blockDim.x / SMALL_GROUPS)] = best;
    __syncthreads();
    sort_by_counting(held, SMALL_GROUPS, sorted);
    const u64 least = sorted[k - 1];
    for_each_key(keys, count, [&](u64 key) {
      if (key < least) return;
      if (const u32 slot = atomicAdd(&length, 1); slot < SMALL_ROOM) held[slot] = key;
    });
    __syncthreads();
    if ((count = length) > SMALL_ROOM) return nullptr;
  }
  __syncthreads();
  sort_by_counting(held, count, sorted);
  return sorted;
}

constexpr u32 BIN_BITS = 10;
static_assert(1 << BIN_BITS == LANES * LANES, "a warp searches the bins in two steps");

// It is outside the template below, so that all its instances share one array.
DEVICE u32* histogram_bins() {
  __shared__ u32 bins[1 << BIN_BITS];
  return bins;
}

// As top_k_pivot. It narrows the range of the k-th key by histograms, ten bits at a time.
template <class Keys> DEVICE u64 pivot_by_histograms(Keys keys, u32 count, u32 k) {
  u32* bins = histogram_bins();
  Extent range = extent_of(keys, count, [](u64) { return true; });
  if (range.count < k) return 0;
  while (range.count > k) {
    const u32 shift = max(0, 64 - int(BIN_BITS) - int(__clzll(range.high - range.low)));
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < 1 << BIN_BITS; bin += blockDim.x) bins[bin] = 0;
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
template <class Keys> DEVICE u64 top_k_pivot(Keys keys, u32 count, u32 k) {
  const u64* top = small_top(keys, count, k);
  return top ? top[k - 1] : pivot_by_histograms(keys, count, k);
}

DEVICE u64 kth_by_histograms(const u64* keys, u32 count, u32 k) {
  const u64 pivot = pivot_by_histograms(keys, count, k);
  return pivot ? extent_of(keys, count, [&](u64 key) { return key >= pivot; }).low : 0;
}

// The k-th greatest key, or zero if there are fewer.
DEVICE u64 kth_key(const u64* keys, u32 count, u32 k) {
  const u64* top = small_top(keys, count, k);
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
