// Narrow codes: the projection of a code on a field's principal axes, with the length of the rest of it.
// docs/internals/search.md derives their bound, and crates/device/src/axes.rs describes their layout.
#pragma once
#include "rows/codes.cuh"

constexpr u32 LEVEL_BYTES = 64;
constexpr u32 TAIL_BYTES = 4;
constexpr u32 NARROW_BYTES_MAX = 512;
static_assert(TAIL_BYTES == 4, "a tail fills one word, and each of its bytes holds half of its length");

struct Axes {
  const uint4* weights;  // [chunk of the full code][high bytes, low bytes][place in the narrow code]
  double unit;           // The value of a weight of 1.
  u32 width;
  u32 unused;
};

// One full code to project, and where its narrow code goes.
struct Projected {
  const uint4* full;
  uint4* narrow;
  float scale;
};

// The lengths that go into the bound of a narrow code.
struct Narrowed {
  float scale;
  double head_norm, error_norm, code_norm, full_norm;
};

// A warp quantises the first `width` of `head`, and writes a tail at the end of each level from `first_width` on.
DEVICE Narrowed quantise_head(const double* head, double full_square, u32 first_width, u32 width, uint4* code, u32 stride) {
  // The margin covers the float64 roundings of the difference.
  auto half_tail = [&](double head_square) { return sqrt(max(full_square - head_square, 0.0) + 1e-12 * full_square) / 2; };
  double peak = 0, head_square = 0;
  for (u32 at = lane(); at < width; at += LANES) peak = max(peak, fabs(head[at])), head_square += at < first_width ? head[at] * head[at] : 0;
  const float scale = rounded_up(max(warp_max(peak), half_tail(warp_sum(head_square))) / 127);
  const double step = scale, inverse = 1 / step;
  double error_square = 0;
  int code_square = 0;
  head_square = 0;
  for (u32 start = 0; start < width; start += LEVEL_BYTES) {
    const u32 at = start + 4 * lane();
    const bool has_word = lane() < LEVEL_BYTES / 4;
    double square = 0;
    u32 packed = 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      const double value = has_word ? head[at + i] : 0;
      const int level = __double2int_rn(value * inverse);
      square += value * value, error_square += (value - level * step) * (value - level * step), code_square += level * level;
      packed |= u32(level & 255) << 8 * i;
    }
    head_square += warp_sum(square);
    const bool is_tail = at + TAIL_BYTES == start + LEVEL_BYTES && at + TAIL_BYTES >= first_width;
    if (is_tail) packed = 0x01010101u * u32(min(127, int(half_tail(head_square) * inverse) + 1));
    if (has_word) reinterpret_cast<u32*>(code + at / CHUNK_BYTES * stride)[at % CHUNK_BYTES / 4] = packed;
  }
  return {scale, sqrt(head_square), sqrt(warp_sum(error_square)), step * sqrt(double(warp_sum(code_square))), sqrt(full_square)};
}

// A block projects `count` codes, of at most CODES, with a thread for each byte of a narrow code. The products are
// exact. `find(i)` says where a code is, and one thread calls `finish(i, narrowed)` for it.
template <u32 CODES, class Find, class Finish>
DEVICE void project(const Axes& axes, u32 chunks, u32 full_stride, u32 narrow_stride, u32 first_width, u32 count, Find find, Finish finish) {
  __shared__ double heads[CODES][NARROW_BYTES_MAX];
  const uint4* codes[CODES];
#pragma unroll
  for (u32 i = 0; i < CODES; i++) codes[i] = find(min(i, count - 1)).full;
  int highs[CODES] = {}, lows[CODES] = {};
  // A code has a multiple of four chunks.
  constexpr u32 AT_ONCE = CODES == 1 ? 4 : 1;
#pragma unroll 2
  for (u32 start = 0; start < chunks; start += AT_ONCE) {
#pragma unroll
    for (u32 chunk = start; chunk < start + AT_ONCE; chunk++) {
      const uint4* weights = axes.weights + 2 * chunk * axes.width + threadIdx.x;
      const uint4 high = __ldg(weights), low = __ldg(weights + axes.width);
#pragma unroll
      for (u32 i = 0; i < CODES; i++) {
        const uint4 x = __ldg(codes[i] + chunk * full_stride);
        highs[i] = dot_chunk(x, high, highs[i]), lows[i] = dot_chunk(x, low, lows[i]);
      }
    }
  }
#pragma unroll
  for (u32 i = 0; i < CODES; i++) heads[i][threadIdx.x] = (256.0 * highs[i] + lows[i]) * axes.unit * find(min(i, count - 1)).scale;
  __syncthreads();
#pragma unroll 1
  for (u32 i = warp(); i < count; i += warps()) {
    const Projected own = find(i);
    int square = 0;
    for (u32 chunk = lane(); chunk < chunks; chunk += LANES) square = dot_chunk(own.full[chunk * full_stride], own.full[chunk * full_stride], square);
    const double full_square = double(own.scale) * own.scale * warp_sum(square);
    const Narrowed narrowed = quantise_head(heads[i], full_square, first_width, blockDim.x, own.narrow, narrow_stride);
    if (lane() == 0) finish(i, narrowed);
  }
}

// The shape under which a segment of narrow codes is read.
DEVICE Shape narrow_shape(const Axes& axes) { return {axes.width, axes.width}; }

struct ProjectRows {
  Shape shape;
  Segment segment;  // Its `rows` is where to stop.
  Segment narrow;
  Axes axes;
  u32 first;
  u32 unused;
};
static_assert(sizeof(ProjectRows) == 112, "");

constexpr u32 PROJECTED_TOGETHER = 8;

// Derives narrow codes and their terms from full ones. One block for each PROJECTED_TOGETHER rows, with a thread for each
// byte of a narrow code.
KERNEL void __launch_bounds__(NARROW_BYTES_MAX) project_rows(ProjectRows job) {
  const u32 first = job.first + blockIdx.x * PROJECTED_TOGETHER, count = min(PROJECTED_TOGETHER, job.segment.rows - first);
  const Shape narrow = narrow_shape(job.axes);
  const float4* terms = job.segment.terms(job.shape) + first;
  auto find = [&](u32 i) { return Projected{job.segment.code(job.shape, first + i), job.narrow.code(narrow, first + i), terms[i].x}; };
  project<PROJECTED_TOGETHER>(job.axes, job.shape.chunks(), TILE_ROWS, TILE_ROWS, LEVEL_BYTES, count, find, [&](u32 i, const Narrowed& x) {
    const float4 full = terms[i];
    job.narrow.terms(narrow)[first + i] = {x.scale, full.y, rounded_up(full.z + x.error_norm), fmaxf(full.w, rounded_up(x.code_norm))};
  });
}
