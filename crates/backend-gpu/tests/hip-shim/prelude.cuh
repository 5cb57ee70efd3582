// HIP's built-ins on an NVIDIA card. Two warps play one wavefront of 64. They do not run in step, so whatever
// would cross from one to the other is junk or a trap: the kernels must give right answers without it.
#define __HIP__ 1

#ifdef __GFX9__
constexpr int SHIM_LANES = 64;
#else
constexpr int SHIM_LANES = 32;
#endif

__device__ inline unsigned __lane_id() { return threadIdx.x % SHIM_LANES; }

#define __ballot shim_ballot
__device__ inline unsigned long long shim_ballot(int yes) {
  const unsigned long long own = __ballot_sync(~0u, yes), junk = unsigned(~own) | 0x80010001u;
  if (SHIM_LANES == 32) return own;
  return __lane_id() < 32 ? junk << 32 | own : own << 32 | junk;
}

#define __shfl shim_shfl
template <class T> __device__ inline T shim_shfl(T value, int source, int width = SHIM_LANES) {
  const unsigned from = (__lane_id() & ~(width - 1)) + (source & (width - 1));
  if (from / 32 != __lane_id() / 32) __trap();
  return __shfl_sync(~0u, value, from % 32);
}

#define __shfl_xor shim_shfl_xor
template <class T> __device__ inline T shim_shfl_xor(T value, int mask, int width = SHIM_LANES) {
  if (mask >= width) __trap();
  return shim_shfl(value, __lane_id() ^ mask, width);
}

// Each generation has only its own product.
#ifdef __GFX9__
__device__ inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamps) {
  if (clamps) __trap();
#else
__device__ inline int __builtin_amdgcn_sudot4(bool is_a_signed, int a, bool is_b_signed, int b, int sum, bool clamps) {
  if (!is_a_signed || !is_b_signed || clamps) __trap();
#endif
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

#define _Float16 ShimHalf
struct ShimHalf {
  unsigned short bits;

  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};
