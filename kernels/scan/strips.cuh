// The scan through a library's matrix product, one strip of tiles at a time. `untile_strip` lays a strip's codes out
// row by row, the library multiplies them by the queries, and `strip_epilogue` tests the products as any scan does.
//
// The search's query_tile is 1, so the queries' codes are row by row already.
#pragma once
#include "scan/dp4a.cuh"

constexpr u32 UNTILE_CHUNKS = 4, EPILOGUE_QUERIES = 16;

struct StripScan {
  Search search;
  uint4* codes;         // [row of the strip][chunk]. An empty tile's part is left as it was, and its products unread.
  const int* products;  // [query][row of the strip]
  u32 first_turn;
  u32 turns;
  u32 is_sample;
  u32 unused;
};
static_assert(sizeof(StripScan) == sizeof(Search) + 32, "");

// Grid: [turns][chunks / UNTILE_CHUNKS]. Four threads take 64 bytes of a row, so that loads and stores both fill lines.
KERNEL void __launch_bounds__(UNTILE_CHUNKS * TILE_ROWS) untile_strip(StripScan job) {
  const Block block = find_block(job.search, job.is_sample, 0, job.first_turn + blockIdx.x);
  if (!job.search.signals->needs_scan || block.is_empty()) return;
  const u32 row = threadIdx.x / UNTILE_CHUNKS, chunk = blockIdx.y * UNTILE_CHUNKS + threadIdx.x % UNTILE_CHUNKS;
  job.codes[u64(blockIdx.x * TILE_ROWS + row) * job.search.table.shape.chunks() + chunk] =
      load_once(block.row_codes + chunk * TILE_ROWS + row);
}

// Grid: [turns][queries / EPILOGUE_QUERIES], with products for all of the last group. One thread for each row.
KERNEL void __launch_bounds__(TILE_ROWS) strip_epilogue(StripScan job) {
  const Block block = find_block(job.search, job.is_sample, blockIdx.y * EPILOGUE_QUERIES, job.first_turn + blockIdx.x);
  if (!job.search.signals->needs_scan || block.is_empty()) return;
  int sums[EPILOGUE_QUERIES];
#pragma unroll
  for (u32 q = 0; q < EPILOGUE_QUERIES; q++)
    sums[q] = job.products[(u64(block.first_query + q) * job.turns + blockIdx.x) * TILE_ROWS + threadIdx.x];
  row_epilogue(job.search, job.is_sample, block, block.row_terms[threadIdx.x], sums);
}
