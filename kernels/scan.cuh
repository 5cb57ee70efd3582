// Steps 2 and 4 of a search: int8 products of queries and rows, over a sample and then over every tile.
//
// A block takes one tile of rows and one tile of queries. Blocks that share rows are adjacent, so the rows
// come from device memory once. No score matrix is written: the sample keeps the best of each 32 rows,
// unless k is so large that it needs them all, and the scan keeps only rows whose bound reaches the cut.
#pragma once
#include "bound.cuh"

struct Block {
  u32 first_query;
  u32 turn;  // Which of the sampled tiles, or which tile.
  u32 tile;
  const uint4* row_codes;
  const float4* row_terms;
  const uint4* query_codes;

  DEVICE bool is_empty() const { return !row_codes; }
};

template <u32 QUERIES> DEVICE Block find_block(const Search& search, bool is_sample) {
  const Table& table = search.table;
  const u32 query_tiles = (search.queries + QUERIES - 1) / QUERIES;
  Block block = {blockIdx.x % query_tiles * QUERIES, blockIdx.x / query_tiles};
  // The jitter keeps the sample from falling in step with periodic data.
  block.tile = is_sample ? block.turn * search.sample_stride + __umulhi(block.turn * 0x9e3779b9u, search.sample_stride)
                         : block.turn;
  block.query_codes = search.codes + block.first_query * table.shape.chunks();
  if (block.tile >= table.tiles) return block;
  const Segment segment = table.segment(block.tile * TILE_ROWS);
  const u32 place = table.place(block.tile * TILE_ROWS);
  if (place >= segment.rows) return block;
  block.row_codes = segment.codes() + u64(place) * table.shape.chunks();
  block.row_terms = segment.terms(table.shape) + place;
  return block;
}

DEVICE bool samples_every_row(const Search& search) { return search.sample_entries == search.sample_tiles * TILE_ROWS; }

// Where a row, or a word of rows, of a sampled tile goes. Groups take every sample_groups-th entry, so this
// puts a tile's words in one group, and its single rows in different ones.
DEVICE u32 sample_entry(const Search& search, const Block& block, u32 index) {
  return samples_every_row(search) ? block.turn * TILE_ROWS + index : index * search.sample_tiles + block.turn;
}

// Whether the block has nothing to multiply. An empty tile still fills its part of the sample.
template <u32 QUERIES> DEVICE bool is_idle(const Search& search, const Block& block, bool is_sample) {
  if (!search.signals->needs_scan) return true;
  if (block.is_empty() && is_sample) {
    const u32 each = search.sample_entries / search.sample_tiles;
    for (u32 i = threadIdx.x; i < each * min(QUERIES, search.queries - block.first_query); i += blockDim.x)
      search.sample_of(block.first_query + i / each)[sample_entry(search, block, i % each)] = 0;
  }
  return block.is_empty();
}

// For tiny batches. One thread for each row, with every query's code broadcast from L1.
template <u32 QUERIES> DEVICE void scan_dp4a(const Search& search, bool is_sample) {
  const Block block = find_block<QUERIES>(search, is_sample);
  if (is_idle<QUERIES>(search, block, is_sample)) return;
  const float4 row_terms = block.row_terms[threadIdx.x];
  int sums[QUERIES] = {};
#pragma unroll 2
  for (u32 start = 0; start < search.table.shape.chunks(); start += 4) {
    uint4 x[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) x[i] = load_once(block.row_codes + (start + i) * TILE_ROWS + threadIdx.x);
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
#pragma unroll
      for (u32 q = 0; q < QUERIES; q++) {
        const uint4 y = __ldg(block.query_codes + (start + i) * QUERIES + q);
        sums[q] = dot4(x[i].x, y.x, dot4(x[i].y, y.y, dot4(x[i].z, y.z, dot4(x[i].w, y.w, sums[q]))));
      }
    }
  }
  const u32 row = block.tile * TILE_ROWS + threadIdx.x;
#pragma unroll
  for (u32 q = 0; q < QUERIES; q++) {
    const u32 query = block.first_query + q;
    if (query >= search.queries) break;
    const Probe probe = search.probes[query];
    if (probe.route != SIEVE) continue;
    auto is_open = [&] { return probe.open[row / 32] >> row % 32 & 1; };
    if (is_sample) {
      u32 entry = is_open() ? ordered(upper_bound(sums[q], row_terms, doubting(search, probe.terms))) : 0;
      if (samples_every_row(search)) search.sample_of(query)[sample_entry(search, block, threadIdx.x)] = entry;
      else if (entry = warp_max(entry); lane() == 0) search.sample_of(query)[sample_entry(search, block, warp())] = entry;
      continue;
    }
    const float bound = upper_bound(sums[q], row_terms, probe.terms);
    if (bound >= probe.cut && is_open()) {
      const u32 slot = atomicAdd(&search.tallies[query].survivors, 1);
      if (slot < search.capacity) search.survivors_of(query)[slot] = make_key(bound, row);
    }
  }
}

