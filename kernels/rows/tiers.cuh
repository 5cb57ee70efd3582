// For segments whose vectors lie in host memory: reading fewer of them, and caching those that are read often.
#pragma once
#include "rows/codes.cuh"

// Grid: [blocks][queries], with a thread for each row that `prepare` listed. Gives it the bound that a scan would,
// so that `rescore` fetches only the few rows that may be in the top k.
KERNEL void __launch_bounds__(256) bound_listed(Search search) {
  const u32 query = blockIdx.y;
  const PreparedQuery prepared = search.prepared[query];
  if (prepared.route != DIRECT) return;
  const Table& table = search.table;
  const u32 chunks = table.shape.chunks(), stride = search.query_tile, count = search.states[query].survivors;
  const uint4* query_code = search.code_of(query);
  u64* listed = search.survivors_of(query);
  for (u32 at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    const u32 row = key_row(listed[at]), place = table.place(row);
    const Segment segment = table.segment(row);
    const uint4* code = segment.code(table.shape, place);
    int sum = 0;
#pragma unroll 4
    for (u32 chunk = 0; chunk < chunks; chunk++)
      sum = dot_chunk(load_once(code + chunk * TILE_ROWS), __ldg(query_code + chunk * stride), sum);
    const float bound = upper_bound(sum, segment.terms(table.shape)[place], prepared.terms);
    listed[at] = bound >= prepared.threshold ? make_key(bound, row) : 0;
  }
}

struct RescoredReport {
  const QueryState* states;
  const u64* scored;
  u32* rows;  // [query][blockDim.x], padded with ~0.
  u32 capacity;
  u32 unused;
};
static_assert(sizeof(RescoredReport) == 32, "");

// One block for each query. Reports some of the rows that it rescored, from which the host chooses rows to cache.
KERNEL void report_rescored(RescoredReport job) {
  const u32 query = blockIdx.x, at = threadIdx.x;
  const u64 key = at < job.states[query].rescored ? job.scored[u64(query) * job.capacity + at] : 0;
  job.rows[query * blockDim.x + at] = key_row(key);
}

struct Transfer {
  const char* from;
  char* to;
  u64 bytes;
};

struct CacheCopy {
  const Transfer* transfers;
  u64 count;
};
static_assert(sizeof(Transfer) == 24 && sizeof(CacheCopy) == 16, "");

// Copies vectors into the cache. One warp for each.
KERNEL void copy_to_cache(CacheCopy job) {
  const u32 i = blockIdx.x * warps() + warp();
  if (i >= job.count) return;
  const Transfer transfer = job.transfers[i];
  copy_vector(transfer.to, transfer.from, u32(transfer.bytes));
}

struct Pointer {
  u64* entry;
  u64 address;
};

struct CachePointers {
  const Pointer* pointers;  // Or null, to clear `count` entries from `first` on.
  u64* first;
  u64 count;
};
static_assert(sizeof(Pointer) == 16 && sizeof(CachePointers) == 24, "");

// Sets entries of segments' `cached` arrays. One thread for each.
KERNEL void set_cache_pointers(CachePointers job) {
  const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= job.count) return;
  if (job.pointers) *job.pointers[i].entry = job.pointers[i].address;
  else job.first[i] = 0;
}
