// Sketches: 4-bit copies of the codes, which halve what a small batch reads. A sketch has a bound of its own, and only
// the rows that it cannot rule out are tested by their int8 codes. So the scan keeps no row that a plain one would not.
#pragma once
#include "scan/dp4a.cuh"

// The first tiles of a segment, laid out as codes are, and then their terms. Each byte stands for the same byte of
// two adjacent chunks: the first in its low half, and the second in its high half.
struct alignas(16) Sketch {
  uint4* codes;
  u32 tiles;
  u32 unused;

  DEVICE uint4* tile(const Shape& s, u32 place) const { return codes + u64(place) * (s.chunks() / 2); }
  DEVICE float4* terms(const Shape& s) const { return reinterpret_cast<float4*>(tile(s, tiles * TILE_ROWS)); }
};

// The int8 values that the high halves of four bytes stand for: the sixteen levels -120, -104, ..., 120.
DEVICE u32 high_levels(u32 bytes) { return (bytes & 0xf0f0f0f0) | 0x08080808; }
DEVICE u32 low_levels(u32 bytes) { return high_levels(bytes << 4); }

// The level nearest to `value`, in units of `step`.
DEVICE int level_of(int value, float inverse_step) { return 16 * max(-8, min(7, int(floorf(value * inverse_step / 16)))) + 8; }

// Calls visit(place in the chunk, value) for the components of a chunk of a code that are not padding.
template <class Visit> DEVICE void for_each_value(const Shape& shape, const uint4* code, u32 chunk, Visit visit) {
  const uint4 x = code[chunk * TILE_ROWS];
  const u32 words[4] = {x.x, x.y, x.z, x.w};
#pragma unroll
  for (u32 i = 0; i < CHUNK_BYTES; i++)
    if (chunk * CHUNK_BYTES + i < shape.dimension) visit(i, int(words[i / 4] << (24 - i % 4 * 8)) >> 24);
}

struct EncodeSketch {
  Shape shape;
  Segment segment;
  Sketch sketch;
};

// Derives a sketch from the codes. One block for each tile, and one thread for each row.
KERNEL void __launch_bounds__(TILE_ROWS) encode_sketch(EncodeSketch job) {
  const Shape& shape = job.shape;
  const u32 first = blockIdx.x * TILE_ROWS;
  const uint4* code = job.segment.codes() + u64(first) * shape.chunks() + threadIdx.x;
  const float4 terms = job.segment.terms(shape)[first + threadIdx.x];

  // A step of 0.021 deviations suits Gaussian components, and longer ones suit rows with outliers.
  constexpr u32 STEPS = 5;
  const float deviation = terms.x > 0 ? fminf(fmaxf(terms.w / terms.x / sqrtf(float(shape.dimension)), 0.5f), 127) : 1;
  auto step_for = [&](u32 choice) { return choice + 1 < STEPS ? deviation * (0.018f + 0.003f * choice + 0.001f * choice * choice) : 1; };
  float errors[STEPS] = {};
#pragma unroll 1
  for (u32 chunk = 0; chunk < shape.chunks(); chunk++) {
    for_each_value(shape, code, chunk, [&](u32, int value) {
#pragma unroll
      for (u32 choice = 0; choice < STEPS; choice++) {
        const float error = value - step_for(choice) * level_of(value, 1 / step_for(choice));
        errors[choice] += error * error;
      }
    });
  }
  float step = step_for(0), least = errors[0];
#pragma unroll
  for (u32 choice = 1; choice < STEPS; choice++)
    if (errors[choice] < least) step = step_for(choice), least = errors[choice];

  // The error is measured against the scale as it was rounded. A query is zero in the padding, so that has none.
  const float scale = terms.x * step, inverse_step = 1 / step;
  long long values_square = 0, levels_square = 0, overlap = 0;
#pragma unroll 1
  for (u32 pair = 0; pair < shape.chunks() / 2; pair++) {
    u32 packed[4] = {};
    int sums[3] = {};
#pragma unroll
    for (u32 half = 0; half < 2; half++) {
      for_each_value(shape, code, 2 * pair + half, [&](u32 i, int value) {
        const int level = level_of(value, inverse_step);
        packed[i / 4] |= u32(level >> 4 & 15) << (i % 4 * 8 + 4 * half);
        sums[0] += value * value, sums[1] += level * level, sums[2] += value * level;
      });
    }
    values_square += sums[0], levels_square += sums[1], overlap += sums[2];
    job.sketch.tile(shape, first)[pair * TILE_ROWS + threadIdx.x] = {packed[0], packed[1], packed[2], packed[3]};
  }
  const double fine = terms.x, coarse = scale, lengths = fine * fine * values_square + coarse * coarse * levels_square;
  const double error = sqrt(lengths * (1 + 1e-14) - 2 * fine * coarse * overlap);
  job.sketch.terms(shape)[first + threadIdx.x] = {scale, terms.y, rounded_up(terms.z + error), rounded_up(coarse * sqrt(double(levels_square)))};
}

