// CUDA's own built-ins, and the PTX that the kernels write by hand.
#pragma once
#include "builtins.h"

namespace emulator {

inline void require_whole(unsigned mask) {
  if (mask != ~0u) fail("the mask %#x is not a whole warp", mask);
}

// Shared memory has addresses of 32 bits: the fixed part from zero, and the dynamic part from here.
constexpr unsigned DYNAMIC_SHARED_ADDRESS = 1 << 24;

// Takes the address of 16 bytes.
inline void* shared_at(unsigned address) {
  const bool is_dynamic = address >= DYNAMIC_SHARED_ADDRESS;
  char* at = is_dynamic ? state.dynamic_shared + (address - DYNAMIC_SHARED_ADDRESS) : __bss_start + address;
  if (size_t(at) % 16 || at + 16 > (is_dynamic ? state.shared_end : _end)) fail("the shared address %#x is misaligned or out of bounds", address);
  return at;
}

// The product of the 16 bytes that four adjacent lanes hold, with another four lanes'.
inline int dot16(const unsigned* a, const unsigned* b) {
  auto widen = [](const unsigned* words) { return __builtin_ia32_pmovsxbw256(*reinterpret_cast<const Bytes*>(words)); };
  const auto pairs = __builtin_ia32_pmaddwd256(widen(a), widen(b));
  const Ints fours = __builtin_shufflevector(pairs, pairs, 0, 1, 2, 3) + __builtin_shufflevector(pairs, pairs, 4, 5, 6, 7);
  const Ints eights = fours + __builtin_shufflevector(fours, fours, 2, 3, 0, 1);
  return eights[0] + eights[1];
}

}  // namespace emulator

template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }

inline void __syncwarp(unsigned mask = ~0u) { emulator::require_whole(mask), emulator::wait_for(emulator::WARP_BARRIER); }
inline unsigned __ballot_sync(unsigned mask, int yes) { return emulator::require_whole(mask), emulator::ballot(yes); }

template <class T> T __shfl_sync(unsigned mask, T value, unsigned source) {
  return emulator::require_whole(mask), emulator::shuffle(value, source % emulator::WARP_LANES);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, emulator::own_lane() ^ distance);
}

inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
  for (unsigned distance = 1; distance < emulator::WARP_LANES; distance *= 2) value = max(value, __shfl_xor_sync(mask, value, distance));
  return value;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) { return ((size_t(high) << 32 | low) << shift % 32) >> 32; }

template <class T> T* __cvta_generic_to_global(T* address) { return address; }

inline size_t __cvta_generic_to_shared(const void* address) {
  using namespace emulator;
  const char* at = static_cast<const char*>(address);
  if (at >= state.dynamic_shared && at <= state.shared_end) return DYNAMIC_SHARED_ADDRESS + (at - state.dynamic_shared);
  if (at < __bss_start || at > _end) fail("%p is not in shared memory", address);
  return at - __bss_start;
}

// compiler.py turns each `asm` statement into a call of one of these, with its operands in order. One instruction is
// named in full, with underscores for its punctuation. Several are named by the first word of each.
namespace emulator::ptx {

inline void dp4a_s32_s32(int& sum, unsigned a, unsigned b) { sum = dot4(a, b, sum); }
inline void cvt_f32_f16(float& value, unsigned short bits) { value = from_half(bits); }

inline void and_setp_setp_or_max(unsigned& kept, float& best, float value, float cut, unsigned open, unsigned bit) {
  if (open & bit && value >= cut) kept |= bit, best = max(best, value);
}

inline void setp_atom(unsigned& first, unsigned* counter, unsigned count) {
  if (count) first = atomicAdd(counter, count);
}

// A card would ignore a wrong address, but it would still be a mistake.
inline void prefetch_global_L2(const void* at) { (void)*static_cast<const volatile char*>(at); }

inline void ld_global_nc_L1_no_allocate_v4_u32(unsigned& x, unsigned& y, unsigned& z, unsigned& w, const uint4* from) {
  x = from->x, y = from->y, z = from->z, w = from->w;
}

// The target is poisoned at once and filled as late as it may be, so that a missing wait or barrier shows.
inline void cp_async_cg_shared_global(unsigned to, const void* from) {
  Fiber& own = *state.running;
  if (size_t(from) % 16) fail("a copy from %p is misaligned", from);
  if (own.copies_started - own.copies_done == COPIES_MAX) fail("more than %u copies are in flight", COPIES_MAX);
  state.copies[&own - state.fibers][own.copies_started++ % COPIES_MAX] = {memset(shared_at(to), POISON, 16), from, own.copy_group};
}

inline void cp_async_commit_group() { state.running->copy_group++; }

inline void cp_async_wait_group(unsigned groups_left) {
  for (Fiber& own = *state.running; own.copies_done < own.copies_started; own.copies_done++) {
    const Copy& copy = state.copies[&own - state.fibers][own.copies_done % COPIES_MAX];
    if (copy.group + groups_left >= own.copy_group) return;
    memcpy(copy.to, copy.from, 16);
  }
}

// Each lane reads its row before any goes on, as it might overwrite the row.
inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& x, unsigned& y, unsigned& z, unsigned& w, unsigned row) {
  const Board& board = meet(FRAGMENTS, [&](Board& board, unsigned lane) { memcpy(board.rows[lane], shared_at(row), 16); });
  auto of = [&](unsigned matrix) { return board.rows[8 * matrix + own_lane() / 4][own_lane() % 4]; };
  x = of(0), y = of(1), z = of(2), w = of(3);
}

// Lanes 4i to 4i + 3 hold row i of `a` and column i of `b`. Lane 4i + j gets columns 2j and 2j + 1 of row i.
inline void add_products(int& left, int& right, const unsigned* a, const unsigned* b) {
  const unsigned *row = a + own_lane() / 4 * 4, *columns = b + own_lane() % 4 * 8;
  left += dot16(row, columns), right += dot16(row, columns + 4);
}

inline void mma_sync_aligned_m8n8k16_row_col_s32_s8_s8_s32(int& left, int& right, unsigned a, unsigned b) {
  const Board& board = meet(PRODUCT, [&](Board& board, unsigned lane) { board.words[0][lane] = a, board.words[1][lane] = b; });
  add_products(left, right, board.words[0], board.words[1]);
}

inline void mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32(int& c0, int& c1, int& c2, int& c3, unsigned a0, unsigned a1,
                                                            unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  const auto& words = meet(PRODUCT, [&](Board& board, unsigned lane) {
    auto& words = board.words;
    words[0][lane] = a0, words[1][lane] = a1, words[2][lane] = a2, words[3][lane] = a3, words[4][lane] = b0, words[5][lane] = b1;
  }).words;
  add_products(c0, c1, words[0], words[4]), add_products(c2, c3, words[1], words[4]);
  add_products(c0, c1, words[2], words[5]), add_products(c2, c3, words[3], words[5]);
}

}  // namespace emulator::ptx
