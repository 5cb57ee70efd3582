// The int8 codes and the bound on their error. docs/internals/search.md derives it, and crates/backend-cpu/src/codes/bound.rs is
// the same arithmetic for CPUs.
#pragma once
#include "rows/vectors.cuh"

// Covers the float32 roundings in upper_bound, each of at most 6e-8.
constexpr double ROUNDING = 1e-6;
constexpr float COMPONENT_MAX = 1e15f;
// Covers those roundings below float32's range.
constexpr double UNDERFLOW_SLACK = 1e-42;
// A row's product with a shorter centre could underflow, so a query is not centred on one.
constexpr double CENTRE_NORM_MIN = 1e-12;

DEVICE float next_down(float value) { return nextafterf(value, -infinity()); }

DEVICE float above(double value) { return nextafterf(float(value), infinity()); }

// At least `value`, with room for rounding, even below float32's range.
DEVICE float rounded_up(double value) { return above(value + ROUNDING * fabs(value)); }

// Never less than the row's true score, in the units of threshold_for.
// row: scale, bias, norm of the error, norm of the code. query: a factor for each of those.
DEVICE float upper_bound(int code_product, float4 row, float4 query) {
  const float rest = fmaf(query.w, row.w, fmaf(query.z, row.z, query.y * row.y));
  return fmaf(float(code_product) * row.x, query.x, rest);
}

// Changes a query's terms so that upper_bound gives a low estimate: a score that the row very probably reaches.
DEVICE float4 low_estimate_terms(const Search& search, float4 query) {
  const float bias_factor = search.table.shape.metric == L2 ? 1 + 4 * float(ROUNDING) : 1;
  return {query.x, query.y * bias_factor, query.z * -search.sample_margin, query.w * -search.sample_margin};
}

// Every row whose rounded signed score is at least `signed_score` has an upper bound of at least this.
DEVICE float threshold_for(u32 metric, const QueryState& state, float signed_score) {
  const double unrounded = next_down(signed_score);
  const double score = metric == L2 ? unrounded * fabs(unrounded) / 2 : unrounded;
  return next_down(float(score - state.shift - state.slack));
}

// The threshold for a score from a sample. It is lowered by the rounding margin that `rescore` will demand when it checks
// the threshold.
DEVICE float threshold_under(double estimate, const QueryState& state) {
  return next_down(float(estimate - (ROUNDING * (fabs(estimate + state.shift) + fabs(estimate)) + 2 * state.slack)));
}

DEVICE Four centre_at(const Centre& centre, u32 at) {
  // Components are padded with zeros to a whole page, so this stays in bounds up to code_bytes.
  return widen(centre.components ? *reinterpret_cast<const float4*>(centre.components + at) : float4{0, 0, 0, 0});
}

// A warp's product of two vectors, each given as a function from a place to the Four there.
template <class Left, class Right> DEVICE double product_of(const Shape& shape, Left left_at, Right right_at) {
  double sum = 0;
#pragma unroll 2
  for (u32 at = 4 * lane(); at < shape.code_bytes; at += WARP_SPAN) {
    const Four x = left_at(at), y = right_at(at);
#pragma unroll
    for (u32 i = 0; i < 4; i++) sum = fma(x.v[i], y.v[i], sum);
  }
  return warp_sum(sum);
}

struct Quantised {
  float scale;
  double norm, along_centre, error_norm, code_norm;
};

// A warp quantises `vector_at(i) - alpha * centre`. Chunk c of the code goes to code[c * chunk_stride].
template <class Vector>
DEVICE Quantised quantise(const Shape& shape, Vector vector_at, const Centre& centre, double alpha, uint4* code,
                          u32 chunk_stride) {
  double peak = 0, square = 0, along = 0;
  for (u32 at = 4 * lane(); at < shape.code_bytes; at += WARP_SPAN) {
    const Four x = vector_at(at), c = centre_at(centre, at);
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      const double value = x.v[i] - alpha * c.v[i];
      peak = max(peak, fabs(value)), square += value * value, along += value * c.v[i];
    }
  }
  const float scale = float(warp_max(peak) / 127);
  const double step = scale, inverse = scale > 0 ? 1 / step : 0;
  double error_square = 0;
  int code_square = 0;
  for (u32 at = 4 * lane(); at < shape.code_bytes; at += WARP_SPAN) {
    const Four x = vector_at(at), c = centre_at(centre, at);
    u32 packed = 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      const double value = x.v[i] - alpha * c.v[i];
      const int level = max(-127, min(127, __double2int_rn(value * inverse)));
      const double error = value - level * step;
      error_square += error * error, code_square += level * level;
      packed |= u32(level & 255) << 8 * i;
    }
    reinterpret_cast<u32*>(code + at / CHUNK_BYTES * chunk_stride)[at % CHUNK_BYTES / 4] = packed;
  }
  return {scale, sqrt(warp_sum(square)), warp_sum(along), sqrt(warp_sum(error_square)),
          step * sqrt(double(warp_sum(code_square)))};
}

