// The structures that the host and the kernels share. crates/backend-gpu/src/kernels/params.rs declares the same ones,
// and both sides assert their sizes.
#pragma once
#include "common/vendor.cuh"

constexpr u32 TILE_ROWS = 128;
constexpr u32 TILE_WORDS = TILE_ROWS / 32;
// Codes are laid out [tile][chunk][row in tile][16 bytes]. Threads on adjacent rows then read adjacent
// memory, and eight rows of a chunk are one tensor-core matrix.
constexpr u32 CHUNK_BYTES = 16;

enum Metric : u32 { COSINE, DOT, L2 };
enum Route : u32 { SCANNED, DIRECT, FALLBACK, NOT_FINITE, TOO_LARGE, ZERO };
// The route of a query whose first scan was enough, while other queries are scanned again. The host never sees it.
constexpr u32 SCAN_DONE = ~0u;
// The route of a query that a first pass has left to the second scan. The host never sees this either.
constexpr u32 SCAN_AGAIN = ~1u;
// What the host is told in place of SCANNED, if the query left some cells unread.
constexpr u32 PROBED = 16;
constexpr u32 ROUNDS_MAX = 3;

struct Shape {
  u32 dimension;
  u32 code_bytes;  // The dimension, rounded up to 64.
  u32 metric;
  u16 is_half;
  u16 is_manhattan;  // The metric is then L2, which it follows in all but the final score.

  DEVICE u32 row_bytes() const { return dimension * (is_half ? 2 : 4); }
  DEVICE u32 chunks() const { return code_bytes / CHUNK_BYTES; }
};

// Codes, terms, labels and write ordinals for `padded` rows lie at `base`. The stored vectors follow them, or lie in
// host memory.
struct alignas(16) Segment {
  char* base;
  u32 padded;  // A multiple of TILE_ROWS.
  u32 rows;
  char* vectors;
  const u64* cached;  // For vectors in host memory: the address of each one's copy on the device, or zero.

  DEVICE uint4* codes() const { return reinterpret_cast<uint4*>(base); }
  // The first chunk of a row's code. Its chunks are TILE_ROWS apart.
  DEVICE uint4* code(const Shape& s, u32 at) const { return codes() + u64(at / TILE_ROWS) * s.chunks() * TILE_ROWS + at % TILE_ROWS; }
  DEVICE float4* terms(const Shape& s) const { return reinterpret_cast<float4*>(base + u64(padded) * s.code_bytes); }
  DEVICE u32* labels(const Shape& s) const { return reinterpret_cast<u32*>(terms(s) + padded); }
  DEVICE u64* ordinals(const Shape& s) const { return reinterpret_cast<u64*>(labels(s) + padded); }
  DEVICE char* vector(const Shape& s, u32 at) const { return vectors + u64(at) * s.row_bytes(); }
  DEVICE const char* nearest_copy(const Shape& s, u32 at) const {
    const u64 copy = cached ? cached[at] : 0;
    return copy ? reinterpret_cast<const char*>(copy) : vector(s, at);
  }
};

// Row r is row r % 2^shift of segment r >> shift. Rows past a segment's end are never live.
struct Table {
  Shape shape;
  const Segment* segments;
  u32 shift;
  u32 tiles;

  DEVICE Segment segment(u32 row) const { return segments[row >> shift]; }
  DEVICE u32 place(u32 row) const { return row & ((1u << shift) - 1); }
  DEVICE bool has(u32 row) const { return row / TILE_ROWS < tiles && place(row) < segment(row).rows; }
  DEVICE const char* vector(u32 row) const { return segment(row).nearest_copy(shape, place(row)); }
  DEVICE u32 label(u32 row) const { return segment(row).labels(shape)[place(row)]; }
  DEVICE u64 ordinal(u32 row) const { return segment(row).ordinals(shape)[place(row)]; }
};

struct Centre {
  const float* components;  // Null at the origin.
  double norm;
};

// A query as the host gives it.
struct QuerySpec {
  const float* vector;
  const u32* allowed;        // One bit for each row that it may return, for every tile.
  const u32* allowed_count;  // At least the number of those bits.
  u32 k;
  u32 sample_rank;  // The rank in the sample whose score is taken as the first threshold.
  float floor;      // The worst signed score wanted. A signed score is the score, negated under l2.
  u32 first_hit;
};

// What `prepare` works out about a query, for the scan.
struct alignas(16) PreparedQuery {
  float4 terms;  // See upper_bound.
  const u32* allowed;
  float threshold;
  u32 route;
};

// What the steps of a search record about one query.
struct QueryState {
  double shift;  // The part of the score that is the same for every row, and so left out of the bound.
  double slack;
  u32 survivors;  // May pass the capacity; only that many are kept.
  u32 slices_done;  // Of the fallback, for the first query of a team.
  u32 rescored;
  u32 chosen;
  u32 is_probed;  // Whether it reads only some cells.
  u32 unused;
};

struct Outcome {
  u32 count;
  u32 route;
  u32 rescored;
};

struct alignas(8) Hit {
  u32 label;
  float score;
};

// What a first pass could not rule out. crates/device/src/axes.rs explains each.
struct PassCounts {
  u32 candidates;
  u32 full_codes;
  u32 repeated_tiles;
  u32 abandoned;
};

