// The scan of an IVF index: first each query's sample, and then all its lists.
//
// A block takes every gridDim.x-th piece of work, and each of its warps 32 rows of the piece's tile, by up to 32
// of the list's readers. Lane i fetches what is known of row i and of reader i, and the lanes share that by shuffles.
#pragma once
#include "ivf/probe.cuh"

constexpr u32 NO_ROW = ~0u;

struct ListScan {
  const Probing& job;
  const uint4* codes;  // Of the warp's first row.
  u32 turn;            // Which of the list's tiles this is.
  // The lane's row.
  u32 row;
  float4 row_terms;
  // The lane's reader. A lane that has none repeats the last, with no rows allowed.
  Reader reader;
  PreparedQuery prepared;

  // Returns whether the warp has any row.
  DEVICE bool load_rows(u32 list) {
    const Table& table = job.search.table;
    if (list == job.centroids.count) {
      const u32 own = (job.tail_row / TILE_ROWS + turn) * TILE_ROWS + threadIdx.x, place = table.place(own);
      row = own >= job.tail_row && table.has(own) ? own : NO_ROW;
      if (!vote(row != NO_ROW)) return false;
      const Segment segment = table.segment(own);
      codes = segment.codes() + u64(place - threadIdx.x) * table.shape.chunks() + warp() * LANES;
      row_terms = segment.terms(table.shape)[place];
      return true;
    }
    const u32 filled = job.rows_in(list) - turn * TILE_ROWS;
    if (warp() * LANES >= filled) return false;
    const Tile tile = job.storage.tile(table.shape, job.directory[job.directory[job.centroids.count + list] + turn]);
    codes = tile.codes + warp() * LANES;
    row_terms = tile.terms[threadIdx.x];
    row = threadIdx.x < filled ? tile.serials[threadIdx.x] : NO_ROW;
    return true;
  }

  // Where the row with this serial is now, unless compaction has removed it.
  DEVICE u32 row_of(u32 serial) const {
    if (serial == NO_ROW) return NO_ROW;
    const uint2 place = job.places[serial / 32];
    const u32 bit = 1u << serial % 32;
    return place.y & bit ? place.x + __popc(place.y & (bit - 1)) : NO_ROW;
  }

  DEVICE void load_readers(u32 list, u32 first, u32 count) {
    reader = job.reader(list, first + min(lane(), count - 1));
    prepared = job.search.prepared[reader.query];
    if (job.is_sample) prepared.terms = low_estimate_terms(job.search, prepared.terms), prepared.threshold = -infinity();
    if (lane() >= count || (job.is_sample && reader.first_sample + turn >= job.sample_tiles)) prepared.allowed = nullptr;
  }

  // Each loop over the columns starts all its loads or atomics before the next needs any.
  template <u32 N> DEVICE void scan_tile(bool is_tail) {
    constexpr u32 COLUMNS = Products<N>::COLUMNS;
    const Search& search = job.search;
    const u32 chunks = search.table.shape.chunks();
    const uint4* starts[4];
#pragma unroll
    for (u32 r = 0; r < 4; r++) starts[r] = codes + own_row(r);
    Products<N> products = {};
    products.multiply(starts, TILE_ROWS, [&](u32 column) { return search.codes + from_lane(u32(reader.query), column) * chunks; }, chunks);
    if (!is_tail) row = row_of(row);

    u32 rows[4], kept[COLUMNS];
    float4 terms[4];
    float bounds[COLUMNS][4];
#pragma unroll
    for (u32 r = 0; r < 4; r++) rows[r] = from_lane(row, own_row(r)), terms[r] = four_from_lane(row_terms, own_row(r));
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) {
      const float4 factors = four_from_lane(prepared.terms, own_column(j));
      const float offset = from_lane(reader.offset, own_column(j)), threshold = from_lane(prepared.threshold, own_column(j));
      const u32* allowed = reinterpret_cast<const u32*>(from_lane(reinterpret_cast<u64>(prepared.allowed), own_column(j)));
      kept[j] = 0;
#pragma unroll
      for (u32 r = 0; r < 4; r++) {
        bounds[j][r] = upper_bound(products.at(r, j), terms[r], factors) + offset;
        const u32 word = allowed && rows[r] != NO_ROW && bounds[j][r] >= threshold ? __ldg(allowed + rows[r] / 32) : 0;
        kept[j] |= (word >> rows[r] % 32 & 1) << r;
      }
    }

    u32 queries[COLUMNS], slots[COLUMNS];
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) queries[j] = from_lane(u32(reader.query), own_column(j));
    if (job.is_sample) {
#pragma unroll
      for (u32 j = 0; j < COLUMNS; j++) {
        const u32 entry = (from_lane(u32(reader.first_sample), own_column(j)) + turn) * SAMPLE_WIDTH + threadIdx.x / 4;
        float best = -infinity();
#pragma unroll
        for (u32 r = 0; r < 4; r++) best = kept[j] >> r & 1 ? fmaxf(best, bounds[j][r]) : best;
        if (kept[j]) search.scored_of(queries[j])[entry] = make_key(best, entry);
      }
      return;
    }
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) slots[j] = claim(&search.states[queries[j]].survivors, __popc(kept[j]));
#pragma unroll
    for (u32 j = 0; j < COLUMNS; j++) {
#pragma unroll
      for (u32 r = 0; r < 4; r++)
        if (kept[j] >> r & 1 && slots[j] < search.capacity) search.survivors_of(queries[j])[slots[j]++] = make_key(bounds[j][r], rows[r]);
    }
  }
};

// The last list whose work starts at or before `piece`. The warp narrows the range by 32 at a step.
DEVICE u32 list_of_piece(const u32* starts, u32 lists, u32 piece) {
  u32 list = 0;
  for (u32 step = 1u << (31 - __clz(lists)) / 5 * 5; step > 0; step /= LANES) {
    const u32 own = list + lane() * step;
    list += (__popc(vote(own < lists && __ldg(starts + own) <= piece)) - 1) * step;
  }
  return list;
}

KERNEL void __launch_bounds__(TILE_ROWS, 3) scan_lists(Probing job) {
  const u32 lists = job.centroids.count + 1;
  const u32* starts = job.starts_of(job.is_sample);
  const u32 pieces = starts[lists];
#pragma unroll 1
  for (u32 piece = blockIdx.x; piece < pieces; piece += gridDim.x) {
    const u32 list = list_of_piece(starts, lists, piece), readers = job.readers_of(list, job.is_sample);
    // A tile's groups are adjacent, so that they share its codes in L2.
    const u32 groups = (readers + GROUP_COLUMNS - 1) / GROUP_COLUMNS, within = piece - starts[list];
    const u32 first = within % groups * GROUP_COLUMNS, count = min(GROUP_COLUMNS, readers - first);
    ListScan scan = {job, nullptr, within / groups};
    if (!scan.load_rows(list)) continue;
    scan.load_readers(list, first, count);
    const bool is_tail = list + 1 == lists;
    if (count <= 8) scan.scan_tile<1>(is_tail);
    else if (count <= 16) scan.scan_tile<2>(is_tail);
    else scan.scan_tile<4>(is_tail);
  }
}