constexpr u32 REPORT_TILES = 64;

struct SketchScan {
  Search search;
  const Sketch* sketches;  // One for each segment.
  unsigned char* report;   // [REPORT_TILES][warp]: for some tiles, the rows that the sketch did not rule out.
  u32 report_stride;
  u32 unused;
};
static_assert(sizeof(SketchScan) == sizeof(Search) + 24, "");

// Whether some query may want this thread's row, by the bound of its sketch.
template <u32 QUERIES> DEVICE bool passes_sketch(const Search& search, const Block& block, const Sketch& sketch, u32 place) {
  const Shape& shape = search.table.shape;
  const uint4* codes = sketch.tile(shape, place) + threadIdx.x;
  const float4 row_terms = sketch.terms(shape)[place + threadIdx.x];
  const u32 pairs = shape.chunks() / 2, row = block.tile * TILE_ROWS + threadIdx.x;
  constexpr u32 AT_ONCE = 6;
  int sums[QUERIES] = {};
#pragma unroll 1
  for (u32 start = 0; start < pairs; start += AT_ONCE) {
    uint4 x[AT_ONCE];
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) x[i] = start + i < pairs ? load_once(codes + (start + i) * TILE_ROWS) : uint4{0, 0, 0, 0};
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) {
      if (start + i >= pairs) break;
      const uint4 low = {low_levels(x[i].x), low_levels(x[i].y), low_levels(x[i].z), low_levels(x[i].w)};
      const uint4 high = {high_levels(x[i].x), high_levels(x[i].y), high_levels(x[i].z), high_levels(x[i].w)};
      add_chunk(block, 2 * (start + i), low, sums);
      add_chunk(block, 2 * (start + i) + 1, high, sums);
    }
  }
  bool passes = false;
#pragma unroll
  for (u32 q = 0; q < QUERIES; q++) {
    if (block.first_query + q >= search.queries) break;
    const PreparedQuery prepared = search.prepared[block.first_query + q];
    if (prepared.route == SCANNED && upper_bound(sums[q], row_terms, prepared.terms) >= prepared.threshold)
      passes |= prepared.allowed[row / 32] >> row % 32 & 1;
  }
  return passes;
}

// Stands in for the full pass of scan_dp4a. Tiles that have no sketch are scanned as usual.
template <u32 QUERIES> DEVICE void scan_sketch(const SketchScan& job) {
  const Search& search = job.search;
  const Block block = own_block<QUERIES>(search, false);
  const u32 first = block.tile * TILE_ROWS, place = search.table.place(first);
  const Sketch sketch = job.sketches[first >> search.table.shift];
  if (!search.signals->needs_scan || block.is_empty()) return;
  if (place / TILE_ROWS < sketch.tiles) {
    const bool passes = passes_sketch<QUERIES>(search, block, sketch, place);
    const u32 passing = __popc(vote(passes)), turn = block.tile / job.report_stride;
    const bool reports = block.first_query == 0 && turn < REPORT_TILES && block.tile % job.report_stride == 0;
    if (reports && lane() == 0) job.report[turn * TILE_WORDS + warp()] = passing;
    if (!passes) return;
  }
  scan_row<QUERIES>(search, false, block);
}

KERNEL void __launch_bounds__(TILE_ROWS) scan_sketch_1(SketchScan job) { scan_sketch<1>(job); }
KERNEL void __launch_bounds__(TILE_ROWS) scan_sketch_4(SketchScan job) { scan_sketch<4>(job); }
