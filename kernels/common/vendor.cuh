// Every instruction that is particular to a vendor or a generation. The kernels use only these.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__

// A warp is the threads that cooperate through shuffles. Exact scores are summed across this many, so it fixes
// their bits. On AMD cards a wavefront of 64 holds two warps, which may take different branches or leave apart, so
// a shuffle or a vote needs all of its own warp, and nothing of any other.
constexpr u32 LANES = 32;

DEVICE u32 lane() { return threadIdx.x % LANES; }
DEVICE u32 warp() { return threadIdx.x / LANES; }
DEVICE u32 warps() { return blockDim.x / LANES; }

#ifdef __HIP__

template <class T> DEVICE T from_lane(T value, u32 source) { return __shfl(value, source, LANES); }
template <class T> DEVICE T from_partner(T value, u32 distance) { return __shfl_xor(value, distance, LANES); }
// A ballot covers the wavefront. In one of 32, no lane's number has the bit that selects the upper half.
DEVICE u32 vote(bool yes) { return u32(__ballot(yes) >> (__lane_id() & LANES)); }

// Also a barrier. HIP's reduction does not promise to order writes to global memory.
DEVICE bool any_in_block(bool yes) {
  __syncthreads();
  return __syncthreads_or(yes);
}

DEVICE int dot4(u32 a, u32 b, int sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#else
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#endif
}

DEVICE void keep_if_reached(float value, float threshold, u32 allowed, u32 bit, u32& kept, float& best) {
  if (allowed & bit && value >= threshold) kept |= bit, best = fmaxf(best, value);
}

DEVICE u32 claim(u32* counter, u32 count) { return count ? atomicAdd(counter, count) : 0; }

DEVICE float from_half(u16 bits) {
  const union { u16 bits; _Float16 value; } half = {bits};
  return half.value;
}

// These cards have no separate path for read-only data.
#define __ldg(from) (*(from))
DEVICE uint4 load_once(const uint4* from) { return *from; }

#else

template <class T> DEVICE T from_lane(T value, u32 source) { return __shfl_sync(~0u, value, source); }
template <class T> DEVICE T from_partner(T value, u32 distance) { return __shfl_xor_sync(~0u, value, distance); }
DEVICE u32 vote(bool yes) { return __ballot_sync(~0u, yes); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE bool any_in_block(bool yes) { return __syncthreads_or(yes); }

DEVICE int dot4(u32 a, u32 b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

// If `value` reaches `threshold` and `allowed` has `bit`: sets that bit of `kept`, and raises `best` to the value.
DEVICE void keep_if_reached(float value, float threshold, u32 allowed, u32 bit, u32& kept, float& best) {
  asm("{ .reg .pred p; .reg .b32 t; and.b32 t, %4, %5; setp.ne.u32 p, t, 0; setp.ge.and.f32 p, %2, %3, p;\n"
      "@p or.b32 %0, %0, %5; @p max.f32 %1, %1, %2; }"
      : "+r"(kept), "+f"(best)
      : "f"(value), "f"(threshold), "r"(allowed), "r"(bit));
}

// An atomic add that touches no memory when `count` is zero, and needs no branch for that.
DEVICE u32 claim(u32* counter, u32 count) {
  u32 first = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p atom.global.add.u32 %0, [%1], %2; }"
               : "+r"(first)
               : "l"(__cvta_generic_to_global(counter)), "r"(count));
  return first;
}

DEVICE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// For data that is read once, and so should not push anything out of L1.
DEVICE uint4 load_once(const uint4* from) {
  uint4 v;
  asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
      : "l"(from));
  return v;
}

// Starts to bring a cache line to L2.
DEVICE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(at))); }

// The greatest in the warp.
DEVICE u32 greatest(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (u32 distance = LANES / 2; distance > 0; distance /= 2) value = max(value, from_partner(value, distance));
  return value;
#endif
}

// Shifts the sign of `value` into `bits` from the right.
DEVICE u32 append_sign(u32 bits, int value) { return __funnelshift_l(value, bits, 1); }

// Copies 16 bytes from global to shared memory. They have arrived once wait_for_copies lets their group
// through. Before Ampere the copy is synchronous.
DEVICE void copy_async(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

DEVICE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int GROUPS_LEFT> DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
#endif
}

// Loads four matrices of 8 rows by 16 bytes. Lanes 8i to 8i+7 name the rows of matrix i.
DEVICE uint4 load_fragments(const uint4* row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(u32(__cvta_generic_to_shared(row)))
               : "memory");
  return v;
}

// sums[16 x 8] += a[16 x 32] * b[32 x 8], in int8.
DEVICE void multiply_fragments(int (&sums)[4], uint4 a, u32 b_low, u32 b_high) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
#else
  auto quarter = [](int& left, int& right, u32 a, u32 b) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(left), "+r"(right)
        : "r"(a), "r"(b));
  };
  quarter(sums[0], sums[1], a.x, b_low);
  quarter(sums[2], sums[3], a.y, b_low);
  quarter(sums[0], sums[1], a.z, b_high);
  quarter(sums[2], sums[3], a.w, b_high);
#endif
}

#endif
