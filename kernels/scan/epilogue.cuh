// The epilogue of the tensor-core scans: turns products into bounds, and keeps the rows whose bounds reach the
// threshold.
#pragma once
#include "scan/block.cuh"

// One lane's part of the epilogue.
//
// A warp has M matrices of 16 queries by WORDS words of rows. In each, a lane holds queries lane / 4 + {0, 8}
// and rows 8n + 2 * (lane % 4) + {0, 1}. A lane describes its rows for one query by one word, in which bit
// 8j + 2w + c stands for row 32w + 8j + 2 * (lane % 4) + c.
template <u32 M, u32 WORDS> struct Epilogue {
  static constexpr u32 QUERIES = 2 * M;

  struct alignas(4 * WORDS) Words {
    u32 at[WORDS];
  };

  const Search& search;
  const bool is_sample;
  const u32 first_query, first_word, matrix_stride;
  float4 terms[QUERIES];
  float thresholds[QUERIES];
  const u32* allowed[QUERIES];  // Null for a query that is not being scanned.
  Words allowed_words[QUERIES];
  // Set by `plan`.
  u32 is_allowed[QUERIES];
  float2 worst[WORDS];  // The greatest norms in each word of rows.
  bool is_loose;
  // Set by `run`.
  u32 tile, kept[QUERIES], slots[QUERIES];
  float best[QUERIES];

  DEVICE u32 query(u32 q, u32 owner = lane()) const { return first_query + q / 2 * matrix_stride + q % 2 * 8 + owner / 4; }
  DEVICE static u32 bit(u32 n, u32 c) { return n % 4 * 8 + n / 4 * 2 + c; }
  DEVICE u32 row(u32 bit, u32 owner = lane()) const { return (first_word + bit % 8 / 2) * 32 + bit / 8 * 8 + owner % 4 * 2 + bit % 2; }

  DEVICE static Words allowed_words_of(const u32* all, u32 tile, u32 first) { return *reinterpret_cast<const Words*>(all + tile * TILE_WORDS + first); }

  // Picks a lane's own rows out of a bitmap, in the order of bits described above.
  DEVICE static u32 allowed_bits(const Words& words, u32 owner) {
    u32 bits = 0;
#pragma unroll
    for (u32 w = 0; w < WORDS; w++) bits |= (words.at[w] >> owner % 4 * 2 & 0x03030303) << 2 * w;
    return bits;
  }

  DEVICE void load_queries() {
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      const PreparedQuery prepared = search.prepared[min(query(q), search.queries - 1)];
      terms[q] = is_sample ? low_estimate_terms(search, prepared.terms) : prepared.terms;
      thresholds[q] = is_sample ? -infinity() : prepared.threshold;
      allowed[q] = query(q) < search.queries && prepared.route == SCANNED ? prepared.allowed : nullptr;
    }
  }

  DEVICE void load_allowed(const Block& block) {
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) allowed_words[q] = allowed[q] ? allowed_words_of(allowed[q], block.tile, first_word) : Words{};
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

  // Sets `is_allowed` from the words that were loaded, and returns whether most rows are allowed.
  DEVICE bool take_allowed_bits() {
    bool is_mostly_allowed = true;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      is_allowed[q] = allowed_bits(allowed_words[q], lane());
      is_mostly_allowed &= !allowed[q] | (__popc(is_allowed[q]) >= 6 * WORDS);
    }
    return is_mostly_allowed;
  }

  // What a row with these norms adds to its bound, minus the threshold, plus a margin for rounding that difference.
  DEVICE float worst_minus_threshold(u32 q, float2 norms) const {
    return fmaf(terms[q].w, norms.y, fmaf(terms[q].z, norms.x, fmaf(fabsf(thresholds[q]), float(ROUNDING), -thresholds[q])));
  }

  // Decides how to test a block, before its products are ready. If arithmetic limits the scan, it takes the looser
  // bound where that keeps few more rows: most rows are allowed, and no row's norms are far below the worst.
  DEVICE void plan(const Block& block, const float4* row_terms, bool is_bound_by_arithmetic) {
    bool is_plain = take_allowed_bits();
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) is_plain &= !allowed[q] | (fabsf(thresholds[q]) < 1e37f);
    is_loose = false;
    if (!is_bound_by_arithmetic) return;
