// HIP's own built-ins. Two warps play one wavefront of 64. They do not run in step, so whatever would cross from one
// to the other is junk or a fault: the kernels must give right answers without it.
#pragma once
#include "builtins.h"

#ifdef __GFX9__
constexpr unsigned WAVEFRONT_LANES = 64;
#else
constexpr unsigned WAVEFRONT_LANES = 32;
#endif

inline unsigned __lane_id() { return (emulator::state.running - emulator::state.fibers) % WAVEFRONT_LANES; }

inline unsigned long long __ballot(int yes) {
  const unsigned long long own = emulator::ballot(yes), junk = unsigned(~own) | 0x80010001u;
  if (WAVEFRONT_LANES == 32) return own;
  return __lane_id() < 32 ? junk << 32 | own : own << 32 | junk;
}

template <class T> T __shfl(T value, unsigned source, unsigned width = WAVEFRONT_LANES) {
  if (width > emulator::WARP_LANES) emulator::fail("a shuffle spans %u lanes", width);
  return emulator::shuffle(value, (emulator::own_lane() & -width) + (source & (width - 1)));
}

template <class T> T __shfl_xor(T value, unsigned mask, unsigned width = WAVEFRONT_LANES) {
  if (mask >= width) emulator::fail("a shuffle reaches %u lanes away", mask);
  return __shfl(value, emulator::own_lane() ^ mask, width);
}

// Each generation has only its own product.
#ifdef __GFX9__
inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamps) {
  if (clamps) __trap();
#else
inline int __builtin_amdgcn_sudot4(bool is_a_signed, int a, bool is_b_signed, int b, int sum, bool clamps) {
  if (!is_a_signed || !is_b_signed || clamps) __trap();
#endif
  return emulator::dot4(a, b, sum);
}

#define _Float16 emulator::Half
namespace emulator {
struct Half {
  unsigned short bits;

  operator float() const { return from_half(bits); }
};
}  // namespace emulator
