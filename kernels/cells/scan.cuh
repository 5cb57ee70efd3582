// The scan of cells, for the readers that cells/pick.cuh gave each.
//
// A block takes a piece, and keeps the codes of its readers in shared memory. Each warp takes a word of 32 rows at a
// time. It reads the first levels of narrow codes, and the others only for the rows that some reader may still want.
#pragma once
#include "cells/pick.cuh"
#include "rows/axes.cuh"

constexpr u32 PIECE_READERS_MAX = 2 * GROUP_COLUMNS;
#ifdef __HIP__
// Here a launch bound counts wavefronts, and there are registers for only half as many products at once.
constexpr u32 CELL_SCAN_BLOCKS = 2, WORD_READERS = GROUP_COLUMNS / 2;
#else
constexpr u32 CELL_SCAN_BLOCKS = 3, WORD_READERS = GROUP_COLUMNS;
#endif

// A query as it reads one cell.
struct alignas(16) Reader {
  float4 terms;
  float threshold;
  u32 query;
  const u32* allowed;  // Null if the query is not being scanned.
  double shift;        // In a centred table, what turns a bound into one on the whole score.
};

DEVICE float4 four_from_lane(float4 value, u32 source) {
  return {from_lane(value.x, source), from_lane(value.y, source), from_lane(value.z, source), from_lane(value.w, source)};
}

struct CellScan {
  static constexpr u32 WARPS = TILE_WORDS;
  // A lane describes its products by one word, in which bit 8r + j is for own_row(r) and own_column(j).
  static constexpr u32 EACH_ROW = 0x01010101;

  const CellSearch& job;
  const Piece piece;
  const u32 count;       // Of readers.
  const u32 first_stop;  // The chunks of a code that are read before its first test.
  Reader* readers;
  uint4* codes;

  // The padding keeps the codes of adjacent readers on different banks.
  DEVICE uint4* code_of(u32 reader) const { return codes + reader * (job.search.table.shape.chunks() | 4); }

  DEVICE float4 terms_for(float4 terms) const { return job.is_seed && job.estimates_seeds ? low_estimate_terms(job.search, terms) : terms; }

  // Returns whether any of them is being scanned.
  DEVICE bool load_readers(u32 first) const {
    const Search& search = job.search;
    bool is_scanned = false;
    if (threadIdx.x < PIECE_READERS_MAX) {
      const u32 query = job.readers_of(piece.cell)[first + min(threadIdx.x, count - 1)];
      const PreparedQuery prepared = search.prepared[query];
      is_scanned = threadIdx.x < count && prepared.route == SCANNED;
      readers[threadIdx.x] = {terms_for(prepared.terms), job.is_seed ? -infinity() : prepared.threshold, query, is_scanned ? prepared.allowed : nullptr, 0};
    }
    return any_in_block(is_scanned);
  }

  DEVICE u32 last_stop() const { return job.is_seed ? first_stop : job.search.table.shape.chunks(); }

  // A narrow code keeps only the tails at which the scan stops.
  DEVICE void copy_codes() const {
    const Search& search = job.search;
    const u32 chunks = last_stop();
#pragma unroll 4
    for (u32 at = threadIdx.x; at < count * chunks; at += blockDim.x) {
      const u32 reader = at / chunks, end = at % chunks + 1;
      uint4 x = __ldg(search.code_of(readers[reader].query) + (end - 1) * search.query_tile);
      const bool has_tail = end * CHUNK_BYTES >= job.first_width && end * CHUNK_BYTES % LEVEL_BYTES == 0;
      if (has_tail && end != first_stop && end != chunks) x.w = 0;
      code_of(reader)[end - 1] = x;
    }
  }

