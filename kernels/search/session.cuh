// The extra steps of a search from a session: apply another process's exclusion bitmap, and write ids and scores for
// it.
//
// That process may write to the shared buffer at any time. So `bitmap` is read once for each row, nothing read from
// it becomes an address, and the four results are only written.
#pragma once
#include "common/types.cuh"

// A label's integer id.
struct IdMap {
  const u64* column;  // If it is null, each id exceeds its label by `offset`.
  u64 offset;

  DEVICE u64 of(u32 label) const { return column ? column[label] : offset + label; }
};

struct ExcludeIds {
  Table table;
  IdMap ids;
  const u32* bitmap;
  u64 bits;
  u32* allowed;
  u32* allowed_count;
};

enum Status : u32 { ANSWERED, TRUNCATED, QUERY_NOT_FINITE, QUERY_TOO_LARGE, QUERY_ZERO };

struct SessionResults {
  IdMap ids;
  const Outcome* outcomes;
  const Hit* hits;  // [query][ranked]
  Outcome* reported;  // The host's copy of the outcomes, for its metrics.
  u64* out_ids;       // [query][k]
  float* out_scores;  // [query][k]
  u32* out_counts;
  u32* out_statuses;
  u32 ranked;
  u32 offset;
  u32 k;
  u32 unused;
};
static_assert(sizeof(ExcludeIds) == 80 && sizeof(SessionResults) == 88, "");

// One block for each tile, with one thread for each row.
KERNEL void __launch_bounds__(TILE_ROWS) exclude_ids(ExcludeIds job) {
  const u32 row = blockIdx.x * TILE_ROWS + threadIdx.x, allowed = job.allowed[row / 32];
  bool leaves = false;
  if (allowed >> lane() & 1) {
    const u64 id = job.ids.of(job.table.label(row));
    leaves = id < job.bits && job.bitmap[id / 32] >> id % 32 & 1;
  }
  const u32 leaving = vote(leaves);
  if (lane() == 0 && leaving != 0) {
    job.allowed[row / 32] = allowed & ~leaving;
    atomicAdd(job.allowed_count, 0u - __popc(leaving));
  }
}

// Grid: [ranks][queries]. Places past a query's count get the greatest id and NaN.
KERNEL void write_session_results(SessionResults job) {
  const u32 query = blockIdx.y, rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank >= job.k) return;
  const Outcome outcome = job.outcomes[query];
  const u32 beyond_offset = max(outcome.count, job.offset) - job.offset, count = min(beyond_offset, job.k);
  u64 id = ~u64(0);
  float score = __uint_as_float(0x7fc00000);
  if (rank < count) {
    const Hit hit = job.hits[u64(query) * job.ranked + job.offset + rank];
    id = job.ids.of(hit.label), score = hit.score;
  }
  job.out_ids[u64(query) * job.k + rank] = id;
  job.out_scores[u64(query) * job.k + rank] = score;
  if (rank > 0) return;
  job.reported[query] = outcome;
  job.out_counts[query] = count;
  job.out_statuses[query] = outcome.route == NOT_FINITE  ? QUERY_NOT_FINITE
                            : outcome.route == TOO_LARGE ? QUERY_TOO_LARGE
                            : outcome.route == ZERO      ? QUERY_ZERO
                            : beyond_offset > job.k      ? TRUNCATED
                                                         : ANSWERED;
}
