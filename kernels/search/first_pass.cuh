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
  Spill spill;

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
static_assert(sizeof(FirstPass) == sizeof(Search) + 120, "");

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
  const u32 query = blockIdx.x, found = job.states[query].survivors, count = min(found, search.survivors_max);
  if (job.prepared[query].route != SCANNED) return;
  u32 held = job.states[query].rescored;
  const float threshold = certain_threshold(search, query, search.scored_of(query), count, job.best + query * job.best_room, held);
  if (threadIdx.x > 0) return;
  PreparedQuery &full = search.prepared[query], &narrow = job.prepared[query];
  narrow.threshold = full.threshold = fmaxf(full.threshold, threshold);
  const bool has_all = found == count || (found <= job.spill.slots_max && *job.spill.count <= job.spill.room);
  job.states[query] = {0, 0, 0, 0, held, has_all ? count : 0};
  PassCounts& counts = search.signals->counts;
  atomicAdd(&counts.candidates, has_all ? found : count);
  if (has_all) return;
  if (const u32 slot = atomicAdd(&search.signals->overflows[job.round], 1); slot < job.overflows_max) {
    search.fallbacks[slot] = query;
    atomicAdd(&counts.repeated_tiles, job.end_tile - job.first_tile);
  } else {
    narrow.route = full.route = SCAN_AGAIN;
    atomicAdd(&counts.abandoned, 1);
  }
}

// Grid: [blocks][queries]. Keeps the candidates that reach the raised threshold by both of their codes. Then all the
// blocks together test those that were spilled, and scan the round's tiles for each query that `raise_threshold` listed.
KERNEL void __launch_bounds__(TILE_ROWS, 5) test_candidates(FirstPass job) {
  const Search& search = job.search;
  const u32 count = job.states[blockIdx.y].chosen, spilled = *job.spill.count <= job.spill.room ? *job.spill.count : 0;
  const u32 listed = min(search.signals->overflows[job.round], job.overflows_max);
  const u32 block = blockIdx.y * gridDim.x + blockIdx.x, blocks = gridDim.x * gridDim.y;
  u32 tested = 0;
  auto test = [&](u32 query, u64 key) {
    const PreparedQuery prepared = search.prepared[query];
    if (prepared.route != SCANNED || key_value(key) < prepared.threshold) return;
    tested++;
    const float bound = bound_of_row(search, query, prepared.terms, key_row(key));
    if (bound >= prepared.threshold) add_survivor(search, query, bound, key_row(key));
  };
#pragma unroll 1
  for (u32 at = blockIdx.x * TILE_ROWS + threadIdx.x; at < count; at += gridDim.x * TILE_ROWS) test(blockIdx.y, search.scored_of(blockIdx.y)[at]);
#pragma unroll 1
  for (u32 at = block * TILE_ROWS + threadIdx.x; at < spilled; at += blocks * TILE_ROWS) {
    const u64 entry = job.spill.entries[at];
    if (const u32 query = score_bits(entry & Spill::QUERY_BITS); job.states[query].chosen > 0) test(query, entry | Spill::QUERY_BITS);
  }
  if (tested = warp_sum(tested); tested > 0 && lane() == 0) atomicAdd(&search.signals->counts.full_codes, tested);
#pragma unroll 1
  for (u32 item = block; item < listed * (job.end_tile - job.first_tile); item += blocks)
    scan_by_levels<1>(job, search.fallbacks[item % listed], job.first_tile + item / listed);
}
