// One warp's int8 products of 32 rows by 8N columns, each a code that may lie anywhere in device memory.
//
// A lane gets those of rows 8r + lane / 4 (r < 4) by columns 8n + 2 * (lane % 4) + c (c < 2). It gives the
// addresses of those four rows, whose chunks are `stride` apart. A column's chunks are adjacent.
#pragma once
#include "common/types.cuh"

// The most columns in one product.
constexpr u32 GROUP_COLUMNS = 32;

DEVICE u32 own_row(u32 r) { return 8 * r + lane() / 4; }
DEVICE u32 own_column(u32 j) { return j / 2 * 8 + lane() % 4 * 2 + j % 2; }

template <u32 N> struct Products {
  static constexpr u32 COLUMNS = 2 * N;

  int sums[2][N][4];

  // The product of own_row(r) and own_column(j).
  DEVICE int& at(u32 r, u32 j) { return sums[r / 2][j / 2][r % 2 * 2 + j % 2]; }

#ifdef __HIP__

  template <class Column> DEVICE void multiply(const uint4* (&rows)[4], u32 stride, Column column, u32 chunks) {
    const uint4* columns[COLUMNS];
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) columns[j] = column(own_column(j));
#pragma unroll 2
    for (u32 chunk = 0; chunk < chunks; chunk++) {
      uint4 x[4];
#pragma unroll
      for (u32 r = 0; r < 4; r++) x[r] = rows[r][chunk * stride];
#pragma unroll
      for (u32 j = 0; j < COLUMNS; j++) {
        const uint4 y = columns[j][chunk];
#pragma unroll
        for (u32 r = 0; r < 4; r++) at(r, j) = dot_chunk(x[r], y, at(r, j));
      }
    }
  }

#else

  // Takes four chunks at a step, with STEPS steps' loads in flight, while that many are left. A sum does not depend
  // on the order of its terms, so a lane's 16 adjacent bytes serve as its fragments, with no shared memory.
  template <u32 STEPS> DEVICE void advance(const uint4* (&rows)[4], u32 stride, const uint4* (&columns)[N], u32& done, u32 chunks) {
#pragma unroll 1
    for (; done + 4 * STEPS <= chunks; done += 4 * STEPS) {
      uint4 x[STEPS][4], y[STEPS][N];
#pragma unroll
      for (u32 step = 0; step < STEPS; step++) {
        const u32 chunk = done + 4 * step + lane() % 4;
#pragma unroll
        for (u32 r = 0; r < 4; r++) x[step][r] = load_once(rows[r] + chunk * stride);
#pragma unroll
        for (u32 n = 0; n < N; n++) y[step][n] = __ldg(columns[n] + chunk);
      }
#pragma unroll
      for (u32 step = 0; step < STEPS; step++) {
#pragma unroll
        for (u32 m = 0; m < 2; m++) {
          const uint4 &upper = x[step][2 * m], &lower = x[step][2 * m + 1];
#pragma unroll
          for (u32 n = 0; n < N; n++) {
            multiply_fragments(sums[m][n], {upper.x, lower.x, upper.y, lower.y}, y[step][n].x, y[step][n].y);
            multiply_fragments(sums[m][n], {upper.z, lower.z, upper.w, lower.w}, y[step][n].z, y[step][n].w);
          }
        }
      }
    }
  }

  template <class Column> DEVICE void multiply(const uint4* (&rows)[4], u32 stride, Column column, u32 chunks) {
    const uint4* columns[N];
#pragma unroll
    for (u32 n = 0; n < N; n++) columns[n] = column(8 * n + lane() / 4);
    u32 done = 0;
    advance<N == 4 ? 2 : 3>(rows, stride, columns, done, chunks);
    advance<1>(rows, stride, columns, done, chunks);
  }

#endif
};

DEVICE float4 four_from_lane(float4 value, u32 source) {
  return {from_lane(value.x, source), from_lane(value.y, source), from_lane(value.z, source), from_lane(value.w, source)};
}
