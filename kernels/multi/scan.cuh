// Bounds each allowed point: the sum, over a query's vectors, of the greatest bound of the point's rows.
#pragma once
#include "multi/search.cuh"

constexpr u32 POINT_SCAN_THREADS = 128;

// Covers the few float32 additions that a group's bounds go through.
DEVICE float with_margin(float bound) { return fmaf(fabsf(bound), float(ROUNDING), bound); }

#ifdef __HIP__

// Some adjacent vectors of a query. Lanes take different rows.
template <bool> struct VectorGroup {
  static constexpr u32 VECTORS = 8;

  Span own;

  DEVICE void load(const MultiSearch&, Span vectors) { own = vectors; }

  DEVICE float bound(const MultiSearch& job, const Point& point, u32) const {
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

// A lane's word of each of four chunks that are `stride` apart. Wider loads would meet on the banks of the cache.
DEVICE uint4 load_step(const uint4* first, u32 stride) {
  const u32* own = reinterpret_cast<const u32*>(first) + lane() % 4;
  return {__ldg(own), __ldg(own + 4 * stride), __ldg(own + 8 * stride), __ldg(own + 12 * stride)};
}

// Four chunks of 32 vectors: two matrices of 16, each as the fragments of two chunks and of the other two.
struct Fragments {
  uint4 halves[2][2];

  DEVICE void load(const uint4* first, u32 stride) {
#pragma unroll
    for (u32 m = 0; m < 2; m++) {
      const uint4 upper = load_step(first + 16 * m + lane() / 4, stride), lower = load_step(first + 16 * m + 8 + lane() / 4, stride);
      halves[m][0] = {upper.x, lower.x, upper.y, lower.y}, halves[m][1] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  DEVICE void multiply(uint4 rows, int (&sums)[2][4]) const {
#pragma unroll
    for (u32 m = 0; m < 2; m++) multiply_fragments(sums[m], halves[m][0], rows.x, rows.y), multiply_fragments(sums[m], halves[m][1], rows.z, rows.w);
  }
};

// Some adjacent vectors of a query, which tensor cores multiply by eight rows at a time. Codes go from memory straight into
// fragments. If they are of 128 bytes, the vectors' fine codes stay in registers.
template <bool IS_128> struct VectorGroup {
  static constexpr u32 VECTORS = 32, EIGHTS = IS_128 ? 2 : 4, STEP_ROWS = 8 * EIGHTS;

  Span own;
  float4 terms[4];
  Fragments codes[2], residuals[2];

  DEVICE u32 own_vector(u32 j) const { return own.first + 8 * j + lane() / 4; }

  DEVICE void load(const MultiSearch& job, Span vectors) {
    const u32 stride = job.vectors.query_tile;
    own = vectors;
#pragma unroll
    for (u32 j = 0; j < 4; j++) terms[j] = IS_128 ? job.fine_terms[own_vector(j)] : job.vectors.prepared[own_vector(j)].terms;
    if constexpr (IS_128) {
#pragma unroll
      for (u32 half = 0; half < 2; half++) {
        codes[half].load(job.vectors.codes + 4 * half * stride + own.first, stride);
        residuals[half].load(job.residuals + 4 * half * stride + own.first, stride);
      }
    }
  }

  // `rows` is the first chunk of the lane's row among the first eight.
  DEVICE void multiply(const MultiSearch& job, const uint4* rows, int (&sums)[EIGHTS][2][4]) const {
    if constexpr (IS_128) {
      uint4 x[EIGHTS][2];
#pragma unroll
      for (u32 n = 0; n < EIGHTS; n++) x[n][0] = load_step(rows + 8 * n, TILE_ROWS), x[n][1] = load_step(rows + 8 * n + 4 * TILE_ROWS, TILE_ROWS);
#pragma unroll
      for (u32 n = 0; n < EIGHTS; n++) {
        codes[0].multiply(x[n][0], sums[n]), codes[1].multiply(x[n][1], sums[n]);
#pragma unroll
        for (u32 i = 0; i < 8; i++) sums[n][i / 4][i % 4] *= FINE_STEPS;
        residuals[0].multiply(x[n][0], sums[n]), residuals[1].multiply(x[n][1], sums[n]);
      }
    } else {
#pragma unroll 1
      for (u32 chunk = 0; chunk < job.shape().chunks(); chunk += 4) {
        Fragments step;
        step.load(job.vectors.codes + chunk * job.vectors.query_tile + own.first, job.vectors.query_tile);
#pragma unroll
        for (u32 n = 0; n < EIGHTS; n++) step.multiply(load_step(rows + 8 * n + chunk * TILE_ROWS, TILE_ROWS), sums[n]);
      }
    }
  }

  // The registers leave room for few loads in flight, so the rows two steps on are asked for meanwhile. Sixteen lanes take
  // a cache line of their codes each, and two one of their terms.
  DEVICE static void read_ahead(const Shape& shape, const Segment& segment, u32 start, u32 end) {
    const u32 place = start + 2 * STEP_ROWS + lane() % 2 * 8;
    const void *code = segment.code(shape, place) + lane() / 2 * TILE_ROWS, *row_terms = segment.terms(shape) + place;
    if (lane() < 18 && place < end) prefetch(lane() < 16 ? code : row_terms);
  }

  // The warp will read the segment up to place `turn_end`.
  DEVICE float bound(const MultiSearch& job, const Point& point, u32 turn_end) const {
    Shape shape = job.shape();
    if (IS_128) shape.code_bytes = 128;
    float best[4] = {-infinity(), -infinity(), -infinity(), -infinity()}, sum = 0;
    // A step lies in one tile. Its rows outside the point may hold anything.
#pragma unroll 1
    for (u32 start = point.first / STEP_ROWS * STEP_ROWS; start < point.end; start += STEP_ROWS) {
      if (IS_128) read_ahead(shape, point.segment, start, turn_end);
      const u32 own_row = start + lane() % 4 * 2;
      float4 row_terms[EIGHTS][2];
#pragma unroll
      for (u32 i = 0; i < 2 * EIGHTS; i++) row_terms[i / 2][i % 2] = __ldg(point.segment.terms(shape) + own_row + i / 2 * 8 + i % 2);
      int sums[EIGHTS][2][4] = {};
      multiply(job, point.segment.code(shape, start) + lane() / 4, sums);
#pragma unroll
      for (u32 i = 0; i < 2 * EIGHTS; i++) {
        const bool is_inside = own_row + i / 2 * 8 + i % 2 - point.first < point.end - point.first;
#pragma unroll
        for (u32 j = 0; j < 4; j++) {
          const float bound = upper_bound(sums[i / 2][j / 2][j % 2 * 2 + i % 2], row_terms[i / 2][i % 2], terms[j]);
          best[j] = is_inside ? fmaxf(best[j], bound) : best[j];
        }
      }
    }
#pragma unroll
    for (u32 j = 0; j < 4; j++) {
      best[j] = fmaxf(best[j], from_partner(best[j], 1));
      best[j] = fmaxf(best[j], from_partner(best[j], 2));
      if (own_vector(j) < own.end) sum += with_margin(best[j]);
    }
    return warp_sum(lane() % 4 == 0 ? sum : 0);
  }
};

#endif

// A warp takes one turn of adjacent points for one query. Adjacent warps have the same points, so a batch's queries
// find their codes in a cache.
template <bool IS_128> DEVICE void scan_points_by(const MultiSearch& job) {
  using Group = VectorGroup<IS_128>;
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
    const u32 owner = __ffs(left) - 1, first_row = from_lane(own_rows.first, owner);
    const Point point = Point::of(job.search.table, {first_row, from_lane(own_rows.end, owner)});
    const u32 turn_end = min(point.first + from_lane(own_rows.end, 31 - __clz(left)) - first_row, point.segment.rows);
    double sum = 0;
#pragma unroll 1
    for (u32 first = vectors.first; first < vectors.end; first += Group::VECTORS) {
      if (group.own.first != first) group.load(job, {first, vectors.end});
      sum += group.bound(job, point, turn_end);
    }
    if (lane() == owner) key = make_key(rounded_up(sum), own_point);
  }
  if (has_point) job.search.survivors_of(query)[own_point] = key;
  key = warp_max(key);
  if (lane() == 0) job.leaders_of(query)[turn] = key;
}

KERNEL void __launch_bounds__(POINT_SCAN_THREADS, 3) scan_points(MultiSearch job) { scan_points_by<false>(job); }
// For codes of 128 bytes, which the usual models give.
KERNEL void __launch_bounds__(POINT_SCAN_THREADS, 3) scan_points_128(MultiSearch job) { scan_points_by<true>(job); }
