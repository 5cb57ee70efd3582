// A faster epilogue, for a scan whose warps keep their queries from tile to tile.
//
// It tests a looser bound, in units of the query's scale, without reading which rows are allowed. Rows that pass wait
// in a backlog in shared memory, so that the latency of the bitmap and of the atomics is paid once in many tiles. A
// tile that does not suit this goes to the general Epilogue.
#pragma once
#include "common/hopper.cuh"
#include "scan/epilogue.cuh"

// Each entry is one lane's rows of one tile for one query.
struct Backlog {
  static constexpr u32 ROOM = 192;

  u32 kept[ROOM];
  float best[ROOM];
  u32 source[ROOM];  // The tile, two bits for the lane's query, and five for the lane.
};

// A warp finds the greatest norms among each lane's rows of a full tile, and returns whether the tile suits the fast
// epilogue. It does not if some row's norms are far below those, since that row would then pass too often.
DEVICE bool suits_fast_epilogue(const float4* row_terms, float2& worst) {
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

template <u32 M> struct FastEpilogue {
  using General = Epilogue<M, TILE_WORDS>;
  static constexpr u32 QUERIES = General::QUERIES;
  // Warps wait for each other at every tile, so they all clear their backlogs together, after this many.
  static constexpr u32 CLEARING_TILES = 16;

  General general;
  Backlog& backlog;
  float inverse_scales[QUERIES];
  // Whether the queries suit the fast epilogue at all, and whether the last tile took it.
  bool suits_queries, was_fast;
  u32 length, tiles_waited;

  // The limits here and in `suits_fast_epilogue` keep every term of `run` far from overflow, and its margins from
  // underflow.
  DEVICE void load_queries() {
    general.load_queries();
    bool suits = !general.is_sample;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const float4 terms = general.terms[q];
      inverse_scales[q] = inverse_of(terms.x);
      const float size = (fabsf(terms.y) + terms.z + terms.w + 1e-15f * fabsf(general.thresholds[q])) * inverse_scales[q];
      suits &= !general.allowed[q] | ((terms.x > 1e-15f) & (terms.x < 1e7f) & (size < 1e15f));
    }
    suits_queries = !vote(!suits);
  }

  // Returns whether a block takes the fast epilogue, and otherwise prepares the general one. It needs no products yet.
  DEVICE bool get_ready(const Block& block, bool suits_rows) {
    const bool must_clear = (++tiles_waited % CLEARING_TILES == 0) | (length + QUERIES * LANES > Backlog::ROOM);
    if (was_fast & suits_rows & !must_clear) return true;
    if (!was_fast) general.write_survivors();
    if (must_clear & (length > 0)) clear_backlog();
    if (was_fast & suits_rows) return true;
    general.load_allowed(block);
    return was_fast = !vote(!(general.take_allowed_bits() & suits_queries & suits_rows));
  }

  DEVICE void finish() {
    if (!was_fast) general.write_survivors();
    clear_backlog();
  }

  DEVICE void run(const Block& block, const int (&sums)[M][4 * TILE_WORDS][4], const float4* row_terms, float2 worst) {
    u32 is_under[QUERIES] = {};
    int most[QUERIES] = {};  // Floats that are not negative order as their bits do.
    float bias_factors[QUERIES], rest[QUERIES];
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      bias_factors[q] = general.terms[q].y * inverse_scales[q];
      rest[q] = general.worst_minus_threshold(q, worst) * inverse_scales[q];
    }
#pragma unroll
    for (int bit = 30; bit >= 0; bit -= 2) {
      const float4 rows[2] = {row_terms[general.row(bit)], row_terms[general.row(bit + 1)]};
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
      const u32 kept = general.allowed[q] ? ~is_under[q] : 0, keepers = vote(kept);
      const float best = fmaf(__int_as_float(most[q]), general.terms[q].x, general.thresholds[q]);
      const u32* to = backlog.kept + length + __popc(keepers & ((1u << lane()) - 1));
      store_unless_zero<sizeof(backlog.kept)>(to, kept, __float_as_uint(best), block.tile << 7 | q << 5 | lane());
      length += __popc(keepers);
    }
  }

  // Adds the backlog's allowed rows to the survivors. Disallowed rows may have raised `best`, so if there are many of
  // them the next tile takes the general epilogue.
  DEVICE void clear_backlog() {
    constexpr u32 AT_ONCE = 2;
    const Search& search = general.search;
    bool is_sparse = false;
    sync_warp();
#pragma unroll 1
    for (u32 start = lane(); start < length; start += AT_ONCE * LANES) {
      u32 sources[AT_ONCE], queries[AT_ONCE], kept[AT_ONCE], slots[AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) {
        const u32 at = min(start + i * LANES, length - 1), source = backlog.source[at];
        sources[i] = source, queries[i] = general.query(source >> 5 & 3, source % LANES);
        const u32 is_allowed = General::allowed_bits(General::allowed_words_of(search.prepared[queries[i]].allowed, source >> 7, 0), source % LANES);
        is_sparse |= __popc(is_allowed) < 16;
        kept[i] = start + i * LANES < length ? backlog.kept[at] & is_allowed : 0;
      }
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) slots[i] = claim(&search.states[queries[i]].survivors, __popc(kept[i]));
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++)
        if (kept[i]) general.write_rows(queries[i], slots[i], backlog.best[start + i * LANES], sources[i] >> 7, kept[i], sources[i] % LANES);
    }
    sync_warp();
    was_fast &= !vote(is_sparse);
    length = 0;
  }
};
