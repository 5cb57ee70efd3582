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
  u32 stages;  // These three are for hopper.cu.
  u32 keeps_queries;
  u32 shares_rows;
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

// For grids with a thread block for each block of work.
template <u32 QUERIES> DEVICE Block own_block(const Search& search, bool is_sample) {
  const u32 query_tiles = (search.queries + QUERIES - 1) / QUERIES;
  return find_block(search, is_sample, blockIdx.x % query_tiles * QUERIES, blockIdx.x / query_tiles);
}

// Where a row, or one of the four scores, of a sampled tile goes.
DEVICE u32 sample_entry(const Search& search, const Block& block, u32 index) {
  return block.turn * search.sample_width + index;
}

DEVICE bool samples_every_row(const Search& search) { return search.sample_width == TILE_ROWS; }
