// The scan for larger batches on Hopper, as a module of its own, since no other card can load it.
//
// Grid: one block for each multiprocessor, rounded to a multiple of the teams. A team is the blocks that have the same
// queries. They keep them throughout, in shared memory if they fit, and divide the tiles among themselves. Two
// warpgroups of a block take turns to multiply, so one's products overlap the other's epilogue. Either they share the
// queries and take every other tile, or they share the rows and each has a tile of queries, which halves the reads from
// L2. Queries too long to keep pass through the ring with the rows. Warpgroups that share rows then multiply each panel
// together and take no turns, since the ring cannot hold a whole tile.
//
// With only two such warps for each scheduler, every stall in them costs several cycles. So a third warpgroup does all
// the other work: one warp fills a ring of codes, one fills a ring of TileInfo, and two find each tile's worst norms.
//
// Shared memory holds the Header, the queries and the ring of codes. crates/backend-gpu/src/kernels/scanner.rs has its
// size too.
#include "common/hopper.cuh"
#include "scan/fast_epilogue.cuh"

constexpr u32 GROUPS = 2, GROUP_WARPS = GROUP_THREADS / LANES, STAGES_MAX = 12, INFOS = 6;
// The last panel of a code may be half as wide.
constexpr u32 PANEL_CHUNKS = 8, PANEL_WIDTH = PANEL_CHUNKS * CHUNK_BYTES;
// The last two infos have these in place of a tile's number, to end the warps that read them.
constexpr u32 END = ~1u, AFTER_END = ~0u;
static_assert(INFOS % 2 == 0, "whoever takes every other info never skips a phase of its barrier");

// Everything about a tile except its codes. Every thread of a warpgroup reads it, so every one arrives at its barriers.
struct TileInfo {
  float4 row_terms[TILE_ROWS];
  u32 tile, turn, is_full, suits_fast_epilogue;
  float2 worst[4];
};

template <u32 SLOTS> struct RingBarriers {
  u64 filled[SLOTS], emptied[SLOTS];

  DEVICE void init(u32 readers) {
    if (threadIdx.x >= SLOTS) return;
    Barrier{shared_address(filled + threadIdx.x)}.init(1);
    Barrier{shared_address(emptied + threadIdx.x)}.init(readers);
  }
};

struct alignas(256) Header {
  TileInfo infos[INFOS];
  Backlog backlogs[GROUPS * GROUP_WARPS];
  RingBarriers<INFOS> info_barriers;
  RingBarriers<STAGES_MAX> stage_barriers;
  u64 norms_found[INFOS];
  u64 queries_arrived;
};
static_assert(sizeof(Header) == 31488, "");

// A place in a ring.
template <u32 SLOTS> struct Cursor {
  RingBarriers<SLOTS>& barriers;
  const u32 slots;
  u32 slot = 0, parity = 0;

  DEVICE Barrier filled() const { return {shared_address(barriers.filled) + 8 * slot}; }
  DEVICE Barrier emptied() const { return {shared_address(barriers.emptied) + 8 * slot}; }
  DEVICE void wait_until_filled() const { filled().wait(parity); }
  // A new barrier reads as having finished the phase before its first.
  DEVICE void wait_until_emptied() const { emptied().wait(parity ^ 1); }

  DEVICE void advance() {
    if (++slot == slots) slot = 0, parity ^= 1;
  }

  DEVICE void skip(u32 count) {
#pragma unroll 1
    for (slot += count; slot >= slots; slot -= slots) parity ^= 1;
  }
};

