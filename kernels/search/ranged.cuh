// A search in which each query brings its own table and its own ranges of rows: a small collection, or one tenant.
//
// Each query has a `Search` to itself, in which it is query 0, and room for a key for each of its rows. So it needs no
// sample, and nothing can overflow.
#pragma once
#include "scan/scattered.cuh"
#include "search/mask.cuh"
#include "search/prepare.cuh"
#include "search/rescore.cuh"

// It lies in one segment. A warp takes one word of the bitmap of rows at a time, and `first_turn` counts the words that
// the query's earlier ranges touch.
struct RowRange {
  u32 first;
  u32 end;
  u32 first_turn;
};

struct RangeList {
  const RowRange* ranges;
  u32 count;
  u32 turns;
  u32 mask;
  u32 unused;
};

struct Ranged {
  const Search* searches;
  const RangeList* lists;
  // A scan serves the queries of `mask_count` masks, whose columns are on the device now.
  const Mask* masks;
  u32 first_mask;
  u32 mask_count;
  u32 first_query;
  u32 unused;
};
static_assert(sizeof(RowRange) == 12 && sizeof(RangeList) == 24 && sizeof(Ranged) == 40, "");

// A block copies a query's search to shared memory, where reading it takes few registers.
DEVICE const Search& own_search(const Ranged& job, u32 query) {
  __shared__ Search search;
  const char* from = reinterpret_cast<const char*>(job.searches + query);
  if (threadIdx.x < sizeof(Search)) reinterpret_cast<char*>(&search)[threadIdx.x] = from[threadIdx.x];
  __syncthreads();
  return search;
}
static_assert(sizeof(Search) <= 256, "the smallest block has a thread for each byte");

// One block for each query.
KERNEL void __launch_bounds__(256) prepare_ranged(Ranged job) { prepare_query(own_search(job, blockIdx.x), 0); }

DEVICE RowRange range_of_turn(const RangeList& list, u32 turn) {
  u32 at = 0;
  for (u32 left = list.count; left > 1; left -= left / 2)
    if (list.ranges[at + left / 2].first_turn <= turn) at += left / 2;
  return list.ranges[at];
}

// Grid: [blocks][queries], with a thread for each row. Dynamic shared memory holds the deepest filter's stack for each
// thread. Every row that is live and passes the filter becomes a survivor, unless its bound is under the query's floor.
KERNEL void __launch_bounds__(TILE_ROWS) scan_ranges(Ranged job) {
  extern __shared__ uint4 dynamic_shared[];
  const RangeList list = job.lists[job.first_query + blockIdx.y];
  if (list.mask - job.first_mask >= job.mask_count || blockIdx.x * warps() >= list.turns) return;
  const Search& search = job.searches[job.first_query + blockIdx.y];
  const Mask mask = job.masks[list.mask - job.first_mask];
  const PreparedQuery prepared = search.prepared[0];
  // A query under Manhattan has no code, so all its rows are rescored.
  if (prepared.route != SCANNED && prepared.route != FALLBACK) return;
#pragma unroll 1
  for (u32 turn = blockIdx.x * warps() + warp(); turn < list.turns; turn += gridDim.x * warps()) {
    const RowRange range = range_of_turn(list, turn);
    const u32 word = range.first / LANES + turn - range.first_turn, row = word * LANES + lane();
    bool is_kept = row >= range.first && row < range.end && word < mask.live_words && mask.live[word] >> lane() & 1;
    if (is_kept && mask.step_count > 0) {
      const u32 label = search.table.label(row);
      auto test = [&](const Step& step) { return u32(passes_test(step, step.op, label)); };
      is_kept = run_program(mask, reinterpret_cast<u32*>(dynamic_shared), test) & 1;
    }
    float bound = infinity();
    if (is_kept && prepared.route == SCANNED) bound = bound_of_row(search, 0, prepared.terms, row);
    is_kept = is_kept && bound >= prepared.threshold;
    const u32 kept = vote(is_kept);
    const u32 first_slot = from_lane(lane() == 0 && kept ? atomicAdd(&search.states[0].survivors, __popc(kept)) : 0, 0);
    if (is_kept) search.survivors[first_slot + __popc(kept & ((1u << lane()) - 1))] = make_key(bound, row);
  }
}

// One block for each query. Rescores the survivors that may be in the top k, and writes the hits.
KERNEL void __launch_bounds__(512, 1) finish_ranged(Ranged job) {
  const Search& search = own_search(job, blockIdx.x);
  const u32 route = search.prepared[0].route == FALLBACK ? u32(DIRECT) : search.prepared[0].route;
  if (route > DIRECT) {
    if (threadIdx.x == 0) search.outcomes[0] = {0, route, 0};
    return;
  }
  const QueryState state = search.states[0];
  const Scored scored = rescore_best_first(search, 0, state, route, search.specs[0].k);
  __syncthreads();
  write_top_k(search, 0, scored.count, scored.top, route, scored.count);
}