// For larger batches. Slabs of 64 bytes of each code pass through a ring of STAGES buffers to the tensor cores.
// Warps form a grid of DOWN x ACROSS. A lane holds rows lane / 4 + 8i, and queries 2 * (lane % 4) + {0, 1} + 8j.
template <u32 QUERIES, u32 DOWN, u32 ACROSS, u32 STAGES> struct TensorScan {
  static constexpr u32 THREADS = DOWN * ACROSS * LANES, SLAB_CHUNKS = 4;
  static constexpr u32 WORDS = TILE_WORDS / DOWN;        // Words of rows for each warp.
  static constexpr u32 COLUMNS = QUERIES / ACROSS / 4;  // Queries for each lane.

  // Its size is in crates/device/src/gpu/kernels.rs too.
  struct Shared {
    uint4 rows[STAGES][SLAB_CHUNKS * TILE_ROWS];
    uint4 queries[STAGES][SLAB_CHUNKS * QUERIES];
    float4 row_terms[TILE_ROWS];
    float4 query_terms[QUERIES];
    u32 open[QUERIES][TILE_WORDS];
    float cuts[QUERIES];
  };

  const Search& search;
  const Block block;
  Shared& shared;
  int sums[2 * WORDS][COLUMNS / 2][4];

  DEVICE u32 first_word() const { return warp() % DOWN * WORDS; }
  DEVICE u32 first_column() const { return warp() / DOWN * (QUERIES / ACROSS); }
  DEVICE u32 query_in(u32 column) const { return first_column() + column / 2 * 8 + lane() % 4 * 2 + column % 2; }
  DEVICE u32 row_in(u32 word, u32 i) const { return (first_word() + word) * 32 + 8 * i + lane() / 4; }
  DEVICE int& sum(u32 word, u32 i, u32 column) { return sums[2 * word + i / 2][column / 2][i % 2 * 2 + column % 2]; }
  // Bit 8i says whether this lane's row i of the word is open to the query.
  DEVICE u32 open_bits(u32 word, u32 column) const { return shared.open[query_in(column)][first_word() + word] >> lane() / 4; }

  template <u32 COUNT> DEVICE static void copy(uint4* to, const uint4* from) {
#pragma unroll
    for (u32 start = 0; start < COUNT; start += THREADS)
      if (start + THREADS <= COUNT || start + threadIdx.x < COUNT) copy_async(to + start + threadIdx.x, from + start + threadIdx.x);
  }

  DEVICE void fetch_slab(u32 slab, u32 stage) {
    if (slab * SLAB_CHUNKS < search.table.shape.chunks()) {
      copy<SLAB_CHUNKS * TILE_ROWS>(shared.rows[stage], block.row_codes + slab * SLAB_CHUNKS * TILE_ROWS);
      copy<SLAB_CHUNKS * QUERIES>(shared.queries[stage], block.query_codes + slab * SLAB_CHUNKS * QUERIES);
    }
    close_copy_group();
  }

  // A query that is not being sieved has no open rows.
  DEVICE void fetch_terms(bool is_sample) {
    copy<TILE_ROWS>(reinterpret_cast<uint4*>(shared.row_terms), reinterpret_cast<const uint4*>(block.row_terms));
    for (u32 q = threadIdx.x; q < QUERIES; q += THREADS) {
      const Probe probe = search.probes[min(block.first_query + q, search.queries - 1)];
      const bool is_sieved = block.first_query + q < search.queries && probe.route == SIEVE;
      shared.query_terms[q] = is_sample ? doubting(search, probe.terms) : probe.terms;
      shared.cuts[q] = probe.cut;
      if (is_sieved) copy_async(shared.open[q], probe.open + block.tile * TILE_WORDS);
      else *reinterpret_cast<uint4*>(shared.open[q]) = {0, 0, 0, 0};
    }
  }

  DEVICE void multiply_slab(u32 stage) {
#pragma unroll
    for (u32 chunk = 0; chunk < SLAB_CHUNKS; chunk += 2) {
      const uint4* rows = shared.rows[stage] + (chunk + lane() / 16) * TILE_ROWS + first_word() * 32 + lane() % 16;
      const uint4* queries =
          shared.queries[stage] + (chunk + lane() / 8 % 2) * QUERIES + first_column() + lane() / 16 * 8 + lane() % 8;
      uint4 a[2 * WORDS];
#pragma unroll
      for (u32 m = 0; m < 2 * WORDS; m++) a[m] = load_fragments(rows + 16 * m);
#pragma unroll
      for (u32 n = 0; n < COLUMNS / 2; n += 2) {
        const uint4 b = load_fragments(queries + 8 * n);
#pragma unroll
        for (u32 m = 0; m < 2 * WORDS; m++) {
          multiply_fragments(sums[m][n], a[m], b.x, b.y);
          multiply_fragments(sums[m][n + 1], a[m], b.z, b.w);
        }
      }
    }
  }

  DEVICE void multiply(bool is_sample) {
#pragma unroll
    for (u32 slab = 0; slab + 1 < STAGES; slab++) fetch_slab(slab, slab);
    fetch_terms(is_sample);
    u32 stage = 0, spare = STAGES - 1;
#pragma unroll 1
    for (u32 slab = 0; slab * SLAB_CHUNKS < search.table.shape.chunks(); slab++) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      fetch_slab(slab + STAGES - 1, spare);
      multiply_slab(stage);
      spare = stage, stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
    wait_for_copies<0>();
    __syncthreads();
  }

  // Replaces each product by the bits of its bound.
  DEVICE void bound_word(u32 word) {
    float4 rows[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) rows[i] = shared.row_terms[row_in(word, i)];
#pragma unroll
    for (u32 column = 0; column < COLUMNS; column++) {
      const float4 terms = shared.query_terms[query_in(column)];
#pragma unroll
      for (u32 i = 0; i < 4; i++) sum(word, i, column) = __float_as_int(upper_bound(sum(word, i, column), rows[i], terms));
    }
  }

  DEVICE void sample_word(u32 word) {
#pragma unroll
    for (u32 column = 0; column < COLUMNS; column++) {
      const u32 query = block.first_query + query_in(column), open = open_bits(word, column);
      u32* sample = search.sample_of(query);
      u32 best = 0;
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u32 entry = open >> 8 * i & 1 ? ordered(__int_as_float(sum(word, i, column))) : 0;
        if (samples_every_row(search) && query < search.queries) sample[block.turn * TILE_ROWS + row_in(word, i)] = entry;
        best = max(best, entry);
      }
#pragma unroll
      for (u32 distance = 4; distance < LANES; distance *= 2) best = max(best, from_partner(best, distance));
      if (!samples_every_row(search) && query < search.queries && lane() < 4)
        sample[sample_entry(search, block, first_word() + word)] = best;
    }
  }

  // Claims every slot before it fills any, so that the atomics overlap.
  DEVICE void sieve_word(u32 word) {
    u32 kept[COLUMNS], slots[COLUMNS], any = 0;
#pragma unroll
    for (u32 column = 0; column < COLUMNS; column++) {
      const float cut = shared.cuts[query_in(column)];
      float best = __int_as_float(sum(word, 0, column));
#pragma unroll
      for (u32 i = 1; i < 4; i++) best = fmaxf(best, __int_as_float(sum(word, i, column)));
      kept[column] = 0;
      if (best < cut) continue;
#pragma unroll
      for (u32 i = 0; i < 4; i++) kept[column] |= u32(__int_as_float(sum(word, i, column)) >= cut) << 8 * i;
      any |= kept[column] &= open_bits(word, column);
      if (kept[column]) slots[column] = atomicAdd(&search.tallies[block.first_query + query_in(column)].survivors, __popc(kept[column]));
    }
    if (!any) return;
#pragma unroll
    for (u32 column = 0; column < COLUMNS; column++) {
      if (!kept[column]) continue;
      u64* survivors = search.survivors_of(block.first_query + query_in(column));
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        if (kept[column] >> 8 * i & 1 && slots[column] < search.capacity)
          survivors[slots[column]++] = make_key(__int_as_float(sum(word, i, column)), block.tile * TILE_ROWS + row_in(word, i));
      }
    }
  }

  DEVICE static void run(const Search& search, bool is_sample) {
    extern __shared__ uint4 dynamic_shared[];
    TensorScan scan = {search, find_block<QUERIES>(search, is_sample), *reinterpret_cast<Shared*>(dynamic_shared), {}};
    if (is_idle<QUERIES>(search, scan.block, is_sample)) return;
    scan.multiply(is_sample);
#pragma unroll
    for (u32 word = 0; word < WORDS; word++) {
      scan.bound_word(word);
      if (is_sample) scan.sample_word(word);
      else scan.sieve_word(word);
    }
  }
};

struct Scan {
  Search search;
  u32 is_sample;
  u32 unused;
};

KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_1(Scan job) { scan_dp4a<1>(job.search, job.is_sample); }
KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_4(Scan job) { scan_dp4a<4>(job.search, job.is_sample); }
KERNEL void __launch_bounds__(128) scan_tensor_16(Scan job) { TensorScan<16, 4, 1, 4>::run(job.search, job.is_sample); }
KERNEL void __launch_bounds__(128, 4) scan_tensor_64(Scan job) { TensorScan<64, 4, 1, 4>::run(job.search, job.is_sample); }
KERNEL void __launch_bounds__(128, 2) scan_tensor_128(Scan job) { TensorScan<128, 2, 2, 3>::run(job.search, job.is_sample); }
