// The scan without tensor cores. One thread for each row, with every query's code broadcast from L1.
#pragma once
#include "scan/block.cuh"
#include "scan/scattered.cuh"

DEVICE void add_survivor(const Search& search, u32 query, float bound, u32 row) {
  store_survivors(search, query, atomicAdd(&search.states[query].survivors, 1), bound, 1, [&](u32) { return row; });
}

// The epilogue for one row: turns its products with the block's queries into bounds, and adds the row to the sample or
// to the survivors.
template <u32 QUERIES>
DEVICE void row_epilogue(const Search& search, bool is_sample, const Block& block, float4 row_terms, const int (&sums)[QUERIES]) {
  const u32 row = block.tile * TILE_ROWS + threadIdx.x;
#pragma unroll
  for (u32 q = 0; q < QUERIES; q++) {
    const u32 query = block.first_query + q;
    if (query >= search.queries) break;
    const PreparedQuery prepared = search.prepared[query];
    if (prepared.route != SCANNED) continue;
    auto is_allowed = [&] { return prepared.allowed[row / 32] >> row % 32 & 1; };
    if (is_sample) {
      u32 entry = is_allowed() ? ordered(upper_bound(sums[q], row_terms, low_estimate_terms(search, prepared.terms))) : 0;
      if (samples_every_row(search)) search.sample_of(query)[sample_entry(search, block, threadIdx.x)] = entry;
      else if (entry = warp_max(entry); lane() == 0) search.sample_of(query)[sample_entry(search, block, warp())] = entry;
      continue;
    }
    const float bound = upper_bound(sums[q], row_terms, prepared.terms);
    if (bound >= prepared.threshold && is_allowed()) add_survivor(search, query, bound, row);
  }
}

// Adds the products of one chunk of a row with that chunk of each of the block's queries.
template <u32 QUERIES> DEVICE void add_chunk(const Block& block, u32 chunk, uint4 x, int (&sums)[QUERIES]) {
#pragma unroll
  for (u32 q = 0; q < QUERIES; q++) sums[q] = dot_chunk(x, __ldg(block.query_codes + chunk * QUERIES + q), sums[q]);
}

// A thread multiplies its own row and runs the epilogue on it. For a sample, the whole warp must call this.
template <u32 QUERIES> DEVICE void scan_row(const Search& search, bool is_sample, const Block& block) {
  const float4 row_terms = block.row_terms[threadIdx.x];
  int sums[QUERIES] = {};
#pragma unroll 2
  for (u32 start = 0; start < search.table.shape.chunks(); start += 4) {
    uint4 x[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) x[i] = load_once(block.row_codes + (start + i) * TILE_ROWS + threadIdx.x);
#pragma unroll
    for (u32 i = 0; i < 4; i++) add_chunk(block, start + i, x[i], sums);
  }
  row_epilogue(search, is_sample, block, row_terms, sums);
}

DEVICE int add_square(uint4 x, int sum) { return dot_chunk(x, x, sum); }

// The full pass for a lone query. A thread stops reading its row once the rest of it cannot lift the bound to the
// threshold: by Cauchy-Schwarz, the rest of the product is at most that of the norms of what is left of the two codes.
DEVICE void scan_row_lazily(const Search& search, const Block& block) {
  constexpr u32 AT_ONCE = 2;
  const u32 chunks = search.table.shape.chunks(), row = block.tile * TILE_ROWS + threadIdx.x;
  const PreparedQuery prepared = search.prepared[block.first_query];
  const float4 row_terms = block.row_terms[threadIdx.x];
  int sums[1] = {}, row_read = 0, query_left = 0;
  for (u32 chunk = lane(); chunk < chunks; chunk += LANES) query_left = add_square(__ldg(block.query_codes + chunk), query_left);
  query_left = warp_sum(query_left);
  if (prepared.route != SCANNED || !(prepared.allowed[row / 32] >> row % 32 & 1)) return;
  // The norm was rounded up by more than all the roundings here. A row with no scale has no product to bound.
  const float row_norm = row_terms.w / row_terms.x;
#pragma unroll 1
  for (u32 start = 0; start < chunks; start += AT_ONCE) {
    if (2 * start >= chunks) {
      const float rest = fminf(sqrtf((row_norm * row_norm - float(row_read)) * float(query_left)), 1e9f);
      if (upper_bound(sums[0] + int(rest) + 1, row_terms, prepared.terms) < prepared.threshold) return;
    }
    uint4 x[AT_ONCE];
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) x[i] = load_once(block.row_codes + (start + i) * TILE_ROWS + threadIdx.x);
#pragma unroll
    for (u32 i = 0; i < AT_ONCE; i++) {
      add_chunk(block, start + i, x[i], sums);
      row_read = add_square(x[i], row_read), query_left -= add_square(__ldg(block.query_codes + start + i), 0);
    }
  }
  row_epilogue(search, false, block, row_terms, sums);
}

template <u32 QUERIES> DEVICE void scan_dp4a(const Scan& job) {
  for_own_blocks<QUERIES>(job, [&](const Block& block) {
    // Stopping early saves nothing on a short row.
    if (QUERIES == 1 && !job.is_sample && job.search.table.shape.code_bytes >= 256) scan_row_lazily(job.search, block);
    else scan_row<QUERIES>(job.search, job.is_sample, block);
  });
}

// A lone query's sample has so few threads that each needs many loads in flight.
KERNEL void __launch_bounds__(TILE_ROWS) sample_dp4a_1(Scan job) {
  for_own_blocks<1>(job, [&](const Block& block) {
    const float4 row_terms = block.row_terms[threadIdx.x];
    int sums[1] = {};
    add_chunks<16>(block.row_codes + threadIdx.x, block.query_codes, 1, 0, job.search.table.shape.chunks(), sums);
    row_epilogue(job.search, true, block, row_terms, sums);
  });
}

KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_1(Scan job) { scan_dp4a<1>(job); }
KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_4(Scan job) { scan_dp4a<4>(job); }
