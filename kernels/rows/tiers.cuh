// For segments whose vectors lie in host memory: caching those that are read often.
#pragma once
#include "rows/codes.cuh"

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
