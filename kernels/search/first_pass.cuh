// Step 4 of a search, where a field has narrow codes: read those first, and the full codes of only the rows that they
// do not rule out. The survivors are therefore among those of a plain scan.
//
// Up to four queries do both in one kernel. A larger batch runs the usual scan kernels over the narrow codes, in a few
// rounds. Each round lists candidates, raises the thresholds from the best of them, and tests the rest by their full codes.
#pragma once
#include "rows/axes.cuh"
#include "scan/dp4a.cuh"
#include "search/rescore.cuh"

struct FirstPass {
  Search search;
  Axes axes;
  const Segment* segments;  // Of narrow codes.

  // Scratch space, with one row for each query. A round's candidates lie in `search.scored`.
  uint4* codes;  // As `search.codes`, with `query_tile` and `last_width`.
  PreparedQuery* prepared;
  QueryState* states;  // `survivors` counts candidates, `chosen` those left to test, and `rescored` the keys in `best`.
  u64* best;           // [query][best_room]: keys of signed scores.

  u32 query_tile;
  u32 first_width;  // A row is tested at each level from this width to the next.
  u32 last_width;
  u32 best_room;
  u32 round;
  u32 first_tile;
  u32 end_tile;
  u32 overflows_max;  // The most queries that a round scans singly.

  DEVICE uint4* code_of(u32 query) const { return codes + query / query_tile * (last_width / CHUNK_BYTES) * query_tile + query % query_tile; }
};
static_assert(sizeof(FirstPass) == sizeof(Search) + 96, "");

// One block for each CODES queries, with a thread for each byte up to `last_width`.
template <u32 CODES> DEVICE void project_queries(const FirstPass& job) {
  const Search& search = job.search;
  const u32 first = blockIdx.x * CODES, count = min(CODES, search.queries - first);
  auto find = [&](u32 i) { return Projected{search.code_of(first + i), job.code_of(first + i), search.prepared[first + i].terms.x}; };
  project<CODES>(job.axes, search.table.shape.chunks(), search.query_tile, job.query_tile, job.first_width, count, find, [&](u32 i, const Narrowed& q) {
    PreparedQuery prepared = search.prepared[first + i];
    const float4 full = prepared.terms;
    prepared.terms = {q.scale, full.y, fmaxf(full.z, rounded_up(q.head_norm)), rounded_up(full.w + q.error_norm + ROUNDING * q.full_norm)};
    job.prepared[first + i] = prepared;
    job.states[first + i] = {};
  });
}

KERNEL void __launch_bounds__(NARROW_BYTES_MAX) project_queries_1(FirstPass job) { project_queries<1>(job); }
KERNEL void __launch_bounds__(NARROW_BYTES_MAX) project_queries_8(FirstPass job) { project_queries<PROJECTED_TOGETHER>(job); }

// Adds the products of chunks `begin` to `end` of a row's code with those of adjacent queries, whose chunks are `stride` apart.
// Returns the last word that it read.
template <u32 AT_ONCE, u32 QUERIES>
DEVICE u32 add_chunks(const uint4* code, const uint4* query_codes, u32 stride, u32 begin, u32 end, int (&sums)[QUERIES]) {
  u32 last = 0;
#pragma unroll 1
  for (u32 start = begin; start < end; start += AT_ONCE) {
    uint4 x[AT_ONCE];
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) x[i] = start + i < end ? load_once(code + (start + i) * TILE_ROWS) : uint4{0, 0, 0, 0};
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) {
      if (start + i >= end) break;
      last = x[i].w;
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++) sums[q] = dot_chunk(x[i], __ldg(query_codes + (start + i) * stride + q), sums[q]);
    }
  }
  return last;
}

// Counts are taken in one tile of this many, so that the atomics cost nothing.
constexpr u32 COUNTED_STRIDE = 16;

