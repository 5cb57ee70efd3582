// Reading, scoring and moving stored vectors. A warp takes a row, and each lane four components at a time.
#pragma once
#include "common/types.cuh"

constexpr u32 WARP_SPAN = 4 * LANES;

enum Format { WHOLE_F32, WHOLE_F16, RAGGED };

DEVICE Format format_of(const Shape& shape) {
  return shape.dimension % 4 ? RAGGED : shape.is_half ? WHOLE_F16 : WHOLE_F32;
}

// Components `at` to `at + 3`, where `at` is a multiple of 4. Only RAGGED may read past the end, giving zeros.
template <Format FORMAT> DEVICE float4 load_four(const Shape& shape, const char* vector, u32 at) {
  if (FORMAT == WHOLE_F32) return __ldg(reinterpret_cast<const float4*>(vector) + at / 4);
  if (FORMAT == WHOLE_F16) {
    const uint2 pairs = __ldg(reinterpret_cast<const uint2*>(vector) + at / 4);
    return {from_half(u16(pairs.x)), from_half(pairs.x >> 16), from_half(u16(pairs.y)), from_half(pairs.y >> 16)};
  }
  auto one = [&](u32 i) {
    if (i >= shape.dimension) return 0.0f;
    return shape.is_half ? from_half(reinterpret_cast<const u16*>(vector)[i]) : reinterpret_cast<const float*>(vector)[i];
  };
  return {one(at), one(at + 1), one(at + 2), one(at + 3)};
}

struct Four {
  double v[4];
};

DEVICE Four widen(float4 f) { return {{f.x, f.y, f.z, f.w}}; }

DEVICE Four load_doubles(const double* values, u32 at) {
  const double2 low = *reinterpret_cast<const double2*>(values + at);
  const double2 high = *reinterpret_cast<const double2*>(values + at + 2);
  return {{low.x, low.y, high.x, high.y}};
}

enum Term { PRODUCT, SQUARED_GAP, GAP };

template <Format FORMAT, Term TERM, u32 R, u32 Q>
DEVICE void accumulate(const Shape& shape, const char* (&rows)[R], const double* (&queries)[Q], double (&sums)[R][Q],
                       double (&squares)[R]) {
  constexpr u32 UNROLL = FORMAT == RAGGED || Q > 1 ? 1 : 3;
#pragma unroll UNROLL
  for (u32 at = 4 * lane(); at < shape.dimension; at += WARP_SPAN) {
    Four x[R];
#pragma unroll
    for (u32 r = 0; r < R; r++) x[r] = widen(load_four<FORMAT>(shape, rows[r], at));
#pragma unroll
    for (u32 q = 0; q < Q; q++) {
      const Four y = load_doubles(queries[q], at);
#pragma unroll
      for (u32 r = 0; r < R; r++) {
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
          const double gap = x[r].v[i] - y.v[i];
          if (TERM == GAP) sums[r][q] += fabs(gap);
          else sums[r][q] = TERM == SQUARED_GAP ? fma(gap, gap, sums[r][q]) : fma(x[r].v[i], y.v[i], sums[r][q]);
          if (TERM == PRODUCT && q == 0) squares[r] = fma(x[r].v[i], x[r].v[i], squares[r]);
        }
      }
    }
  }
}

// The one routine behind final scores: float64 arithmetic on the stored values. The order of a pair's sum does not depend
// on R or Q, so every path gives the same bits.
//
// Compares R rows with Q queries. Lane r * Q + q returns the similarity of that pair. For a distance that is negated,
// and under l2 it is squared too.
template <u32 R, u32 Q> DEVICE double similarities(const Shape& shape, const char* (&rows)[R], const double* (&queries)[Q]) {
  double sums[R][Q] = {}, squares[R] = {};
  const Format format = format_of(shape);
  if (shape.is_manhattan) {
    if (format == WHOLE_F32) accumulate<WHOLE_F32, GAP>(shape, rows, queries, sums, squares);
    else accumulate<RAGGED, GAP>(shape, rows, queries, sums, squares);
  } else if (shape.metric == L2) {
    if (format == WHOLE_F32) accumulate<WHOLE_F32, SQUARED_GAP>(shape, rows, queries, sums, squares);
    else if (format == WHOLE_F16) accumulate<WHOLE_F16, SQUARED_GAP>(shape, rows, queries, sums, squares);
    else accumulate<RAGGED, SQUARED_GAP>(shape, rows, queries, sums, squares);
  } else {
    if (format == WHOLE_F32) accumulate<WHOLE_F32, PRODUCT>(shape, rows, queries, sums, squares);
    else if (format == WHOLE_F16) accumulate<WHOLE_F16, PRODUCT>(shape, rows, queries, sums, squares);
    else accumulate<RAGGED, PRODUCT>(shape, rows, queries, sums, squares);
  }
  double sum = 0, square = 0;
#pragma unroll
  for (u32 r = 0; r < R; r++) {
    if (shape.metric == COSINE) squares[r] = warp_sum(squares[r]);
#pragma unroll
    for (u32 q = 0; q < Q; q++) {
      const double total = warp_sum(sums[r][q]);
      if (lane() == r * Q + q) sum = total, square = squares[r];
    }
  }
  if (shape.metric == COSINE) sum = square > 0 ? sum * rsqrt(square) : 0;
  return shape.metric == L2 ? -sum : sum;
}

// Rounds once, from a similarity or a multivector's sum of them.
DEVICE float signed_score_of_sum(const Shape& shape, double sum) {
  const float signed_score = float(shape.metric == L2 && !shape.is_manhattan ? -sqrt(-sum) : sum);
  // Negative zero becomes zero, so that equal scores have equal bits.
  return signed_score == 0 ? 0 : signed_score;
}

template <u32 R, u32 Q> DEVICE float signed_scores(const Shape& shape, const char* (&rows)[R], const double* (&queries)[Q]) {
  return signed_score_of_sum(shape, similarities(shape, rows, queries));
}

// The whole warp copies one vector.
DEVICE void copy_vector(char* to, const char* from, u32 bytes) {
  if (bytes % 16 == 0) {
    for (u32 at = lane(); at < bytes / 16; at += LANES) reinterpret_cast<uint4*>(to)[at] = reinterpret_cast<const uint4*>(from)[at];
  } else {
    for (u32 at = lane(); at < bytes / 2; at += LANES) reinterpret_cast<u16*>(to)[at] = reinterpret_cast<const u16*>(from)[at];
  }
}

struct Repack {
  Shape shape;
  Segment to;
  Segment from;
  const u32* rows;
  u32 count;
  u32 first;
};
static_assert(sizeof(Repack) == 96, "");

// Copies the vector, label and ordinal of row rows[i] of `from` to row first + i of `to`. One warp for each.
KERNEL void repack(Repack job) {
  const u32 i = blockIdx.x * warps() + warp();
  if (i >= job.count) return;
  const u32 row = job.rows[i];
  copy_vector(job.to.vector(job.shape, job.first + i), job.from.vector(job.shape, row), job.shape.row_bytes());
  if (lane() > 0) return;
  job.to.labels(job.shape)[job.first + i] = job.from.labels(job.shape)[row];
  job.to.ordinals(job.shape)[job.first + i] = job.from.ordinals(job.shape)[row];
}
