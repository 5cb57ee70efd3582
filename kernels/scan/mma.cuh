// The scan for larger batches, on the tensor cores of any card. A panel is 64 bytes of each code, and panels pass
// through a ring of STAGES buffers. Warps form a grid of DOWN (rows) by ACROSS (queries).
#pragma once
#include "scan/epilogue.cuh"

template <u32 QUERIES, u32 DOWN, u32 ACROSS, u32 STAGES> struct MmaScan {
  static constexpr u32 THREADS = DOWN * ACROSS * LANES, PANEL_CHUNKS = 4;
  static constexpr u32 WORDS = TILE_WORDS / DOWN, M = QUERIES / ACROSS / 16;

  // Its size is in crates/backend-gpu/src/kernels/scanner.rs too.
  struct Shared {
    uint4 rows[STAGES][PANEL_CHUNKS * TILE_ROWS];
    uint4 queries[STAGES][PANEL_CHUNKS * QUERIES];
    float4 row_terms[TILE_ROWS];
  };

  const Block block;
  const u32 panels;
  Shared& shared;
  int sums[M][4 * WORDS][4];

  DEVICE static u32 first_word() { return warp() % DOWN * WORDS; }
  DEVICE static u32 first_query() { return warp() / DOWN * 16 * M; }

  template <u32 COUNT> DEVICE static void copy(uint4* to, const uint4* from) {
#pragma unroll
    for (u32 start = 0; start < COUNT; start += THREADS)
      if (start + THREADS <= COUNT || start + threadIdx.x < COUNT) copy_async(to + start + threadIdx.x, from + start + threadIdx.x);
  }

  DEVICE void fetch_panel(u32 panel, u32 stage) {
    if (panel < panels) {
      copy<PANEL_CHUNKS * TILE_ROWS>(shared.rows[stage], block.row_codes + panel * PANEL_CHUNKS * TILE_ROWS);
      copy<PANEL_CHUNKS * QUERIES>(shared.queries[stage], block.query_codes + panel * PANEL_CHUNKS * QUERIES);
    }
    close_copy_group();
  }

  DEVICE void start_fetching() {
    copy<TILE_ROWS>(reinterpret_cast<uint4*>(shared.row_terms), reinterpret_cast<const uint4*>(block.row_terms));
#pragma unroll
    for (u32 panel = 0; panel + 1 < STAGES; panel++) fetch_panel(panel, panel);
  }

  DEVICE void multiply_panel(u32 stage) {
#pragma unroll
    for (u32 chunk = 0; chunk < PANEL_CHUNKS; chunk += 2) {
      const uint4* queries = shared.queries[stage] + (chunk + lane() / 16) * QUERIES + first_query() + lane() % 16;
      const uint4* rows = shared.rows[stage] + (chunk + lane() / 8 % 2) * TILE_ROWS + first_word() * 32 + lane() / 16 * 8 + lane() % 8;
      uint4 a[M];
#pragma unroll
      for (u32 m = 0; m < M; m++) a[m] = load_fragments(queries + 16 * m);
#pragma unroll
      for (u32 n = 0; n < 4 * WORDS; n += 2) {
        const uint4 b = load_fragments(rows + 8 * n);
#pragma unroll
        for (u32 m = 0; m < M; m++) {
          multiply_fragments(sums[m][n], a[m], b.x, b.y);
          multiply_fragments(sums[m][n + 1], a[m], b.z, b.w);
        }
      }
    }
  }

  DEVICE void multiply() {
    u32 stage = 0, spare = STAGES - 1;
#pragma unroll 1
    for (u32 panel = 0; panel < panels; panel++) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      fetch_panel(panel + STAGES - 1, spare);
      multiply_panel(stage);
      spare = stage, stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
  }

  DEVICE static void scan_block(const Search& search, bool is_sample, const Block& block) {
    extern __shared__ uint4 dynamic_shared[];
    const u32 panels = search.table.shape.chunks() / PANEL_CHUNKS;
    MmaScan scan = {block, panels, *reinterpret_cast<Shared*>(dynamic_shared), {}};
    scan.start_fetching();
    Epilogue<M, WORDS> epilogue = {search, is_sample, scan.block.first_query + first_query(), first_word(), 16};
    epilogue.load_queries();
    epilogue.load_allowed(scan.block);
    scan.multiply();
    // The looser bound saves only arithmetic, and with long rows and few queries the scan waits for memory instead.
    epilogue.plan(scan.block, scan.shared.row_terms, QUERIES >= 16 * panels);
    epilogue.run(scan.block, scan.sums, scan.shared.row_terms);
    epilogue.write_survivors();
  }

  DEVICE static void run(const Scan& job) {
    for_own_blocks<QUERIES>(job, [&](const Block& block) { scan_block(job.search, job.is_sample, block), __syncthreads(); });
  }
};

KERNEL void __launch_bounds__(128, 4) scan_mma_16(Scan job) { MmaScan<16, 4, 1, 4>::run(job); }
KERNEL void __launch_bounds__(128, 3) scan_mma_64(Scan job) { MmaScan<64, 2, 2, 4>::run(job); }
KERNEL void __launch_bounds__(128, 2) scan_mma_128(Scan job) { MmaScan<128, 1, 4, 3>::run(job); }
