// The types and built-in functions that CUDA and HIP have in common.
#pragma once
#include <math.h>

#include "fibers.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static

#define threadIdx (emulator::state.running->index)
#define blockIdx (emulator::state.block)
#define blockDim (emulator::state.grid.threads)
#define gridDim (emulator::state.grid.blocks)

#define VECTORS(name, T)                                                  \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                      \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }              \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(ulonglong, unsigned long long)
VECTORS(float, float)
VECTORS(double, double)
#undef VECTORS

#define AT_CALLER const char *file = __builtin_FILE(), unsigned line = __builtin_LINE()
inline void __syncthreads(AT_CALLER) { emulator::barrier(false, file, line); }
inline int __syncthreads_count(int yes, AT_CALLER) { return emulator::barrier(yes, file, line); }
inline int __syncthreads_or(int yes, AT_CALLER) { return emulator::barrier(yes, file, line) > 0; }
inline int __syncthreads_and(int yes, AT_CALLER) { return emulator::barrier(!yes, file, line) == 0; }
#undef AT_CALLER

// One thread runs at a time, so only the host can see the order of writes.
inline void __threadfence_block() {}
inline void __threadfence() {}
inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_RELEASE); }
[[noreturn]] inline void __trap() { emulator::fail("%s", "it trapped"); }

template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }
#define fminf(a, b) min(float(a), float(b))
#define fmaxf(a, b) max(float(a), float(b))
inline double rsqrt(double value) { return 1 / sqrt(value); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

#define ATOMIC(name, result)                             \
  template <class T, class U> T name(T* at, U operand) { \
    const T old = *at, value = operand;                  \
    return *at = result, old;                            \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMin, min(old, value))
ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
ATOMIC(atomicExch, value)
#undef ATOMIC
template <class T, class U, class V> T atomicCAS(T* at, U expected, V value) { return *at == T(expected) ? atomicExch(at, value) : *at; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

// Cards saturate.
inline int __double2int_rn(double value) { return value != value ? 0 : int(rint(max(-0x1p31, min(0x1p31 - 1, value)))); }
inline int __float2int_rn(float value) { return __double2int_rn(value); }

namespace emulator {

typedef char Bytes __attribute__((vector_size(16)));
typedef short Shorts __attribute__((vector_size(16)));
typedef int Ints __attribute__((vector_size(16)));

inline int dot4(unsigned a, unsigned b, int sum) {
  auto widen = [](unsigned bytes) { return __builtin_ia32_pmovsxbw128(Bytes(Ints{int(bytes)})); };
  const Ints pairs = __builtin_ia32_pmaddwd128(widen(a), widen(b));
  return sum + pairs[0] + pairs[1];
}

inline float from_half(unsigned short bits) { return __builtin_ia32_vcvtph2ps(Shorts{short(bits)})[0]; }

}  // namespace emulator
