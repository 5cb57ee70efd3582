// Builds an IVF index: finds each row's nearest centroid, and stores a code of the difference in that centroid's list.
#pragma once
#include "ivf/products.cuh"
#include "rows/codes.cuh"

struct Centroids {
  const float* values;  // [count][code_bytes], padded with zeros.
  uint4* codes;         // [count][chunk], relative to the table's centre.
  float4* terms;        // The scale, the bias as a row would have it, the bias under l2, and the centred length.
  u32 count;
  u32 unused;

  DEVICE const float* values_of(const Shape& shape, u32 list) const { return values + u64(list) * shape.code_bytes; }
};

// A tile of a list has the codes and terms of TILE_ROWS rows, laid out as in a segment, and then their serials. A
// serial counts the rows in the order in which they joined the index, and stays the same when compaction moves its row.
struct Tile {
  uint4* codes;
  float4* terms;
  u32* serials;
};

// The tiles of all lists, in allocations of 2^shift each.
struct ListStorage {
  char* const* parts;
  u32 shift;
  u32 unused;

  DEVICE Tile tile(const Shape& shape, u32 number) const {
    const u32 bytes = TILE_ROWS * (shape.code_bytes + sizeof(float4) + sizeof(u32));
    uint4* codes = reinterpret_cast<uint4*>(parts[number >> shift] + u64(number & ((1u << shift) - 1)) * bytes);
    float4* terms = reinterpret_cast<float4*>(codes + TILE_ROWS * shape.chunks());
    return {codes, terms, reinterpret_cast<u32*>(terms + TILE_ROWS)};
  }
};

struct Entry {
  u32 row, serial, list;
  u32 slot;  // TILE_ROWS times the tile's number, plus the place in it.
};

struct ListJob {
  Table table;
  Centre centre;
  Centroids centroids;
  ListStorage storage;
  const void* input;  // Rows or entries.
  u32* lists;
  u32 count;
  u32 unused;
};
static_assert(sizeof(ListJob) == sizeof(Table) + 88, "");

// One warp for each centroid.
KERNEL void encode_centroids(ListJob job) {
  const Shape& shape = job.table.shape;
  const u32 list = blockIdx.x * warps() + warp();
  if (list >= job.centroids.count) return;
  const Centre centroid = {job.centroids.values_of(shape, list), 0};
  auto vector_at = [&](u32 at) { return centre_at(centroid, at); };
  const Quantised c = quantise(shape, vector_at, job.centre, 1, job.centroids.codes + u64(list) * shape.chunks(), 1);
  const float gap_bias = float(-c.norm * c.norm / 2);
  if (lane() == 0) job.centroids.terms[list] = {c.scale, shape.metric == L2 ? gap_bias : float(c.along_centre), gap_bias, rounded_up(c.norm)};
}

// Writes the centroid nearest to each row, as far as their codes tell. One warp for each 32 rows.
KERNEL void __launch_bounds__(128, 3) assign_rows(ListJob job) {
  const Table& table = job.table;
  const u32 first = (blockIdx.x * warps() + warp()) * LANES, chunks = table.shape.chunks(), last_list = job.centroids.count - 1;
  if (first >= job.count) return;
  const uint4* rows[4];
  float scales[4];
  u64 best[4] = {};
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    const u32 row = static_cast<const u32*>(job.input)[min(first + own_row(r), job.count - 1)], place = table.place(row);
    const Segment segment = table.segment(row);
    rows[r] = segment.code(table.shape, place);
    scales[r] = segment.terms(table.shape)[place].x;
  }
#pragma unroll 1
  for (u32 start = 0; start <= last_list; start += GROUP_COLUMNS) {
    Products<4> products = {};
    products.multiply(rows, TILE_ROWS, [&](u32 column) { return job.centroids.codes + min(start + column, last_list) * chunks; }, chunks);
#pragma unroll
    for (u32 j = 0; j < products.COLUMNS; j++) {
      const u32 list = min(start + own_column(j), last_list);
      const float4 terms = job.centroids.terms[list];
#pragma unroll
      for (u32 r = 0; r < 4; r++) best[r] = max(best[r], make_key(fmaf(float(products.at(r, j)) * scales[r], terms.x, terms.z), list));
    }
  }
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    best[r] = max(best[r], from_partner(best[r], 1));
    best[r] = max(best[r], from_partner(best[r], 2));
    if (lane() % 4 == 0 && first + own_row(r) < job.count) job.lists[first + own_row(r)] = key_row(best[r]);
  }
}

// One warp for each entry. The row keeps the bias that it has in its table.
KERNEL void store_entries(ListJob job) {
  const Table& table = job.table;
  const u32 index = blockIdx.x * warps() + warp();
  if (index >= job.count) return;
  const Entry entry = static_cast<const Entry*>(job.input)[index];
  const Tile tile = job.storage.tile(table.shape, entry.slot / TILE_ROWS);
  const u32 slot = entry.slot % TILE_ROWS;
  const Centre centroid = {job.centroids.values_of(table.shape, entry.list), 0};
  const Quantised x = quantise_row(table.shape, table.vector(entry.row), centroid, tile.codes + slot);
  if (lane() > 0) return;
  const float bias = table.segment(entry.row).terms(table.shape)[table.place(entry.row)].y;
  tile.terms[slot] = {x.scale, bias, rounded_up(x.error_norm), rounded_up(x.code_norm)};
  tile.serials[slot] = entry.serial;
}