  // Codes each reader relative to the cell's centre, as the rows are.
  DEVICE void centre_codes() const {
    const Search& search = job.search;
    const Shape& shape = search.table.shape;
    Centre centre = search.centre;
    auto centre_values = [&](u32 at) { return centre_at(centre, at); };
    if (piece.cell != job.unsealed_cell() && warp() < count) {
      centre.components = job.centroids.values_of(shape, piece.cell);
      centre.norm = sqrt(product_of(shape, centre_values, centre_values));
    }
#pragma unroll 1
    for (u32 at = warp(); at < count; at += WARPS) {
      Reader& reader = readers[at];
      if (!reader.allowed) continue;
      const double* values = search.values_of(reader.query);
      auto vector_at = [&](u32 at) { return load_doubles(values, at); };
      const double norm = shape.metric == DOT ? sqrt(product_of(shape, vector_at, vector_at)) : 1;
      const double along = shape.metric == L2 ? 0 : product_of(shape, vector_at, centre_values);
      const CodedQuery coded = code_query(shape, values, norm, along, centre, code_of(at), 1);
      if (lane() > 0) continue;
      reader.terms = terms_for(coded.terms), reader.shift = coded.shift + coded.slack;
      reader.threshold = next_down(float(reader.threshold - reader.shift));
    }
  }

  // The eight lanes that have a column claim its slots together, since every row of a seed takes one. All the atomics
  // start before any result is needed.
  template <u32 COLUMNS> DEVICE void claim_slots(u32 kept, u32 (&slots)[COLUMNS]) const {
    u64 own = 0;  // A byte for each column.
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) own |= u64(__popc(kept >> j & EACH_ROW)) << 8 * j;
    const u64 through = running_sum<4>(own);
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++)
      slots[j] = claim(&job.search.states[readers[own_column(j)].query].survivors, lane() >= LANES - 4 ? u32(through >> 8 * j) & 255 : 0);
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) slots[j] = from_lane(slots[j], lane() | (LANES - 4)) + (u32((through - own) >> 8 * j) & 255);
  }

  // Scans the rows of a word that `inside` has a bit for.
  template <u32 N> DEVICE void scan_word(const Segment& segment, u32 first_row, u32 inside) const {
    constexpr u32 COLUMNS = Products<N>::COLUMNS;
    const Search& search = job.search;
    const Shape stored = {0, search.stored_bytes};
    const u32 place = search.table.place(first_row) + own_row(0);
    const uint4* row_codes = segment.code(stored, place);
    const auto rows = codes_at(TILE_ROWS, [&](u32 r) { return row_codes + 8 * r; });
    // Columns beyond the readers take whatever is there, and a group may have room for fewer than eight.
    const auto columns = codes_at(1, [&](u32 column) { return code_of(N == 1 ? min(column, count - 1) : column); });
    const u32* allowed = readers[lane() % WORD_READERS].allowed;
    const u32 allowed_word = allowed ? __ldg(allowed + first_row / LANES) : 0;
    const float4 lane_terms = __ldg(segment.terms(stored) + search.table.place(first_row) + lane());

    Products<N> products = {};
    u32 wanted = inside >> own_row(0) & EACH_ROW, kept = wanted * 255;
#pragma unroll 1
    for (u32 begin = 0, end = first_stop;; begin = end, end = last_stop()) {
      products.multiply(rows, wanted, columns, begin, end);
      float4 terms[4];
#pragma unroll
      for (u32 r = 0; r < 4; r++) terms[r] = four_from_lane(lane_terms, own_row(r));
      u32 reached = 0;
#pragma unroll
      for (u32 j = 0; j < COLUMNS; j++) {
        const float4 factors = readers[own_column(j)].terms;
        const float threshold = readers[own_column(j)].threshold;
#pragma unroll
        for (u32 r = 0; r < 4; r++) reached |= u32(upper_bound(products.at(r, j), terms[r], factors) >= threshold) << (8 * r + j);
      }
      if (!vote(kept &= reached)) return;
      if (begin == 0) {
        u32 is_allowed = 0;
#pragma unroll
        for (u32 j = 0; j < COLUMNS; j++) is_allowed |= (from_lane(allowed_word, own_column(j)) >> own_row(0) & EACH_ROW) << j;
        if (!vote(kept &= is_allowed)) return;
      }
      if (end == last_stop()) break;
      wanted = kept | from_partner(kept, 1), wanted |= from_partner(wanted, 2);
      // The last level has a shorter tail, which replaces this one.
#pragma unroll
      for (u32 r = 0; r < 4; r++) {
        const u32 tail = products.last_word(r);
#pragma unroll
        for (u32 j = 0; j < COLUMNS; j++) products.at(r, j) -= dot4(tail, columns.find(own_column(j))[end - 1].w, 0);
      }
    }

    u32 slots[COLUMNS];
    claim_slots(kept, slots);
#pragma unroll
    for (u32 r = 0; r < 4; r++) {
      const float4 terms = four_from_lane(lane_terms, own_row(r));
      if (!(kept >> 8 * r & 255)) continue;
#pragma unroll
      for (u32 j = 0; j < COLUMNS; j++) {
        if (!(kept >> (8 * r + j) & 1) || slots[j] >= search.capacity) continue;
        const Reader& reader = readers[own_column(j)];
        const float bound = upper_bound(products.at(r, j), terms, reader.terms);
        search.survivors_of(reader.query)[slots[j]++] = make_key(job.is_centred() ? above(bound + reader.shift) : bound, first_row + own_row(r));
      }
    }
  }

  // The words of the cell's ranges are counted through, and each warp of each part takes its turn.
  DEVICE void scan_rows() const {
    u32 ahead = piece.part * WARPS + warp();
#pragma unroll 1
    for (u32 at = job.starts[piece.cell], end = job.starts[piece.cell + 1]; at < end; at++) {
      const uint2 range = job.ranges[at];
      const u32 first_word = range.x / LANES, words = (range.y - 1) / LANES + 1 - first_word;
#pragma unroll 1
      for (; ahead < words; ahead += piece.parts * WARPS) {
        const u32 first_row = (first_word + ahead) * LANES;
        const u32 inside = ~0u << (max(range.x, first_row) - first_row) & ~0u >> (LANES - min(range.y - first_row, LANES));
        const Segment segment = job.search.table.segment(first_row);
#pragma unroll 1
        for (u32 first = 0; first < count; first += WORD_READERS) {
          const CellScan rest = {job, piece, count - first, first_stop, readers + first, code_of(first)};
          if (rest.count <= 8) rest.scan_word<1>(segment, first_row, inside);
          else if (rest.count <= 16 || WORD_READERS == 16) rest.scan_word<2>(segment, first_row, inside);
          else rest.scan_word<4>(segment, first_row, inside);
        }
      }
      ahead -= words;
    }
  }
};

