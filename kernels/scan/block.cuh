// Steps 2 and 4 of a search: int8 products of queries and rows, over a sample and then over every tile. This file has
// what all the scan kernels share.
//
// Work comes in blocks of one tile of rows and one tile of queries. Blocks that share rows run together, so
// the rows come from device memory once. No score matrix is written: the sample keeps four scores a tile,
// unless k is so large that it needs them all, and the scan keeps only rows whose bound reaches the threshold.
#pragma once
#include "rows/codes.cuh"

struct Scan {
  Search search;
  u32 is_sample;
  u32 blocks;  // Of work. A scan that seldom has any to do is launched with fewer thread blocks.
  u32 stages;  // These three are for hopper.cu.
  u16 keeps_queries;
  u16 shares_rows;
};
static_assert(sizeof(Scan) == sizeof(Search) + 16, "");

struct Block {
  u32 first_query;
  u32 turn;  // Which of the sampled tiles, or of the scanned ones.
  u32 tile;
  const uint4* row_codes;
  const float4* row_terms;
  const uint4* query_codes;
  bool is_full;  // If not, the codes of its last rows were never written.

  DEVICE bool is_empty() const { return !row_codes; }
};

DEVICE Block find_block(const Search& search, bool is_sample, u32 first_query, u32 turn) {
  const Table& table = search.table;
  Block block = {first_query, turn, is_sample ? search.sampled_tile(turn) : search.first_tile + turn};
  block.query_codes = search.codes + first_query * table.shape.chunks();
  if (block.tile >= table.tiles) return block;
  const Segment segment = table.segment(block.tile * TILE_ROWS);
  const u32 place = table.place(block.tile * TILE_ROWS);
  if (place >= segment.rows) return block;
  const Shape stored = {0, search.stored_bytes};
  block.row_codes = segment.codes() + u64(place) * stored.chunks();
  block.row_terms = segment.terms(stored) + place;
  block.is_full = place + TILE_ROWS <= segment.rows;
  return block;
}

// A thread block visits every gridDim.x-th block of work that has rows, if any query is to be scanned.
template <u32 QUERIES, class Visit> DEVICE void for_own_blocks(const Scan& job, Visit visit) {
  const u32 query_tiles = (job.search.queries + QUERIES - 1) / QUERIES;
#pragma unroll 1
  for (u32 at = blockIdx.x; at < job.blocks; at += gridDim.x) {
    const Block block = find_block(job.search, job.is_sample, at % query_tiles * QUERIES, at / query_tiles);
    if (!job.search.signals->needs_scan) return;
    if (!block.is_empty()) visit(block);
  }
}

// Writes a survivor to each slot from `slot` on, one for each of `bits`, whose row `row_of` gives. Those that the query has
// no room for are spilled, if they may be.
template <class RowOf> DEVICE void store_survivors(const Search& search, u32 query, u32 slot, float bound, u32 bits, RowOf row_of) {
#pragma unroll 1
  for (; bits && slot < search.survivors_max; bits &= bits - 1) search.survivors_of(query)[slot++] = make_key(bound, row_of(__ffs(bits) - 1));
  if (!bits || slot >= search.spill.slots_max) return;
#pragma unroll 1
  for (slot = atomicAdd(search.spill.count, __popc(bits)); bits && slot < search.spill.room; bits &= bits - 1)
    search.spill.entries[slot++] = (make_key(bound, row_of(__ffs(bits) - 1)) & ~Spill::QUERY_BITS) | u64(query) << 32;
}

// Where a row, or one of the four scores, of a sampled tile goes.
DEVICE u32 sample_entry(const Search& search, const Block& block, u32 index) {
  return block.turn * search.sample_width + index;
}

DEVICE bool samples_every_row(const Search& search) { return search.sample_width == TILE_ROWS; }
