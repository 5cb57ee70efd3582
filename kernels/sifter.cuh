// What the tensor-core scans do with their products.
#pragma once
#include "scan.cuh"

// One lane's share of the products from tensor cores, and what it does with them.
//
// A warp has M matrices of 16 queries by WORDS words of rows. In each, a lane holds queries lane / 4 + {0, 8}
// and rows 8n + 2 * (lane % 4) + {0, 1}. A lane describes its rows for one query by one word, in which bit
// 8j + 2w + c stands for row 32w + 8j + 2 * (lane % 4) + c.
template <u32 M, u32 WORDS> struct Sifter {
  static constexpr u32 QUERIES = 2 * M;

  struct alignas(4 * WORDS) Words {
    u32 at[WORDS];
  };

  const Search& search;
  const bool is_sample;
  const u32 first_query, first_word, matrix_stride;
  float4 terms[QUERIES];
  float cuts[QUERIES];
  const u32* open[QUERIES];  // Null for a query that is not being sieved.
  Words open_words[QUERIES];
  // What the last weighing found.
  u32 is_open[QUERIES];
  float2 worst[WORDS];  // The greatest norms in each word of rows.
  bool is_loose;
  // What the last sifting found.
  u32 tile, kept[QUERIES], slots[QUERIES];
  float best[QUERIES];

  DEVICE u32 query(u32 q, u32 owner = lane()) const { return first_query + q / 2 * matrix_stride + q % 2 * 8 + owner / 4; }
  DEVICE static u32 bit(u32 n, u32 c) { return n % 4 * 8 + n / 4 * 2 + c; }
  DEVICE u32 row(u32 bit, u32 owner = lane()) const { return (first_word + bit % 8 / 2) * 32 + bit / 8 * 8 + owner % 4 * 2 + bit % 2; }

  DEVICE static Words open_words_of(const u32* all, u32 tile, u32 first) { return *reinterpret_cast<const Words*>(all + tile * TILE_WORDS + first); }

  // A lane's word, from words with a bit for each row.
  DEVICE static u32 open_bits(const Words& words, u32 owner) {
    u32 bits = 0;
#pragma unroll
    for (u32 w = 0; w < WORDS; w++) bits |= (words.at[w] >> owner % 4 * 2 & 0x03030303) << 2 * w;
    return bits;
  }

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
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) open_words[q] = open[q] ? open_words_of(open[q], block.tile, first_word) : Words{};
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

  // Takes this lane's bits from the open words, and says whether most are set.
  DEVICE bool spread_open() {
    bool is_mostly_open = true;
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
      is_open[q] = open_bits(open_words[q], lane());
      is_mostly_open &= !open[q] | (__popc(is_open[q]) >= 6 * WORDS);
    }
    return is_mostly_open;
  }

  // The part of a bound that a row with these norms adds, less the cut and the roundings that the cut will pass through.
  DEVICE float worst_less_cut(u32 q, float2 norms) const {
    return fmaf(terms[q].w, norms.y, fmaf(terms[q].z, norms.x, fmaf(fabsf(cuts[q]), float(ROUNDING), -cuts[q])));
  }

  // Gets ready to sift a block, which needs no products yet. A hurried scan sifts loosely where that will do: most
  // rows are open, and none has norms so far below the worst that it would often pass for that reason alone.
  DEVICE void weigh(const Block& block, const float4* row_terms, bool is_hurried) {
    bool is_plain = spread_open();
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) is_plain &= !open[q] | (fabsf(cuts[q]) < 1e37f);
    is_loose = false;
    if (!is_hurried) return;
#pragma unroll
    for (u32 w = 0; w < WORDS; w++) {
      const float4 own = row_terms[(first_word + w) * 32 + lane()];
      worst[w] = {__uint_as_float(greatest(__float_as_uint(own.z))), __uint_as_float(greatest(__float_as_uint(own.w)))};
      is_plain &= (4 * own.z >= worst[w].x) & (4 * own.w >= worst[w].y);
    }
    is_loose = !vote(!is_plain | is_sample | !block.is_full);
  }

  // Sifts in half the instructions, by a looser bound: every row takes the worst norms of its word, and closed rows
  // may raise `best`. The sign of the bound less the cut says whether a row is kept.
  DEVICE void sift_loosely(const int (&sums)[M][4 * WORDS][4], const float4* row_terms) {
    u32 is_under[QUERIES] = {};
    int most[QUERIES] = {};  // Floats that are not negative order as their bits do.
    float rest[QUERIES][WORDS];
#pragma unroll
    for (u32 q = 0; q < QUERIES; q++) {
#pragma unroll
      for (u32 w = 0; w < WORDS; w++) rest[q][w] = worst_less_cut(q, worst[w]);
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
    for (u32 q = 0; q < QUERIES; q++) kept[q] = is_open[q] & ~is_under[q], best[q] = __int_as_float(most[q]) + cuts[q];
  }

  // A lane's survivors for one query all get the highest of their bounds. There is seldom more than one, and
  // so the test needs no branches, and the products no indexing.
  DEVICE void sift(const Block& block, const int (&sums)[M][4 * WORDS][4], const float4* row_terms) {
    if (is_loose) {
      sift_loosely(sums, row_terms);
    } else if (is_sample && samples_every_row(search)) {
      return for_each_bound(sums, row_terms, [&](u32 q, u32 bit, float bound) {
        if (open[q]) search.sample_of(query(q))[sample_entry(search, block, row(bit))] = is_open[q] >> bit & 1 ? ordered(bound) : 0;
      });
    } else {
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++) kept[q] = 0, best[q] = -infinity();
      for_each_bound(sums, row_terms, [&](u32 q, u32 bit, float bound) { keep_if_reached(bound, cuts[q], is_open[q], 1u << bit, kept[q], best[q]); });
    }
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
    for (u32 q = 0; q < QUERIES; q++) write_rows(query(q), slots[q], best[q], tile, kept[q], lane());
  }

  DEVICE void write_rows(u32 of_query, u32 slot, float bound, u32 of_tile, u32 bits, u32 owner) const {
#pragma unroll 1
    for (; bits && slot < search.capacity; bits &= bits - 1)
      search.survivors_of(of_query)[slot++] = make_key(bound, of_tile * TILE_ROWS + row(__ffs(bits) - 1, owner));
  }
};