// The more readers a word has, the more of its narrow codes it takes to rule all its rows out.
DEVICE u32 first_stop_for(const CellSearch& job, u32 readers) {
  const u32 levels = job.is_seed ? 0 : readers > GROUP_COLUMNS / 2 ? 2 : 1;
  return min(job.first_width + levels * LEVEL_BYTES, job.search.table.shape.code_bytes) / CHUNK_BYTES;
}

// Each block takes every gridDim.x-th piece. Its dynamic shared memory holds the codes of a group of readers.
KERNEL void __launch_bounds__(TILE_ROWS, CELL_SCAN_BLOCKS) scan_cells(CellSearch job) {
  extern __shared__ uint4 reader_codes[];
  __shared__ Reader readers[PIECE_READERS_MAX];
  const u32 pieces = job.search.signals->needs_scan ? *job.piece_count(job.is_seed) : 0;
#pragma unroll 1
  for (u32 at = blockIdx.x; at < pieces; at += gridDim.x) {
    const Piece piece = job.pieces[at];
    const u32 end = min(piece.first_reader + job.piece_readers, job.counts_of(job.is_seed)[piece.cell]);
#pragma unroll 1
    for (u32 first = piece.first_reader; first < end; first += job.group_readers) {
      const u32 count = min(job.group_readers, end - first);
      const CellScan scan = {job, piece, count, first_stop_for(job, count), readers, reader_codes};
      __syncthreads();
      if (!scan.load_readers(first)) continue;
      if (job.is_centred()) scan.centre_codes();
      else scan.copy_codes();
      __syncthreads();
      scan.scan_rows();
    }
  }
}
