// What the kernels of a multivector search share. docs/internals/multivectors.md has the method.
#pragma once
#include "rows/codes.cuh"

// A vector's fine code is its code times this, plus the code of what that leaves out.
constexpr int FINE_STEPS = 128;

struct Span {
  u32 first, end;
};

struct MultiSearch {
  // Its queries are multivectors. Their `survivors` have the key of each point's bound, at the point's number, or zero
  // if that is not allowed or has been scored. A key in `scored` names a point until it is scored, and then its first row.
  // A state's `survivors` counts the keys of the first round there, and its `rescored` those of both.
  Search search;
  // Its queries are their vectors, whose codes make one tile.
  Search vectors;
  const Span* queries;  // The vectors of each.
  const Span* points;   // The rows of each.
  uint4* residuals;     // The second code of each vector, laid out as the first. See multi/prepare.cuh.
  float4* fine_terms;   // For upper_bound, with both codes.
  u64* leaders;         // [query][turn]: the best key of each turn of the scan.
  u32 point_count;
  u32 turn_points;  // At most LANES.
  u32 turns;
  u32 round;

  DEVICE const Shape& shape() const { return search.table.shape; }
  DEVICE u64* leaders_of(u32 query) const { return leaders + u64(query) * turns; }
};
static_assert(sizeof(MultiSearch) == 536, "");

// One point's rows, by their places in its segment.
struct Point {
  Segment segment;
  u32 first, end;

  DEVICE static Point of(const Table& table, Span rows) {
    return {table.segment(rows.first), table.place(rows.first), table.place(rows.first) + rows.end - rows.first};
  }

  // A place outside the point stands for the nearest one inside, since a repeated row changes no maximum.
  DEVICE u32 clamped(u32 place) const { return min(max(place, first), end - 1); }
};

// A thread bounds R rows, LANES apart from `place` on, for Q adjacent vectors. Any of those beyond the batch's last get
// bounds that mean nothing.
template <u32 R, u32 Q> DEVICE void bound_rows(const MultiSearch& job, const Point& point, u32 place, u32 vector, float (&bounds)[R][Q]) {
  const Shape& shape = job.shape();
  const uint4* codes[R];
  int sums[R][Q] = {};
#pragma unroll
  for (u32 r = 0; r < R; r++) codes[r] = point.segment.code(shape, point.clamped(place + r * LANES));
#pragma unroll 2
  for (u32 chunk = 0; chunk < shape.chunks(); chunk++) {
    uint4 x[R];
#pragma unroll
    for (u32 r = 0; r < R; r++) x[r] = __ldg(codes[r] + chunk * TILE_ROWS);
#pragma unroll
    for (u32 q = 0; q < Q; q++) {
      const uint4 y = __ldg(job.vectors.codes + chunk * job.vectors.query_tile + vector + q);
#pragma unroll
      for (u32 r = 0; r < R; r++) sums[r][q] = dot_chunk(x[r], y, sums[r][q]);
    }
  }
#pragma unroll
  for (u32 r = 0; r < R; r++) {
    const float4 terms = __ldg(point.segment.terms(shape) + point.clamped(place + r * LANES));
#pragma unroll
    for (u32 q = 0; q < Q; q++) bounds[r][q] = upper_bound(sums[r][q], terms, job.vectors.prepared[vector + q].terms);
  }
}