#pragma unroll
    for (u32 w = 0; w < WORDS; w++) {
      const float4 own = row_terms[(first_word + w) * 32 + lane()];
      worst[w] = {__uint_as_float(greatest(__float_as_uint(own.z))), __uint_as_float(greatest(__float_as_uint(own.w)))};
      is_plain &= (4 * own.z >= worst[w].x) & (4 * own.w >= worst[w].y);
    }
    is_loose = !vote(!is_plain | is_sample | !block.is_full);
  }

  // Tests in half the instructions, by a looser bound: every row takes the worst norms of its word, and disallowed rows
  // may raise `best`. The sign of the bound minus the threshold says whether a row is kept.
  DEVICE void test_loosely(const int (&sums)[M][4 * WORDS][4], const float4* row_terms) {
    u32 is_under[QUERIES] = {};
    int most[QUERIES] = {};  // Floats that are not negative order as their bits do.
    float rest[QUERIES][WORDS];
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
#pragma unroll
      for (u32 w = 0; w < WORDS; w++) rest[q][w] = worst_minus_threshold(q, worst[w]);
    }
#pragma unroll
    for (int j = 3; j >= 0; j--) {
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++) is_under[q] <<= 8 - 2 * WORDS;
#pragma unroll
      for (int w = WORDS - 1; w >= 0; w--) {
        const u32 n = 4 * w + j;
        const float4 rows[2] = {row_terms[row(bit(n, 0))], row_terms[row(bit(n, 1))]};
#pragma unroll
        for (u32 q = 0; q < QUERIES; q++) {
          int excess[2];
#pragma unroll
          for (int c = 1; c >= 0; c--) {
            const float product = float(sums[q / 2][n][q % 2 * 2 + c]) * rows[c].x;
            excess[c] = __float_as_int(fmaf(product, terms[q].x, fmaf(terms[q].y, rows[c].y, rest[q][w])));
            is_under[q] = append_sign(is_under[q], excess[c]);
          }
          most[q] = max(most[q], max(excess[0], excess[1]));
        }
      }
    }
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) kept[q] = is_allowed[q] & ~is_under[q], best[q] = __int_as_float(most[q]) + thresholds[q];
  }

  // Tests a block's products, and claims slots for its survivors. A lane's survivors for one query all get the highest
  // of their bounds. There is seldom more than one, and this way the test needs no branches and no indexing of
  // registers.
  DEVICE void run(const Block& block, const int (&sums)[M][4 * WORDS][4], const float4* row_terms) {
    if (is_loose) {
      test_loosely(sums, row_terms);
    } else if (is_sample && samples_every_row(search)) {
      return for_each_bound(sums, row_terms, [&](u32 q, u32 bit, float bound) {
        if (allowed[q]) search.sample_of(query(q))[sample_entry(search, block, row(bit))] = is_allowed[q] >> bit & 1 ? ordered(bound) : 0;
      });
    } else {
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++) kept[q] = 0, best[q] = -infinity();
      for_each_bound(sums, row_terms, [&](u32 q, u32 bit, float bound) { keep_if_reached(bound, thresholds[q], is_allowed[q], 1u << bit, kept[q], best[q]); });
    }
    if (is_sample) return write_sample(block);
    tile = block.tile;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) slots[q] = claim(&search.states[query(q)].survivors, __popc(kept[q]));
  }

  DEVICE void write_sample(const Block& block) const {
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      u32 entry = kept[q] ? ordered(best[q]) : 0;
#pragma unroll
      for (u32 distance = WORDS; distance < 4; distance *= 2) entry = max(entry, from_partner(entry, distance));
      if (allowed[q] && lane() % 4 < WORDS) search.sample_of(query(q))[sample_entry(search, block, first_word + lane() % 4)] = entry;
    }
  }

  // Fills the slots that `run` claimed. Other work between the two hides the latency of the atomics.
  DEVICE void write_survivors() {
    if (is_sample) return;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) write_rows(query(q), slots[q], best[q], tile, kept[q], lane());
  }

  DEVICE void write_rows(u32 of_query, u32 slot, float bound, u32 of_tile, u32 bits, u32 owner) const {
    store_survivors(search, of_query, slot, bound, bits, [&](u32 bit) { return of_tile * TILE_ROWS + row(bit, owner); });
  }
};
