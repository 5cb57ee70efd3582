// The scan for large batches on Hopper, as a module of its own, since no other card can load it.
//
// Grid: one block for each multiprocessor, a multiple of the query tiles. A block keeps one tile of 128 queries
// for its whole life, in shared memory if they fit. Two warpgroups each take their own tiles of rows through
// their own ring. They take turns to multiply, so one's products overlap the other's sifting. A third has a thread to
// refill each ring.
//
// Shared memory, whose size is in crates/device/src/gpu/scanner.rs too: Header, the queries, the two rings.
#include "hopper.cuh"
#include "sifter.cuh"

constexpr u32 QUERIES = 128, STREAMS = 2, STAGES_MAX = 8;
constexpr u32 CHUNK_STRIDE_BYTES = TILE_ROWS * CHUNK_BYTES, SLAB_CHUNKS = 4, SLAB_BYTES = SLAB_CHUNKS * CHUNK_STRIDE_BYTES;
static_assert(QUERIES == TILE_ROWS, "slabs of queries and of rows are alike");

struct alignas(256) Header {
  float4 row_terms[STREAMS][2][TILE_ROWS];
  u64 filled[STREAMS][STAGES_MAX];
  u64 emptied[STREAMS][STAGES_MAX];
  u64 queries_arrived;
};
static_assert(sizeof(Header) == 8704, "");

// A sequence of tiles, and a place in the ring that they pass through.
struct Stream {
  const Scan& job;
  Header& header;
  const u32 index;
  u32 stage = 0, parity = 0;

  DEVICE u32 query_tiles() const { return (job.search.queries + QUERIES - 1) / QUERIES; }
  DEVICE u32 first_query() const { return blockIdx.x % query_tiles() * QUERIES; }
  DEVICE u32 slabs() const { return job.search.table.shape.chunks() / SLAB_CHUNKS; }
  DEVICE u32 kept_bytes() const { return job.keeps_queries ? slabs() * SLAB_BYTES : 0; }
  DEVICE u32 stage_bytes() const { return job.keeps_queries ? SLAB_BYTES : 2 * SLAB_BYTES; }
  DEVICE u32 queries() const { return shared_address(&header + 1); }
  DEVICE u32 ring() const { return queries() + kept_bytes() + index * job.stages * stage_bytes(); }
  DEVICE Barrier filled() const { return {shared_address(header.filled[index]) + 8 * stage}; }
  DEVICE Barrier emptied() const { return {shared_address(header.emptied[index]) + 8 * stage}; }
  DEVICE Barrier queries_arrived() const { return {shared_address(&header.queries_arrived)}; }

  DEVICE void advance() {
    if (++stage == job.stages) stage = 0, parity ^= 1;
  }

  // Both streams have the same rounds. The second may find its last block empty.
  DEVICE u32 first_round() const { return blockIdx.x / query_tiles() * STREAMS; }
  DEVICE u32 round_step() const { return gridDim.x / query_tiles() * STREAMS; }
  DEVICE u32 end() const { return job.is_sample ? job.search.sample_tiles : job.search.table.tiles; }

  DEVICE Block block_of(u32 round) const {
    return round + index < end() ? find_block(job.search, job.is_sample, first_query(), round + index) : Block{};
  }

  // One thread runs this.
  DEVICE void produce() {
    if (index == 0) {
      queries_arrived().expect(kept_bytes());
      if (job.keeps_queries) queries_arrived().copy(queries(), job.search.codes + first_query() * slabs() * SLAB_CHUNKS, kept_bytes());
    }
    const u32 step = round_step();
#pragma unroll 1
    for (u32 round = first_round(); round < end(); round += step) {
      const Block block = block_of(round);
      if (block.is_empty()) continue;
#pragma unroll 1
      for (u32 slab = 0; slab < slabs(); slab++) {
        const u32 to = ring() + stage * stage_bytes(), offset = slab * SLAB_CHUNKS * TILE_ROWS;
        // A new barrier reads as having finished the phase before its first.
        emptied().wait(parity ^ 1);
        filled().expect(stage_bytes());
        filled().copy(to, block.row_codes + offset, SLAB_BYTES);
        if (!job.keeps_queries) filled().copy(to + SLAB_BYTES, block.query_codes + offset, SLAB_BYTES);
        advance();
      }
    }
  }