// A tile of queries is M matrices of 64.
template <u32 M> struct WgmmaScan {
  static constexpr u32 QUERIES = 64 * M;

  const Scan& job;
  Header& header;
  Cursor<INFOS> info = {header.info_barriers, INFOS};
  Cursor<STAGES_MAX> stage = {header.stage_barriers, job.stages};

  DEVICE u32 team_queries() const { return QUERIES << job.shares_rows; }
  DEVICE u32 teams() const { return (job.search.queries + team_queries() - 1) / team_queries(); }
  DEVICE u32 first_query() const { return blockIdx.x % teams() * team_queries(); }
  DEVICE u32 code_bytes() const { return job.search.table.shape.code_bytes; }
  DEVICE u32 kept_bytes() const { return job.keeps_queries ? team_queries() * code_bytes() : 0; }
  DEVICE u32 stage_bytes() const { return PANEL_WIDTH * (TILE_ROWS + (job.keeps_queries ? 0 : team_queries())); }
  DEVICE bool takes_turns() const { return job.keeps_queries || !job.shares_rows; }
  DEVICE u32 queries() const { return shared_address(&header + 1); }
  DEVICE u32 ring() const { return queries() + kept_bytes(); }
  DEVICE Barrier queries_arrived() const { return {shared_address(&header.queries_arrived)}; }
  DEVICE Barrier norms_found() const { return {shared_address(header.norms_found) + 8 * info.slot}; }

  template <class Visit> DEVICE void for_each_block(Visit visit) const {
    const u32 first = first_query(), step = gridDim.x / teams();
#pragma unroll 1
    for (u32 turn = blockIdx.x / teams(); turn < (job.is_sample ? job.search.sample_tiles : job.search.table.tiles - job.search.first_tile); turn += step)
      if (const Block block = find_block(job.search, job.is_sample, first, turn); !block.is_empty()) visit(block);
  }

  // One thread runs this, to copy the queries and then each tile's codes to shared memory.
  DEVICE void send_codes() {
    queries_arrived().expect(kept_bytes());
    if (job.keeps_queries) queries_arrived().copy(queries(), job.search.codes + first_query() * code_bytes() / CHUNK_BYTES, kept_bytes());
    for_each_block([&](const Block& block) {
#pragma unroll 1
      for (u32 at = 0; at < code_bytes(); at += PANEL_WIDTH) {
        const u32 to = ring() + stage.slot * stage_bytes(), width = min(PANEL_WIDTH, code_bytes() - at), chunk = at / CHUNK_BYTES;
        stage.wait_until_emptied();
        stage.filled().expect(stage_bytes() / PANEL_WIDTH * width);
        stage.filled().copy(to, block.row_codes + chunk * TILE_ROWS, width * TILE_ROWS);
#pragma unroll 1
        for (u32 first = 0; first < team_queries() && !job.keeps_queries; first += QUERIES)
          stage.filled().copy(to + PANEL_WIDTH * (TILE_ROWS + first), block.query_codes + first * code_bytes() / CHUNK_BYTES + chunk * QUERIES, width * QUERIES);
        stage.advance();
      }
    });
  }

  // Another thread runs this. One thread for both could deadlock, since a warpgroup waits for its next info while it
  // still holds a panel.
  DEVICE void send_infos() {
    auto send = [&](const Block& block) {
      TileInfo& to = header.infos[info.slot];
      info.wait_until_emptied();
      to.tile = block.tile, to.turn = block.turn, to.is_full = block.is_full;
      info.filled().expect(block.is_empty() ? 0 : sizeof(to.row_terms));
      if (!block.is_empty()) info.filled().copy(shared_address(to.row_terms), block.row_terms, sizeof(to.row_terms));
      info.advance();
    };
    for_each_block(send);
    send({0, 0, END}), send({0, 0, AFTER_END});
  }

  // Two warps run this, each on every other info.
  DEVICE void find_worst_norms(u32 first) {
    info.slot = first;
#pragma unroll 1
    for (u32 tile = 0; tile < END; info.advance(), info.advance()) {
      TileInfo& own = header.infos[info.slot];
      info.wait_until_filled();
      tile = own.tile;
      float2 worst = {};
      // With such long rows the epilogue takes little of the time, and its closer bounds leave fewer rows to rescore.
      const bool suits = job.keeps_queries && own.is_full && suits_fast_epilogue(own.row_terms, worst);
      if (lane() < 4) own.worst[lane()] = worst;
      if (lane() == 0) own.suits_fast_epilogue = suits;
      norms_found().arrive();
    }
  }

  // Starts one panel's products, and returns the barrier that frees its buffer. `own_queries` is where the group's queries
  // are kept, or else how far into each stage they lie.
  DEVICE Barrier start_panel(u32 own_queries, u32 at, int (&sums)[M][16][4]) {
    const u32 rows = ring() + stage.slot * stage_bytes(), b = describe_matrix(rows, TILE_ROWS * CHUNK_BYTES);
    const u32 a = describe_matrix(job.keeps_queries ? own_queries + at * QUERIES : rows + own_queries, QUERIES * CHUNK_BYTES);
    auto start_half = [&](u32 first) {
#pragma unroll
      for (u32 chunk = first; chunk < first + PANEL_CHUNKS / 2; chunk += 2) {
#pragma unroll
        for (u32 m = 0; m < M; m++) start_product(sums[m], a + chunk * QUERIES + 64 * m, b + chunk * TILE_ROWS, chunk > 0 || at > 0);
      }
    };
    const Barrier freeing = stage.emptied();
    stage.wait_until_filled();
    if (at + PANEL_WIDTH <= code_bytes()) begin_products(), start_half(0), start_half(PANEL_CHUNKS / 2), close_product_group();
    else begin_products(), start_half(0), close_product_group();
    stage.advance();
    return freeing;
  }

  // Starts a tile's products, and returns the barrier that frees its last panel.
  DEVICE Barrier start_tile(u32 own_queries, int (&sums)[M][16][4]) {
    Barrier previous = start_panel(own_queries, 0, sums);
#pragma unroll 1
    for (u32 at = PANEL_WIDTH; at < code_bytes(); at += PANEL_WIDTH) {
      const Barrier current = start_panel(own_queries, at, sums);
      wait_for_products<1>();
      previous.arrive_if(lane() == 0);
      previous = current;
    }
    return previous;
  }

  // Leaves a tile to the other group. By this group's next turn that one has seen the tile's panels arrive, so no
  // barrier is more than one phase behind the cursor.
  DEVICE void leave_tile() { info.advance(), stage.skip((code_bytes() + PANEL_WIDTH - 1) / PANEL_WIDTH); }

  DEVICE u32 next_tile() const {
    norms_found().wait(info.parity);
    // Taking it from one lane tells the compiler that the whole warp agrees.
    return from_lane(header.infos[info.slot].tile, 0);
  }

  // Each of the two multiplying warpgroups runs this.
  DEVICE void consume(u32 group) {
    const u32 query_offset = job.shares_rows * group * QUERIES;
    const u32 own_queries = job.keeps_queries ? queries() + query_offset * code_bytes() : PANEL_WIDTH * (TILE_ROWS + query_offset);
    FastEpilogue<M> fast = {{job.search, job.is_sample != 0, first_query() + query_offset + warp() % GROUP_WARPS * 16, 0, 64}, header.backlogs[warp()]};
    fast.load_queries();
    queries_arrived().wait(0);
    int sums[M][16][4] = {};
    if (group == 1 && takes_turns()) give_turn(0);
    if (group == 1 && !job.shares_rows) leave_tile();
    u32 tile = next_tile();
#pragma unroll 1
    while (tile < END) {
      if (takes_turns()) wait_for_turn(group);
      const Barrier panel_read = start_tile(own_queries, sums), info_read = info.emptied();
      if (takes_turns()) give_turn(1 - group);
      const TileInfo& own = header.infos[info.slot];
      const Block block = {0, own.turn, tile};
      const float2 worst = own.worst[lane() % 4];
      const bool suits_rows = own.suits_fast_epilogue;
      info.advance();
      if (!job.shares_rows) leave_tile();
      tile = next_tile();
      const bool is_fast = fast.get_ready(block, suits_rows);
      wait_for_products<0>();
#pragma unroll
      for (u32 m = 0; m < M; m++) take_products(sums[m]);
      panel_read.arrive_if(lane() == 0);
      if (is_fast) fast.run(block, sums, own.row_terms, worst);
      else fast.general.run(block, sums, own.row_terms);
      info_read.arrive();
    }
    // The first group to reach the end takes the last turn that was given.
    if (tile == END && query_offset == 0 && takes_turns()) wait_for_turn(group);
    fast.finish();
  }

  DEVICE static void run(const Scan& job) {
    extern __shared__ Header headers[];
    Header& header = headers[0];
    if (!job.search.signals->needs_scan) return;
    header.info_barriers.init(GROUP_THREADS << job.shares_rows);
    header.stage_barriers.init(GROUP_WARPS << job.shares_rows);
    if (threadIdx.x < INFOS) Barrier{shared_address(header.norms_found + threadIdx.x)}.init(LANES);
    if (threadIdx.x == 0) Barrier{shared_address(&header.queries_arrived)}.init(1);
    publish_barriers();
    __syncthreads();
    const u32 own_warp = from_lane(warp(), 0), group = own_warp / GROUP_WARPS, role = own_warp % GROUP_WARPS;
    WgmmaScan scan = {job, header};
    if (group == GROUPS) {
      shrink_registers<40>();
      if (role >= 2) scan.find_worst_norms(role - 2);
      else if (lane() == 0) role == 0 ? scan.send_codes() : scan.send_infos();
    } else {
      grow_registers<232>();
      scan.consume(group);
    }
  }
};

KERNEL void __launch_bounds__((GROUPS + 1) * GROUP_THREADS, 1) scan_wgmma_64(const __grid_constant__ Scan job) { WgmmaScan<1>::run(job); }
KERNEL void __launch_bounds__((GROUPS + 1) * GROUP_THREADS, 1) scan_wgmma_128(const __grid_constant__ Scan job) { WgmmaScan<2>::run(job); }