// Flags and counts for a whole batch. Kernels reset them for the next batch, so that the host need not: `rescore`
// clears the first, and `prepare` the others.
struct Signals {
  u32 needs_scan;
  u32 fallback_count;
  u32 needs_rescan[2];  // Each later scan is pointed at one of these for its `needs_scan`.
  u32 overflows[ROUNDS_MAX];  // Queries with too many candidates, in each round of a first pass.
  u32 spilled[ROUNDS_MAX];
  PassCounts counts;
};

// Picks one number from the turn-th run of `stride` numbers. Its place in the run varies, so that a sample does not
// fall in step with periodic data.
DEVICE u32 one_in(u32 stride, u32 turn) { return turn * stride + __umulhi(turn * 0x9e3779b9u, stride); }

// Room that a batch's queries share, for the candidates of those that have filled their own. An entry is a key with the
// query's number in the last bits of its value.
struct Spill {
  static constexpr u64 QUERY_BITS = 1023ull << 32;

  u64* entries;
  u32* count;
  u32 room;
  u32 slots_max;  // No query spills more once it has this many candidates.
};

struct Search {
  Table table;
  Centre centre;
  const QuerySpec* specs;
  Signals* signals;
  Outcome* outcomes;
  Hit* hits;
  PassCounts* pass_counts;  // The host's copy, if the batch has a first pass.

  // Scratch space, with one row for each query.
  double* values;  // [query][code_bytes]: of unit length under cosine, and padded with zeros.
  uint4* codes;    // [query / query_tile][chunk][query % query_tile]
  PreparedQuery* prepared;
  QueryState* states;
  u32* fallbacks;
  u32* sample;     // [query][sampled tile][sample_width]
  u64* survivors;  // [query][capacity]: keys of upper bounds.
  u64* scored;     // [query][capacity]: keys of signed scores.
  Spill spill;     // Empty, but for the scan of a first pass.

  u32 first_tile;    // Where a scan starts, unless it is of the sample.
  u32 stored_bytes;  // The length of the rows' codes. A scan of narrow codes may read only the start of each.
  u32 queries;
  u32 query_tile;
  u32 capacity;
  u32 survivors_max;
  u32 direct_max;
  u32 sample_stride;   // One tile in this many is sampled.
  u32 sample_tiles;
  u32 sample_width;    // Scores for each sampled tile: one for each row, or the best of each quarter.
  u32 sample_groups;
  u32 sample_thinning;  // Of single rows, one in this many is read.
  float sample_margin;  // The share of the bound that is taken off a sampled score.
  u32 rescores_all;  // Whether rescore_all has scored every survivor.
  u32 fallback_slices;
  u32 sorts_long;  // Whether some k is too large for one block to sort.

  DEVICE const double* values_of(u32 query) const { return values + u64(query) * table.shape.code_bytes; }
  DEVICE uint4* code_of(u32 query) const { return codes + query / query_tile * table.shape.chunks() * query_tile + query % query_tile; }
  DEVICE u32* sample_of(u32 query) const { return sample + u64(query) * sample_tiles * sample_width; }
  DEVICE u32 sampled_tile(u32 turn) const { return one_in(sample_stride, turn); }
  DEVICE u64* survivors_of(u32 query) const { return survivors + u64(query) * capacity; }
  DEVICE u64* scored_of(u32 query) const { return scored + u64(query) * capacity; }
};

static_assert(sizeof(Table) == 32 && sizeof(QuerySpec) == 40 && sizeof(PreparedQuery) == 32 && sizeof(QueryState) == 40, "");
static_assert(sizeof(Search) == 240 && sizeof(Signals) == 56, "");

DEVICE float infinity() { return __uint_as_float(0x7f800000); }

// Maps floats to integers that order alike, none of them zero.
DEVICE u32 ordered(float value) {
  const u32 bits = __float_as_uint(value);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

DEVICE float unordered(u32 bits) { return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits); }

// A key orders rows by value, and then by position, which only keeps keys distinct. Zero stands for no row.
// search/top_k.cuh puts rows with equal final scores in write order.
DEVICE u64 make_key(float value, u32 row) { return u64(ordered(value)) << 32 | ~row; }
DEVICE u32 score_bits(u64 key) { return u32(key >> 32); }
DEVICE float key_value(u64 key) { return unordered(score_bits(key)); }
DEVICE u32 key_row(u64 key) { return ~u32(key); }

// Adds the product of two chunks of codes to `sum`.
DEVICE int dot_chunk(const uint4& x, const uint4& y, int sum) {
  return dot4(x.x, y.x, dot4(x.y, y.y, dot4(x.z, y.z, dot4(x.w, y.w, sum))));
}

// Every lane gets the same bits, since each step adds the same two numbers on both sides.
template <class T> DEVICE T warp_sum(T value) {
#pragma unroll
  for (u32 distance = LANES / 2; distance > 0; distance /= 2) value += from_partner(value, distance);
  return value;
}

template <class T> DEVICE T warp_max(T value) {
#pragma unroll
  for (u32 distance = LANES / 2; distance > 0; distance /= 2) value = max(value, from_partner(value, distance));
  return value;
}

// The sum of the values of this lane and of every STRIDE-th before it.
template <u32 STRIDE, class T> DEVICE T running_sum(T value) {
#pragma unroll
  for (u32 distance = STRIDE; distance < LANES; distance *= 2) {
    const T before = from_lane(value, (lane() - distance) % LANES);
    if (lane() >= distance) value += before;
  }
  return value;
}