  // Starts one slab's products, and returns the barrier that frees its buffer.
  DEVICE Barrier start_slab(u32 slab, int (&sums)[2][16][4]) {
    const u32 b = describe_matrix(ring(), CHUNK_STRIDE_BYTES) + stage * (stage_bytes() / 16);
    const u32 a = job.keeps_queries ? describe_matrix(queries(), CHUNK_STRIDE_BYTES) + slab * (SLAB_BYTES / 16) : b + SLAB_BYTES / 16;
    const Barrier freeing = emptied();
    filled().wait(parity);
    advance();
    begin_products();
#pragma unroll
    for (u32 chunk = 0; chunk < SLAB_CHUNKS; chunk += 2) {
#pragma unroll
      for (u32 m = 0; m < 2; m++) start_product(sums[m], a + chunk * TILE_ROWS + 64 * m, b + chunk * TILE_ROWS, chunk > 0 || slab > 0);
    }
    close_product_group();
    return freeing;
  }

  // A warpgroup runs this. A tile's survivors are written during the next, by when their slots are known.
  DEVICE void consume() {
    const u32 member = threadIdx.x % GROUP_THREADS;
    Sifter<2, TILE_WORDS> sifter = {job.search, job.is_sample != 0, first_query() + member / LANES * 16, 0, 64};
    sifter.load_queries();
    queries_arrived().wait(0);
    int sums[2][16][4] = {};
    u32 side = 0;
    const u32 step = round_step();
    Block next;
    float4 next_terms = {};
    auto look_ahead = [&](u32 round) {
      next = block_of(round);
      if (!next.is_empty()) next_terms = __ldg(next.row_terms + member);
    };
    look_ahead(first_round());
    if (index == 1) give_turn(0);
#pragma unroll 1
    for (u32 round = first_round(); round < end(); round += step) {
      const Block block = next;
      const bool is_empty = vote(block.is_empty());
      if (!is_empty) sifter.load_open(block);
      wait_for_turn(index);
      if (is_empty) {
        give_turn(1 - index);
        look_ahead(round + step);
        continue;
      }
      Barrier previous = start_slab(0, sums);
#pragma unroll 1
      for (u32 slab = 1; slab < slabs(); slab++) {
        const Barrier current = start_slab(slab, sums);
        wait_for_products<1>();
        previous.arrive_if(lane() == 0);
        previous = current;
      }
      give_turn(1 - index);
      // A slow warp may still be reading the other side, but no warp is two tiles behind.
      float4* row_terms = header.row_terms[index][side ^= 1];
      row_terms[member] = next_terms;
      look_ahead(round + step);
      sync_group(index);
      sifter.weigh(block, row_terms, true);
      sifter.write_survivors();
      wait_for_products<0>();
      take_products(sums[0]), take_products(sums[1]);
      previous.arrive_if(lane() == 0);
      sifter.sift(block, sums, row_terms);
    }
    if (index == 0) wait_for_turn(0);
    sifter.write_survivors();
  }
};

KERNEL void __launch_bounds__((STREAMS + 1) * GROUP_THREADS, 1) scan_wgmma(const __grid_constant__ Scan job) {
  extern __shared__ Header headers[];
  Header& header = headers[0];
  if (!job.search.signals->needs_scan) return;
  if (threadIdx.x < STREAMS * STAGES_MAX) {
    Barrier{shared_address(header.filled[0] + threadIdx.x)}.init(1);
    Barrier{shared_address(header.emptied[0] + threadIdx.x)}.init(GROUP_THREADS / LANES);
  }
  if (threadIdx.x == 0) Barrier{shared_address(&header.queries_arrived)}.init(1);
  publish_barriers();
  __syncthreads();
  // Taking it from one lane tells the compiler that the whole warp agrees.
  const u32 group = from_lane(threadIdx.x / GROUP_THREADS, 0);
  if (group == STREAMS) {
    shrink_registers<40>();
    if (warp() % 4 < STREAMS && lane() == 0) Stream{job, header, warp() % 4}.produce();
  } else {
    grow_registers<232>();
    Stream{job, header, group}.consume();
  }
}
