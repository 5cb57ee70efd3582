// Products for a thread that reads one row's code by itself, wherever that lies.
#pragma once
#include "rows/codes.cuh"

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

// The bound of a row's full code, for a query with these terms.
DEVICE float bound_of_row(const Search& search, u32 query, float4 query_terms, u32 row) {
  const Table& table = search.table;
  const Segment segment = table.segment(row);
  const float4 terms = segment.terms(table.shape)[table.place(row)];
  int sums[1] = {};
  add_chunks<12>(segment.code(table.shape, table.place(row)), search.code_of(query), search.query_tile, 0, table.shape.chunks(), sums);
  return upper_bound(sums[0], terms, query_terms);
}