DEVICE float4 terms_of_row(const Shape& shape, const Quantised& x) {
  const float bias = shape.metric == L2 ? rounded_up(-x.norm * x.norm / 2) : float(x.along_centre);
  return {x.scale, bias, rounded_up(x.error_norm), rounded_up(x.code_norm)};
}

// Covers the rounding of a query's factor times a row's bias, for each unit of the row's length.
DEVICE double bias_rounding(const Shape& shape, float alpha, const Centre& centre) {
  return shape.metric == L2 ? 0 : ROUNDING * fabs(double(alpha)) * centre.norm;
}

// PreparedQuery and QueryState explain these.
struct CodedQuery {
  float4 terms;
  double shift, slack;
};

// A warp codes a query for the rows that are coded relative to `centre`. `along` is its product with that. Under l2,
// neither that nor its `norm` is used.
DEVICE CodedQuery code_query(const Shape& shape, const double* values, double norm, double along, const Centre& centre, uint4* code,
                             u32 chunk_stride) {
  const bool is_l2 = shape.metric == L2;
  const float alpha = is_l2 ? 1 : centre.norm > CENTRE_NORM_MIN ? float(along / (centre.norm * centre.norm)) : 0;
  const Quantised q = quantise(shape, [&](u32 at) { return load_doubles(values, at); }, centre, alpha, code, chunk_stride);
  const double rounding = bias_rounding(shape, alpha, centre);
  return {{q.scale, alpha, rounded_up(q.norm + rounding), rounded_up(q.error_norm + ROUNDING * q.code_norm + rounding)},
          is_l2 ? -q.norm * q.norm / 2 : along,
          1e-11 * (is_l2 ? q.norm * q.norm : norm * centre.norm) + UNDERFLOW_SLACK};
}

struct Encode {
  Shape shape;
  Segment segment;  // Its `rows` is where to stop.
  Centre centre;
  u32 first;
  u32 unused[3];
};
static_assert(sizeof(Encode) == 80, "");

// A warp writes the code and terms of a stored vector, of unit length under cosine, less the centre. Returns its distance
// from the centre.
DEVICE double encode_row(const Shape& shape, const Segment& segment, u32 place, const Centre& centre) {
  const char* vector = segment.vector(shape, place);
  double factor = 1;
  auto vector_at = [&](u32 at) {
    const bool is_plain = format_of(shape) == WHOLE_F32 && at < shape.dimension;
    Four x = widen(is_plain ? load_four<WHOLE_F32>(shape, vector, at) : load_four<RAGGED>(shape, vector, at));
#pragma unroll
    for (u32 i = 0; i < 4; i++) x.v[i] *= factor;
    return x;
  };
  if (shape.metric == COSINE) {
    double square = 0;
    for (u32 at = 4 * lane(); at < shape.dimension; at += WARP_SPAN) {
      const Four x = vector_at(at);
      square += x.v[0] * x.v[0] + x.v[1] * x.v[1] + x.v[2] * x.v[2] + x.v[3] * x.v[3];
    }
    square = warp_sum(square);
    factor = square > 0 ? rsqrt(square) : 0;
  }
  const Quantised x = quantise(shape, vector_at, centre, 1, segment.code(shape, place), TILE_ROWS);
  if (lane() == 0) segment.terms(shape)[place] = terms_of_row(shape, x);
  return x.norm;
}

// Derives the code and terms of each row from its stored vector. One warp for each.
KERNEL void encode(Encode job) {
  const u32 row = job.first + blockIdx.x * warps() + warp();
  if (row < job.segment.rows) encode_row(job.shape, job.segment, row, job.centre);
}
