// Bounds each allowed point: the sum, over a query's vectors, of the greatest bound of the point's rows.
#pragma once
#include "multi/search.cuh"

constexpr u32 POINT_SCAN_THREADS = 128;

// Covers the few float32 additions that a group's bounds go through.
DEVICE float with_margin(float bound) { return fmaf(fabsf(bound), float(ROUNDING), bound); }

#ifdef __HIP__

// Some adjacent vectors of a query. Lanes take different rows.
template <u32> struct VectorGroup {
  static constexpr u32 VECTORS = 8;

  Span own;

  DEVICE void load(const MultiSearch&, Span vectors) { own = vectors; }

  DEVICE float bound(const MultiSearch& job, const Point& point) const {
    float best[VECTORS], bounds[1][VECTORS], sum = 0;
#pragma unroll
    for (u32 q = 0; q < VECTORS; q++) best[q] = -infinity();
    for (u32 start = point.first; start < point.end; start += LANES) {
      bound_rows(job, point, start + lane(), own.first, bounds);
#pragma unroll
      for (u32 q = 0; q < VECTORS; q++) best[q] = fmaxf(best[q], bounds[0][q]);
    }
#pragma unroll
    for (u32 q = 0; q < VECTORS; q++)
      if (own.first + q < own.end) sum += with_margin(warp_max(best[q]));
    return sum;
  }
};

#else

// Some adjacent vectors of a query, which tensor cores multiply by 32 rows at a time. A step is four chunks, one for each
// of the four lanes that share a vector or a row. The order of a sum's terms is free, so each chunk is loaded straight
// into a fragment. Codes of HELD_STEPS stay in registers, and with zero there they may have any length.
template <u32 HELD_STEPS> struct VectorGroup {
  static constexpr u32 VECTORS = 32;

  Span own;
  float4 terms[4];
  uint4 held[HELD_STEPS ? HELD_STEPS : 1][4];

  DEVICE u32 own_vector(u32 j) const { return own.first + 8 * j + lane() / 4; }

  // As the fragments of two matrices of 16 vectors, each for both halves of the step.
  DEVICE void load_step(const MultiSearch& job, u32 step, uint4 (&fragments)[4]) const {
#pragma unroll
    for (u32 m = 0; m < 2; m++) {
      const uint4 upper = __ldg(job.chunk_of(own_vector(2 * m), 4 * step + lane() % 4));
      const uint4 lower = __ldg(job.chunk_of(own_vector(2 * m + 1), 4 * step + lane() % 4));
      fragments[2 * m] = {upper.x, lower.x, upper.y, lower.y}, fragments[2 * m + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  DEVICE void load(const MultiSearch& job, Span vectors) {
    own = vectors;
#pragma unroll
    for (u32 j = 0; j < 4; j++) terms[j] = job.vectors.prepared[own_vector(j)].terms;
#pragma unroll
    for (u32 step = 0; step != HELD_STEPS; step++) load_step(job, step, held[step]);
  }

  DEVICE static void multiply(const uint4 (&fragments)[4], const uint4* (&codes)[4], u32 step, int (&sums)[4][2][4]) {
#pragma unroll
    for (u32 n = 0; n < 4; n++) {
      const uint4 x = __ldg(codes[n] + 4 * step * TILE_ROWS);
#pragma unroll
      for (u32 m = 0; m < 2; m++) {
        multiply_fragments(sums[n][m], fragments[2 * m], x.x, x.y);
        multiply_fragments(sums[n][m], fragments[2 * m + 1], x.z, x.w);
      }
    }
  }

  DEVICE float bound(const MultiSearch& job, const Point& point) const {
    Shape shape = job.shape();
    if (HELD_STEPS) shape.code_bytes = 64 * HELD_STEPS;
    float best[4] = {-infinity(), -infinity(), -infinity(), -infinity()}, sum = 0;
#pragma unroll 1
    for (u32 start = point.first / 8 * 8; start < point.end; start += 32) {
      const uint4* codes[4];
      float4 row_terms[4][2];
      int sums[4][2][4] = {};
#pragma unroll
      for (u32 n = 0; n < 4; n++) {
        codes[n] = point.segment.code(shape, point.clamped(start + 8 * n + lane() / 4)) + lane() % 4 * TILE_ROWS;
#pragma unroll
        for (u32 c = 0; c < 2; c++) row_terms[n][c] = __ldg(point.segment.terms(shape) + point.clamped(start + 8 * n + lane() % 4 * 2 + c));
      }
#pragma unroll
      for (u32 step = 0; step != HELD_STEPS; step++) multiply(held[step], codes, step, sums);
#pragma unroll 1
      for (u32 step = HELD_STEPS; step < shape.code_bytes / 64; step++) {
        uint4 fragments[4];
        load_step(job, step, fragments);
        multiply(fragments, codes, step, sums);
      }
#pragma unroll
      for (u32 n = 0; n < 4; n++) {
#pragma unroll
        for (u32 j = 0; j < 4; j++) {
#pragma unroll
          for (u32 c = 0; c < 2; c++) best[j] = fmaxf(best[j], upper_bound(sums[n][j / 2][j % 2 * 2 + c], row_terms[n][c], terms[j]));
        }
      }
    }
#pragma unroll
    for (u32 j = 0; j < 4; j++) {
      best[j] = fmaxf(best[j], from_partner(best[j], 1));
      best[j] = fmaxf(best[j], from_partner(best[j], 2));
      if (j == lane() % 4 && own_vector(j) < own.end) sum = with_margin(best[j]);
    }
    return warp_sum(sum);
  }
};

#endif

// A warp takes one turn of adjacent points for one query. Adjacent warps have the same points, so a batch's queries
// find their codes in a cache.
template <u32 HELD_STEPS> DEVICE void scan_points_by(const MultiSearch& job) {
  using Group = VectorGroup<HELD_STEPS>;
  const u32 task = blockIdx.x * warps() + warp(), query = task % job.search.queries, turn = task / job.search.queries;
  if (turn >= job.turns) return;
  const u32 own_point = turn * job.turn_points + lane();
  const bool has_point = lane() < job.turn_points && own_point < job.point_count;
  const Span own_rows = has_point ? job.points[own_point] : Span{0, 0}, vectors = job.queries[query];
  const bool is_allowed = has_point && job.search.specs[query].allowed[own_rows.first / 32] >> own_rows.first % 32 & 1;
  u64 key = 0;
  Group group;
  group.own = {~0u, 0};
#pragma unroll 1
  for (u32 left = vote(is_allowed); left; left &= left - 1) {
    const u32 owner = __ffs(left) - 1;
    const Point point = Point::of(job.search.table, {from_lane(own_rows.first, owner), from_lane(own_rows.end, owner)});
    double sum = 0;
#pragma unroll 1
    for (u32 first = vectors.first; first < vectors.end; first += Group::VECTORS) {
      if (group.own.first != first) group.load(job, {first, vectors.end});
      sum += group.bound(job, point);
    }
    if (lane() == owner) key = make_key(rounded_up(sum), own_point);
  }
  if (has_point) job.search.survivors_of(query)[own_point] = key;
  key = warp_max(key);
  if (lane() == 0) job.leaders_of(query)[turn] = key;
}

KERNEL void __launch_bounds__(POINT_SCAN_THREADS) scan_points(MultiSearch job) { scan_points_by<0>(job); }
// For codes of 128 bytes, which the usual models give.
KERNEL void __launch_bounds__(POINT_SCAN_THREADS, 3) scan_points_128(MultiSearch job) { scan_points_by<2>(job); }
