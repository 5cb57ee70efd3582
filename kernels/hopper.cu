// The scan for large batches on Hopper, as a module of its own, since no other card can load it.
//
// Grid: one block for each multiprocessor, a multiple of the query tiles. A block keeps one tile of 128 queries
// for its whole life, in shared memory if they fit. Each of its two warpgroups streams tiles of rows through
// its own ring, which it refills itself, so one's products overlap the other's sifting.
//
// Shared memory, whose size is in crates/device/src/gpu/kernels.rs too: Header, the queries, the two rings.
#include "hopper.cuh"
#include "scan.cuh"

constexpr u32 QUERIES = 128, GROUPS = 2, STAGES_MAX = 8;
constexpr u32 CHUNK_STRIDE_BYTES = TILE_ROWS * CHUNK_BYTES, SLAB_CHUNKS = 4, SLAB_BYTES = SLAB_CHUNKS * CHUNK_STRIDE_BYTES;
static_assert(QUERIES == TILE_ROWS, "slabs of queries and of rows are alike");

struct alignas(256) Header {
  float4 row_terms[GROUPS][TILE_ROWS];
  u64 slab_barriers[GROUPS][STAGES_MAX];
  u64 query_barrier;
};
static_assert(sizeof(Header) == 4352, "");

// A place in a warpgroup's sequence of tiles, and in its ring.
struct Cursor {
  Block block;
  u32 slab, stage, parity;
};

struct Stream {
  const Scan& job;
  const u32 first_query, turn_step, slabs;
  const u32 queries, ring, barriers;  // Shared addresses.

  DEVICE u32 stage_bytes() const { return job.keeps_queries ? SLAB_BYTES : 2 * SLAB_BYTES; }
  DEVICE Barrier barrier(const Cursor& at) const { return {barriers + 8 * at.stage}; }

  // The first block from `turn` on that has rows. It is empty at the end.
  DEVICE Block block_from(u32 turn) const {
    for (; turn < (job.is_sample ? job.search.sample_tiles : job.search.table.tiles); turn += turn_step) {
      const Block block = find_block(job.search, job.is_sample, first_query, turn);
      if (!block.is_empty()) return block;
    }
    return {};
  }

  DEVICE void next_stage(Cursor& at) const {
    if (++at.stage == job.stages) at.stage = 0, at.parity ^= 1;
  }

  // One thread asks for the next slab.
  DEVICE void fetch(Cursor& at) const {
    if (at.block.is_empty()) return;
    const u32 to = ring + at.stage * stage_bytes(), offset = at.slab * SLAB_CHUNKS * TILE_ROWS;
    barrier(at).expect(stage_bytes());
    barrier(at).copy(to, at.block.row_codes + offset, SLAB_BYTES);
    if (!job.keeps_queries) barrier(at).copy(to + SLAB_BYTES, at.block.query_codes + offset, SLAB_BYTES);
    next_stage(at);
    if (++at.slab == slabs) at.slab = 0, at.block = block_from(at.block.turn + turn_step);
  }

  DEVICE void multiply_slab(Cursor& at, u32 slab, int (&sums)[2][16][4]) const {
    const u32 rows = ring + at.stage * stage_bytes();
    const u64 a = describe_matrix(job.keeps_queries ? queries + slab * SLAB_BYTES : rows + SLAB_BYTES, CHUNK_STRIDE_BYTES);
    const u64 b = describe_matrix(rows, CHUNK_STRIDE_BYTES);
    barrier(at).wait(at.parity);
    begin_products();
#pragma unroll
    for (u32 chunk = 0; chunk < SLAB_CHUNKS; chunk += 2) {
#pragma unroll
      for (u32 m = 0; m < 2; m++) start_product(sums[m], a + chunk * TILE_ROWS + 64 * m, b + chunk * TILE_ROWS, slab + chunk > 0);
    }
    close_product_group();
    next_stage(at);
  }
};

KERNEL void __launch_bounds__(GROUPS * GROUP_THREADS, 1) scan_wgmma(const __grid_constant__ Scan job) {
  extern __shared__ Header headers[];
  Header& header = headers[0];
  const Search& search = job.search;
  if (!search.signals->needs_scan) return;

  const u32 group = from_lane(threadIdx.x / GROUP_THREADS, 0), member = threadIdx.x % GROUP_THREADS;
  const u32 query_tiles = (search.queries + QUERIES - 1) / QUERIES, slabs = search.table.shape.chunks() / SLAB_CHUNKS;
  const u32 queries = shared_address(headers + 1), kept_bytes = job.keeps_queries ? slabs * SLAB_BYTES : 0;
  const u32 ring = queries + kept_bytes + group * job.stages * (job.keeps_queries ? 1 : 2) * SLAB_BYTES;
  const Stream stream = {job,     blockIdx.x % query_tiles * QUERIES, gridDim.x / query_tiles * GROUPS, slabs,
                         queries, ring,                               shared_address(header.slab_barriers[group])};
  const Barrier query_barrier = {shared_address(&header.query_barrier)};

  Cursor reading = {stream.block_from(blockIdx.x / query_tiles * GROUPS + group)}, fetching = reading;
  if (member < STAGES_MAX) Barrier{stream.barriers + 8 * member}.init();
  if (threadIdx.x == 0) query_barrier.init();
  publish_barriers();
  __syncthreads();
  if (threadIdx.x == 0) {
    query_barrier.expect(kept_bytes);
    if (kept_bytes > 0) query_barrier.copy(queries, search.codes + stream.first_query * slabs * SLAB_CHUNKS, kept_bytes);
  }
  if (member == 0)
    for (u32 stage = 0; stage < job.stages; stage++) stream.fetch(fetching);
  Sifter<2, TILE_WORDS> sifter = {search, job.is_sample != 0, stream.first_query + member / LANES * 16, 0, 64};
  sifter.load_queries();
  query_barrier.wait(0);

  // Once every warp has finished with a slab, its buffer takes the next that is not yet on its way.
  auto release_slab = [&] {
    sync_group(group);
    if (member == 0) stream.fetch(fetching);
    sync_warp();
  };
  int sums[2][16][4] = {};
  while (!reading.block.is_empty()) {
    const float4 row_terms = reading.block.row_terms[member];
    sifter.load_open(reading.block);
    stream.multiply_slab(reading, 0, sums);
#pragma unroll 1
    for (u32 slab = 1; slab < slabs; slab++) {
      stream.multiply_slab(reading, slab, sums);
      wait_for_products<1>();
      release_slab();
    }
    // The terms of the tile before are free once all have passed a barrier since sifting it.
    if (slabs == 1) sync_group(group);
    header.row_terms[group][member] = row_terms;
    wait_for_products<0>();
    take_products(sums[0]), take_products(sums[1]);
    release_slab();
    const Block block = reading.block;
    reading.block = stream.block_from(block.turn + stream.turn_step);
    sifter.sift(block, sums, header.row_terms[group]);
  }
}
