// The quickest way to sift, for a scan whose warps keep their queries from tile to tile.
//
// It tests a looser bound, in units of the query's scale, and reads no open bits. What passes waits in shared memory,
// so that the latency of those bits and of the atomics is paid once in many tiles. A tile that does not suit all this
// is left to the Sifter.
#pragma once
#include "hopper.cuh"
#include "sifter.cuh"

// Each entry is one lane's rows of one tile for one query.
struct Backlog {
  static constexpr u32 ROOM = 192;

  u32 kept[ROOM];
  float best[ROOM];
  u32 source[ROOM];  // The tile, two bits for the lane's query, and five for the lane.
};

// A warp finds the greatest norms among each lane's rows of a full tile. No row may have norms so far below them that it
// would often pass for that reason alone.
DEVICE bool suits_skimming(const float4* row_terms, float2& worst) {
  float2 least = {infinity(), infinity()};
  worst = {0, 0};
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    // Eight lanes have the same rows, and each reads four of them, in an order that keeps to different banks.
    const float4 terms = row_terms[i / 2 * 2 * LANES + 2 * lane() + (i + lane() / 4) % 2];
    worst = {fmaxf(worst.x, terms.z), fmaxf(worst.y, terms.w)};
    least = {fminf(least.x, terms.z), fminf(least.y, terms.w)};
  }
#pragma unroll
  for (u32 distance = 4; distance < LANES; distance *= 2)
    worst = {fmaxf(worst.x, from_partner(worst.x, distance)), fmaxf(worst.y, from_partner(worst.y, distance))};
  const bool is_even = (4 * least.x >= worst.x) & (4 * least.y >= worst.y);
  return !vote(!(is_even & (worst.y > 1e-15f) & (worst.x + worst.y < 1e9f)));
}

template <u32 M> struct Skimmer {
  using Own = Sifter<M, TILE_WORDS>;
  static constexpr u32 QUERIES = Own::QUERIES;
  // Warps wait for each other at every tile, so they all clear their backlogs together, after this many.
  static constexpr u32 CLEARING_TILES = 16;

  Own sifter;
  Backlog& backlog;
  float inverse_scales[QUERIES];
  // Whether the queries can be skimmed at all, and whether the last tile was.
  bool suits_queries, has_skimmed;
  u32 length, tiles_waited;

  // The limits here and in `suits_skimming` keep every term of `skim` far from overflow, and its margins from underflow.
  DEVICE void load_queries() {
    sifter.load_queries();
    bool suits = !sifter.is_sample;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const float4 terms = sifter.terms[q];
      inverse_scales[q] = inverse_of(terms.x);
      const float size = (fabsf(terms.y) + terms.z + terms.w + 1e-15f * fabsf(sifter.cuts[q])) * inverse_scales[q];
      suits &= !sifter.open[q] | ((terms.x > 1e-15f) & (terms.x < 1e7f) & (size < 1e15f));
    }
    suits_queries = !vote(!suits);
  }

  // Says whether to skim a block, and otherwise gets the sifter ready for it. This needs no products yet.
  DEVICE bool get_ready(const Block& block, bool suits_rows) {
    const bool must_clear = (++tiles_waited % CLEARING_TILES == 0) | (length + QUERIES * LANES > Backlog::ROOM);
    if (has_skimmed & suits_rows & !must_clear) return true;
    if (!has_skimmed) sifter.write_survivors();
    if (must_clear & (length > 0)) clear_backlog();
    if (has_skimmed & suits_rows) return true;
    sifter.load_open(block);
    return has_skimmed = !vote(!(sifter.spread_open() & suits_queries & suits_rows));
  }

  DEVICE void finish() {
    if (!has_skimmed) sifter.write_survivors();
    clear_backlog();
  }

  DEVICE void skim(const Block& block, const int (&sums)[M][4 * TILE_WORDS][4], const float4* row_terms, float2 worst) {
    u32 is_under[QUERIES] = {};
    int most[QUERIES] = {};  // Floats that are not negative order as their bits do.
    float bias_factors[QUERIES], rest[QUERIES];
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      bias_factors[q] = sifter.terms[q].y * inverse_scales[q];
      rest[q] = sifter.worst_less_cut(q, worst) * inverse_scales[q];
    }
#pragma unroll
    for (int bit = 30; bit >= 0; bit -= 2) {
      const float4 rows[2] = {row_terms[sifter.row(bit)], row_terms[sifter.row(bit + 1)]};
      const u32 n = bit % 8 * 2 + bit / 8;
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++) {
        int excess[2];
#pragma unroll
        for (int c = 1; c >= 0; c--) {
          const float product = float(sums[q / 2][n][q % 2 * 2 + c]);
          excess[c] = __float_as_int(fmaf(product, rows[c].x, fmaf(bias_factors[q], rows[c].y, rest[q])));
          is_under[q] = append_sign(is_under[q], excess[c]);
        }
        most[q] = max(most[q], max(excess[0], excess[1]));
      }
    }
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const u32 kept = sifter.open[q] ? ~is_under[q] : 0, keepers = vote(kept);
      const float best = fmaf(__int_as_float(most[q]), sifter.terms[q].x, sifter.cuts[q]);
      const u32* to = backlog.kept + length + __popc(keepers & ((1u << lane()) - 1));
      store_unless_zero<sizeof(backlog.kept)>(to, kept, __float_as_uint(best), block.tile << 7 | q << 5 | lane());
      length += __popc(keepers);
    }
  }

  // Makes survivors of the backlog's open rows. Closed rows may have raised `best`, so many of them end the skimming.
  DEVICE void clear_backlog() {
    constexpr u32 AT_ONCE = 2;
    const Search& search = sifter.search;
    bool is_sparse = false;
    sync_warp();
#pragma unroll 1
    for (u32 start = lane(); start < length; start += AT_ONCE * LANES) {
      u32 sources[AT_ONCE], queries[AT_ONCE], kept[AT_ONCE], slots[AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) {
        const u32 at = min(start + i * LANES, length - 1), source = backlog.source[at];
        sources[i] = source, queries[i] = sifter.query(source >> 5 & 3, source % LANES);
        const u32 is_open = Own::open_bits(Own::open_words_of(search.probes[queries[i]].open, source >> 7, 0), source % LANES);
        is_sparse |= __popc(is_open) < 16;
        kept[i] = start + i * LANES < length ? backlog.kept[at] & is_open : 0;
      }
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) slots[i] = claim(&search.tallies[queries[i]].survivors, __popc(kept[i]));
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++)
        if (kept[i]) sifter.write_rows(queries[i], slots[i], backlog.best[start + i * LANES], sources[i] >> 7, kept[i], sources[i] % LANES);
    }
    sync_warp();
    has_skimmed &= !vote(is_sparse);
    length = 0;
  }
};
