// Steps 2 and 4 of a search: int8 products of queries and rows, over a sample and then over every tile.
// This is what the three kinds of scan kernel share.
//
// Work comes in blocks of one tile of rows and one tile of queries. Blocks that share rows run together, so
// the rows come from device memory once. No score matrix is written: the sample keeps four scores a tile,
// unless k is so large that it needs them all, and the scan keeps only rows whose bound reaches the cut.
#pragma once
#include "bound.cuh"

struct Scan {
  Search search;
  u32 is_sample;
  u32 stages;  // These two are for scan_wgmma.
  u32 keeps_queries;
  u32 unused;
};
static_assert(sizeof(Scan) == 216, "");

struct Block {
  u32 first_query;
  u32 turn;  // Which of the sampled tiles, or which tile.
  u32 tile;
  const uint4* row_codes;
  const float4* row_terms;
  const uint4* query_codes;

  DEVICE bool is_empty() const { return !row_codes; }
};

DEVICE Block find_block(const Search& search, bool is_sample, u32 first_query, u32 turn) {
  const Table& table = search.table;
  Block block = {first_query, turn, is_sample ? search.sampled_tile(turn) : turn};
  block.query_codes = search.codes + first_query * table.shape.chunks();
  if (block.tile >= table.tiles) return block;
  const Segment segment = table.segment(block.tile * TILE_ROWS);
  const u32 place = table.place(block.tile * TILE_ROWS);
  if (place >= segment.rows) return block;
  block.row_codes = segment.codes() + u64(place) * table.shape.chunks();
  block.row_terms = segment.terms(table.shape) + place;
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

// One lane's share of the products from tensor cores, and what it does with them.
//
// A warp has M matrices of 16 queries by WORDS words of rows. In each, a lane holds queries lane / 4 + {0, 8}
// and rows 8n + 2 * (lane % 4) + {0, 1}. A lane describes its rows for one query by one word, in which bit
// 8j + 2w + c stands for row 32w + 8j + 2 * (lane % 4) + c.
template <u32 M, u32 WORDS> struct Sifter {
  static constexpr u32 QUERIES = 2 * M;

  const Search& search;
  const bool is_sample;
  const u32 first_query, first_word, matrix_stride;
  float4 terms[QUERIES];
  float cuts[QUERIES];
  const u32* open[QUERIES];  // Null for a query that is not being sieved.
  u32 open_words[QUERIES][WORDS];
  // What the last sifting found.
  u32 tile, kept[QUERIES], slots[QUERIES];
  float best[QUERIES];

  DEVICE u32 query(u32 q) const { return first_query + q / 2 * matrix_stride + q % 2 * 8 + lane() / 4; }
  DEVICE static u32 bit(u32 n, u32 c) { return n % 4 * 8 + n / 4 * 2 + c; }
  DEVICE u32 row(u32 bit) const { return (first_word + bit % 8 / 2) * 32 + bit / 8 * 8 + lane() % 4 * 2 + bit % 2; }

  DEVICE void load_queries() {
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const Probe probe = search.probes[min(query(q), search.queries - 1)];
      terms[q] = is_sample ? doubting(search, probe.terms) : probe.terms;
      cuts[q] = is_sample ? -infinity() : probe.cut;
      open[q] = query(q) < search.queries && probe.route == SIEVE ? probe.open : nullptr;
    }
  }

  DEVICE void load_open(const Block& block) {
    struct alignas(4 * WORDS) Words { u32 at[WORDS]; };
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const Words words = open[q] ? *reinterpret_cast<const Words*>(open[q] + block.tile * TILE_WORDS + first_word) : Words{};
#pragma unroll
      for (u32 w = 0; w < WORDS; w++) open_words[q][w] = words.at[w];
    }
  }

  // Calls visit(q, bit, bound) for each product.
  template <class Visit> DEVICE void for_each_bound(const int (&sums)[M][4 * WORDS][4], const float4* row_terms, Visit visit) const {
#pragma unroll
    for (u32 n = 0; n < 4 * WORDS; n++) {
#pragma unroll
      for (u32 c = 0; c < 2; c++) {
        const float4 of_row = row_terms[row(bit(n, c))];
#pragma unroll
        for (u32 q = 0; q < QUERIES; q++) visit(q, bit(n, c), upper_bound(sums[q / 2][n][q % 2 * 2 + c], of_row, terms[q]));
      }
    }
  }

  // A lane's survivors for one query all get the highest of their bounds. There is seldom more than one, and
  // so the test needs no branches, and the products no indexing.
  DEVICE void sift(const Block& block, const int (&sums)[M][4 * WORDS][4], const float4* row_terms) {
    u32 is_open[QUERIES] = {};
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      kept[q] = 0, best[q] = -infinity();
#pragma unroll
      for (u32 w = 0; w < WORDS; w++) is_open[q] |= (open_words[q][w] >> lane() % 4 * 2 & 0x03030303) << 2 * w;
    }
    if (is_sample && samples_every_row(search)) {
      return for_each_bound(sums, row_terms, [&](u32 q, u32 bit, float bound) {
        if (open[q]) search.sample_of(query(q))[sample_entry(search, block, row(bit))] = is_open[q] >> bit & 1 ? ordered(bound) : 0;
      });
    }
    for_each_bound(sums, row_terms, [&](u32 q, u32 bit, float bound) { keep_if_reached(bound, cuts[q], is_open[q], 1u << bit, kept[q], best[q]); });
    if (is_sample) return write_sample(block);
    tile = block.tile;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) slots[q] = claim(&search.tallies[query(q)].survivors, __popc(kept[q]));
  }

  DEVICE void write_sample(const Block& block) const {
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      u32 entry = kept[q] ? ordered(best[q]) : 0;
#pragma unroll
      for (u32 distance = WORDS; distance < 4; distance *= 2) entry = max(entry, from_partner(entry, distance));
      if (open[q] && lane() % 4 < WORDS) search.sample_of(query(q))[sample_entry(search, block, first_word + lane() % 4)] = entry;
    }
  }

  // Fills the slots that the last sifting claimed. Other work in between hides the latency of the atomics.
  DEVICE void write_survivors() {
    if (is_sample) return;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
#pragma unroll 1
      for (u32 left = kept[q]; left && slots[q] < search.capacity; left &= left - 1)
        search.survivors_of(query(q))[slots[q]++] = make_key(best[q], tile * TILE_ROWS + row(__ffs(left) - 1));
    }
  }
};