// A thread reads its row's narrow code a level at a time, for as long as some query may want the row. Returns whether one
// still does at the end.
template <u32 QUERIES> DEVICE bool passes_levels(const FirstPass& job, u32 first_query, u32 row, bool is_counted) {
  const Search& search = job.search;
  const u32 place = search.table.place(row);
  const Segment narrow = job.segments[row >> search.table.shift];
  u32 wanted = 0;
#pragma unroll
  for (u32 q = 0; q < QUERIES; q++) {
    const PreparedQuery& prepared = job.prepared[min(first_query + q, search.queries - 1)];
    const u32 is_allowed = prepared.allowed[row / 32] >> row % 32 & 1;
    if (first_query + q < search.queries && prepared.route == SCANNED) wanted |= is_allowed << q;
  }
  if (!wanted || place >= narrow.rows) return false;
  const uint4 *code = narrow.code(narrow_shape(job.axes), place), *query_codes = job.code_of(first_query);
  const float4 terms = narrow.terms(narrow_shape(job.axes))[place];
  int sums[QUERIES] = {};
#pragma unroll 1
  for (u32 begin = 0, end = job.first_width / CHUNK_BYTES;; begin = end, end += LEVEL_BYTES / CHUNK_BYTES) {
    const u32 tail = add_chunks<8>(code, query_codes, job.query_tile, begin, end, sums);
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const PreparedQuery& prepared = job.prepared[min(first_query + q, search.queries - 1)];
      if (upper_bound(sums[q], terms, prepared.terms) < prepared.threshold) wanted &= ~(1u << q);
    }
    if (!wanted || end * CHUNK_BYTES == job.last_width) return wanted;
    if (is_counted) atomicAdd(&search.signals->counts.candidates, COUNTED_STRIDE);
    // The next level has a shorter tail, which replaces this one.
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) sums[q] -= dot4(tail, query_codes[(end - 1) * job.query_tile + q].w, 0);
  }
}

// A warp with up to this many rows to read in full shares out the chunks of each, so that it waits for memory once a row.
constexpr u32 SHARED_ROWS_MAX = 3;

// A block scans a tile by its narrow codes, and then reads the full codes of the rows that those leave.
template <u32 QUERIES> DEVICE void scan_by_levels(const FirstPass& job, u32 first_query, u32 tile) {
  const Search& search = job.search;
  const u32 row = tile * TILE_ROWS + threadIdx.x, place = search.table.place(row), chunks = search.table.shape.chunks();
  const bool is_counted = tile % COUNTED_STRIDE == 0, passes = passes_levels<QUERIES>(job, first_query, row, is_counted);
  const u32 passing = vote(passes);
  if (!passing) return;
  if (is_counted && lane() == 0) atomicAdd(&search.signals->counts.full_codes, COUNTED_STRIDE * __popc(passing));
  const Segment segment = search.table.segment(row);
  const uint4 *code = segment.code(search.table.shape, place), *query_codes = search.code_of(first_query);
  const float4 terms = passes ? segment.terms(search.table.shape)[place] : float4{0, 0, 0, 0};
  int sums[QUERIES] = {};
  if (__popc(passing) > SHARED_ROWS_MAX) {
    if (passes) add_chunks<8>(code, query_codes, search.query_tile, 0, chunks, sums);
  } else {
#pragma unroll 1
    for (u32 left = passing; left; left &= left - 1) {
      const u32 owner = __ffs(left) - 1;
      int parts[QUERIES] = {};
#pragma unroll 2
      for (u32 chunk = lane(); chunk < chunks; chunk += LANES) {
        const uint4 x = load_once(code - lane() + owner + chunk * TILE_ROWS);
#pragma unroll
        for (u32 q = 0; q < QUERIES; q++) parts[q] = dot_chunk(x, __ldg(query_codes + chunk * search.query_tile + q), parts[q]);
      }
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++)
        if (const int sum = warp_sum(parts[q]); lane() == owner) sums[q] = sum;
    }
  }
  if (passes) row_epilogue(search, false, Block{first_query, tile, tile}, terms, sums);
}

// One block for each tile and each QUERIES queries.
template <u32 QUERIES> DEVICE void scan_narrow(const FirstPass& job) {
  const u32 query_tiles = (job.search.queries + QUERIES - 1) / QUERIES;
  scan_by_levels<QUERIES>(job, blockIdx.x % query_tiles * QUERIES, blockIdx.x / query_tiles);
}

