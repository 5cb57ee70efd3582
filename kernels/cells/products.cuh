// One warp's int8 products of 32 rows by 8N columns, each a code that may lie anywhere.
//
// A lane gets those of rows 8r + lane / 4 (r < 4) by columns 8n + 2 * (lane % 4) + c (c < 2).
#pragma once
#include "common/types.cuh"

// The most columns in one product.
constexpr u32 GROUP_COLUMNS = 32;

DEVICE u32 own_row(u32 r) { return 8 * r + lane() / 4; }
DEVICE u32 own_column(u32 j) { return j / 2 * 8 + lane() % 4 * 2 + j % 2; }

// Codes whose chunks are `stride` apart. `find(i)` gives the first chunk of code i.
template <class Find> struct Codes {
  Find find;
  u32 stride;
};

template <class Find> DEVICE Codes<Find> codes_at(u32 stride, Find find) { return {find, stride}; }

// `multiply` adds the products of chunks `begin` to `end`, which are multiples of four. `rows` finds a lane's row by r,
// and `columns` any column by its number. Row r is read only if byte r of `wanted` is not zero.
template <u32 N> struct Products {
  static constexpr u32 COLUMNS = 2 * N;

  int sums[2][N][4];
  u32 last_words[4];

  // The product of own_row(r) and own_column(j).
  DEVICE int& at(u32 r, u32 j) { return sums[r / 2][j / 2][r % 2 * 2 + j % 2]; }

  template <class Rows> DEVICE static uint4 load_chunk(const Rows& rows, u32 wanted, u32 r, u32 chunk) {
    return wanted >> 8 * r & 255 ? load_once(rows.find(r) + chunk * rows.stride) : uint4{0, 0, 0, 0};
  }

#ifdef __HIP__

  // The last word that was read of own_row(r).
  DEVICE u32 last_word(u32 r) const { return last_words[r]; }

  template <class Rows, class Columns> DEVICE void multiply(Rows rows, u32 wanted, Columns columns, u32 begin, u32 end) {
#pragma unroll 1
    for (u32 chunk = begin; chunk < end; chunk++) {
      uint4 x[4];
#pragma unroll
      for (u32 r = 0; r < 4; r++) x[r] = load_chunk(rows, wanted, r, chunk), last_words[r] = x[r].w;
#pragma unroll
      for (u32 j = 0; j < COLUMNS; j++) {
        const uint4 y = columns.find(own_column(j))[chunk * columns.stride];
#pragma unroll
        for (u32 r = 0; r < 4; r++) at(r, j) = dot_chunk(x[r], y, at(r, j));
      }
    }
  }

#else

  DEVICE u32 last_word(u32 r) const { return from_lane(last_words[r], lane() | 3); }

  // Takes four chunks at a step, with STEPS steps' loads in flight, while that many are left. A sum does not depend
  // on the order of its terms, so a lane's 16 adjacent bytes serve as its fragments.
  template <u32 STEPS, class Rows, class Columns> DEVICE void advance(Rows rows, u32 wanted, Columns columns, u32& done, u32 end) {
#pragma unroll 1
    for (; done + 4 * STEPS <= end; done += 4 * STEPS) {
      uint4 x[STEPS][4];
#pragma unroll
      for (u32 step = 0; step < STEPS; step++) {
#pragma unroll
        for (u32 r = 0; r < 4; r++) x[step][r] = load_chunk(rows, wanted, r, done + 4 * step + lane() % 4);
      }
#pragma unroll
      for (u32 step = 0; step < STEPS; step++) {
#pragma unroll
        for (u32 n = 0; n < N; n++) {
          const uint4 y = columns.find(8 * n + lane() / 4)[(done + 4 * step + lane() % 4) * columns.stride];
#pragma unroll
          for (u32 m = 0; m < 2; m++) {
            const uint4 &upper = x[step][2 * m], &lower = x[step][2 * m + 1];
            multiply_fragments(sums[m][n], {upper.x, lower.x, upper.y, lower.y}, y.x, y.y);
            multiply_fragments(sums[m][n], {upper.z, lower.z, upper.w, lower.w}, y.z, y.w);
          }
        }
      }
#pragma unroll
      for (u32 r = 0; r < 4; r++) last_words[r] = x[STEPS - 1][r].w;
    }
  }

  template <class Rows, class Columns> DEVICE void multiply(Rows rows, u32 wanted, Columns columns, u32 begin, u32 end) {
    if (N < 4) advance<3>(rows, wanted, columns, begin, end);
    advance<2>(rows, wanted, columns, begin, end);
    advance<1>(rows, wanted, columns, begin, end);
  }

#endif
};
