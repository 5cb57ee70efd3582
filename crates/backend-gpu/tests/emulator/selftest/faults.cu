// Kernels for test_emulator.py. Each is right when `is_wrong` is zero, and has one fault otherwise.
#include "../../../../../kernels/common/vendor.cuh"

// Each runs as one block of 64 threads. `words` starts as 0 to 63, and a right kernel leaves it reversed.
#define CASE(name) KERNEL void name(u32* words, u32 is_wrong)

DEVICE void reverse(u32* words) { words[threadIdx.x] = 63 - threadIdx.x; }

CASE(overrun) { words[threadIdx.x + is_wrong] = 63 - threadIdx.x; }

CASE(misaligned) {
  if (*reinterpret_cast<u64*>(words + is_wrong) != 7) reverse(words);
}

CASE(long_shift) { words[threadIdx.x] = (63 - threadIdx.x) << 32 * is_wrong; }

CASE(shared_overrun) {
  extern __shared__ u32 dynamic[];
  dynamic[threadIdx.x + is_wrong] = 0, reverse(words);
}

CASE(split_barrier) {
  if (is_wrong && warp() == 0) __syncthreads();
  __syncthreads();
  reverse(words);
}

CASE(split_shuffle) {
  if (lane() >= is_wrong) from_lane(0, 0);
  reverse(words);
}

CASE(endless) {
  while (*static_cast<volatile u32*>(words + 1) == 1 && is_wrong) {}
  reverse(words);
}

CASE(missing_barrier) {
  __shared__ u32 held[64];
  held[threadIdx.x] = words[threadIdx.x];
  if (!is_wrong) __syncthreads();
  words[threadIdx.x] = held[63 - threadIdx.x];
}

CASE(missing_copy_wait) {
  __shared__ uint4 held[16];
  if (threadIdx.x < 16) copy_async(held + threadIdx.x, words + 4 * threadIdx.x);
  close_copy_group();
  if (!is_wrong) wait_for_copies<0>();
  __syncthreads();
  words[threadIdx.x] = reinterpret_cast<u32*>(held)[63 - threadIdx.x];
}