KERNEL void __launch_bounds__(TILE_ROWS, 8) scan_narrow_1(FirstPass job) { scan_narrow<1>(job); }
#ifdef __HIP__
// Here the second bound counts wavefronts, and six of them leave too few registers on gfx942.
KERNEL void __launch_bounds__(TILE_ROWS, 4) scan_narrow_4(FirstPass job) { scan_narrow<4>(job); }
#else
KERNEL void __launch_bounds__(TILE_ROWS, 6) scan_narrow_4(FirstPass job) { scan_narrow<4>(job); }
#endif

// One block for each query, after a round's scan. The exact scores of the best candidates so far give a threshold that
// is certain. A query with too many candidates is listed to be scanned singly, or else left to the second scan.
KERNEL void __launch_bounds__(1024, 1) raise_threshold(FirstPass job) {
  const Search& search = job.search;
  const u32 query = blockIdx.x, k = search.specs[query].k;
  const u32 found = job.states[query].survivors, held = job.states[query].rescored, count = min(found, search.survivors_max);
  if (job.prepared[query].route != SCANNED) return;
  const u64* candidates = search.scored_of(query);
  u64* best = job.best + query * job.best_room;
  const u64 pivot = count > first_round(k) ? top_k_pivot(candidates, count, first_round(k)) : 0;
  const u32 end = append_keys(candidates, count, best, held, [&](u64 key) { return key >= pivot; });
  score_keys(search, query, best, best, held, end, warp(), warps());
  __syncthreads();
  const u64 kth = kth_key(best, end, k);
  __syncthreads();
  if (threadIdx.x > 0) return;
  PreparedQuery &full = search.prepared[query], &narrow = job.prepared[query];
  if (kth) narrow.threshold = full.threshold = fmaxf(full.threshold, threshold_for(search.table.shape.metric, search.states[query], key_value(kth)));
  job.states[query] = {0, 0, 0, 0, end, found == count ? count : 0};
  PassCounts& counts = search.signals->counts;
  atomicAdd(&counts.candidates, count);
  if (found == count) return;
  if (const u32 slot = atomicAdd(&search.signals->overflows[job.round], 1); slot < job.overflows_max) {
    search.fallbacks[slot] = query;
    atomicAdd(&counts.repeated_tiles, job.end_tile - job.first_tile);
  } else {
    narrow.route = full.route = SCAN_AGAIN;
    atomicAdd(&counts.abandoned, 1);
  }
}

// Grid: [blocks][queries]. Keeps the candidates that reach the raised threshold by both of their codes. Then all the
// blocks together scan the round's tiles for each query that `raise_threshold` listed.
KERNEL void __launch_bounds__(TILE_ROWS, 5) test_candidates(FirstPass job) {
  const Search& search = job.search;
  const Table& table = search.table;
  const u32 query = blockIdx.y, count = job.states[query].chosen;
  const u32 listed = min(search.signals->overflows[job.round], job.overflows_max);
  const PreparedQuery prepared = search.prepared[query];
  u32 tested = 0;
#pragma unroll 1
  for (u32 at = blockIdx.x * TILE_ROWS + threadIdx.x; at < count && prepared.route == SCANNED; at += gridDim.x * TILE_ROWS) {
    const u64 key = search.scored_of(query)[at];
    if (key_value(key) < prepared.threshold) continue;
    const u32 row = key_row(key), place = table.place(row);
    const Segment segment = table.segment(row);
    const float4 terms = segment.terms(table.shape)[place];
    int sums[1] = {};
    add_chunks<12>(segment.code(table.shape, place), search.code_of(query), search.query_tile, 0, table.shape.chunks(), sums);
    tested++;
    const float bound = upper_bound(sums[0], terms, prepared.terms);
    if (bound >= prepared.threshold) add_survivor(search, query, bound, row);
  }
  if (tested = warp_sum(tested); tested > 0 && lane() == 0) atomicAdd(&search.signals->counts.full_codes, tested);
#pragma unroll 1
  for (u32 item = blockIdx.y * gridDim.x + blockIdx.x; item < listed * (job.end_tile - job.first_tile); item += gridDim.x * gridDim.y)
    scan_by_levels<1>(job, search.fallbacks[item % listed], job.first_tile + item / listed);
}
