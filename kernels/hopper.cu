// The scan for large batches on Hopper, as a module of its own, since no other card can load it.
//
// Grid: one block for each multiprocessor, a multiple of the query tiles. A block keeps one tile of 128 queries
// for its whole life, in shared memory if they fit. Two warpgroups each take their own tiles of rows through
// their own ring, so one's products overlap the other's sifting. A third has a thread to refill each ring.
//
// Shared memory, whose size is in crates/device/src/gpu/scanner.rs too: Header, the queries, the two rings.
#include "hopper.cuh"
#include "scan.cuh"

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

  template <class Visit> DEVICE void for_each_block(Visit visit) const {
    const u32 step = gridDim.x / query_tiles() * STREAMS, first = first_query();
    const u32 end = job.is_sample ? job.search.sample_tiles : job.search.table.tiles;
#pragma unroll 1
    for (u32 turn = blockIdx.x / query_tiles() * STREAMS + index; turn < end; turn += step)
      visit(find_block(job.search, job.is_sample, first, turn));
  }

  // One thread runs this.
  DEVICE void produce() {
    if (index == 0) {
      queries_arrived().expect(kept_bytes());
      if (job.keeps_queries) queries_arrived().copy(queries(), job.search.codes + first_query() * slabs() * SLAB_CHUNKS, kept_bytes());
    }
    for_each_block([&](const Block& block) {
      if (block.is_empty()) return;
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
    });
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
    for_each_block([&](const Block& block) {
      if (vote(block.is_empty())) return;
      const float4 own_terms = block.row_terms[member];
      sifter.load_open(block);
      Barrier previous = start_slab(0, sums);
#pragma unroll 1
      for (u32 slab = 1; slab < slabs(); slab++) {
        const Barrier current = start_slab(slab, sums);
        wait_for_products<1>();
        previous.arrive_if(lane() == 0);
        previous = current;
      }
      // A slow warp may still be reading the other side, but no warp is two tiles behind.
      float4* row_terms = header.row_terms[index][side ^= 1];
      row_terms[member] = own_terms;
      sync_group(index);
      wait_for_products<0>();
      take_products(sums[0]), take_products(sums[1]);
      previous.arrive_if(lane() == 0);
      sifter.write_survivors();
      sifter.sift(block, sums, row_terms);
    });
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
