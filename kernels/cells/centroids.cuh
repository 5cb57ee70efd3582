// Centroids, and the two things that sealing asks of them: the nearest one to each row, and codes relative to them.
#pragma once
#include "cells/products.cuh"
#include "rows/codes.cuh"

struct Centroids {
  const float* values;  // [count][code_bytes], padded with zeros.
  uint4* codes;         // [count][chunk], relative to the table's centre.
  float4* terms;        // As a row would have them.
  float2* squares;      // At most the squared distance from the table's centre, and from the origin.
  u32 count;
  u32 unused;

  DEVICE const float* values_of(const Shape& shape, u32 cell) const { return values + u64(cell) * shape.code_bytes; }
  DEVICE const uint4* code_of(const Shape& shape, u32 cell) const { return codes + min(cell, count - 1) * shape.chunks(); }
};

struct EncodeCentroids {
  Shape shape;
  Centre centre;
  Centroids centroids;
};
static_assert(sizeof(EncodeCentroids) == 72, "");

// One warp for each centroid.
KERNEL void encode_centroids(EncodeCentroids job) {
  const Shape& shape = job.shape;
  const u32 cell = blockIdx.x * warps() + warp();
  if (cell >= job.centroids.count) return;
  const Centre centroid = {job.centroids.values_of(shape, cell), 0};
  auto vector_at = [&](u32 at) { return centre_at(centroid, at); };
  const Quantised c = quantise(shape, vector_at, job.centre, 1, job.centroids.codes + cell * shape.chunks(), 1);
  const double square = product_of(shape, vector_at, vector_at);
  if (lane() > 0) return;
  job.centroids.terms[cell] = terms_of_row(shape, c);
  job.centroids.squares[cell] = {-rounded_up(-c.norm * c.norm), -rounded_up(-square)};
}

struct AssignRows {
  Table table;
  Centroids centroids;
  const u32* rows;
  u32* cells;
  u32 count;
  u32 unused;
};
static_assert(sizeof(AssignRows) == 96, "");

// Writes the centroid nearest to each row, as far as their codes tell. One warp for each 32 rows.
KERNEL void __launch_bounds__(128, 3) assign_rows(AssignRows job) {
  const Table& table = job.table;
  const u32 first = (blockIdx.x * warps() + warp()) * LANES;
  if (first >= job.count) return;
  const uint4* rows[4];
  float scales[4];
  u64 best[4] = {};
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    const u32 row = job.rows[min(first + own_row(r), job.count - 1)], place = table.place(row);
    const Segment segment = table.segment(row);
    rows[r] = segment.code(table.shape, place);
    scales[r] = segment.terms(table.shape)[place].x;
  }
#pragma unroll 1
  for (u32 start = 0; start < job.centroids.count; start += GROUP_COLUMNS) {
    Products<4> products = {};
    const auto columns = codes_at(1, [&](u32 column) { return job.centroids.code_of(table.shape, start + column); });
    products.multiply(codes_at(TILE_ROWS, [&](u32 r) { return rows[r]; }), ~0u, columns, 0, table.shape.chunks());
#pragma unroll
    for (u32 j = 0; j < products.COLUMNS; j++) {
      const u32 cell = min(start + own_column(j), job.centroids.count - 1);
      const float scale = job.centroids.terms[cell].x, bias = job.centroids.squares[cell].x / -2;
#pragma unroll
      for (u32 r = 0; r < 4; r++) best[r] = max(best[r], make_key(fmaf(float(products.at(r, j)) * scales[r], scale, bias), cell));
    }
  }
#pragma unroll
  for (u32 r = 0; r < 4; r++) {
    best[r] = max(best[r], from_partner(best[r], 1));
    best[r] = max(best[r], from_partner(best[r], 2));
    if (lane() % 4 == 0 && first + own_row(r) < job.count) job.cells[first + own_row(r)] = key_row(best[r]);
  }
}

struct EncodeCentred {
  Shape shape;
  Segment segment;  // Its `rows` is where to stop.
  const float* centroids;
  const u32* cells;  // Of the rows from `first` on.
  float* distances;  // For the same rows: at least the distance from the centroid.
  u32 first;
  u32 unused;
};
static_assert(sizeof(EncodeCentred) == 80, "");

// As `encode`, with the centroid of each row's cell as its centre. One warp for each row.
KERNEL void encode_centred(EncodeCentred job) {
  const Shape& shape = job.shape;
  const u32 index = blockIdx.x * warps() + warp(), row = job.first + index;
  if (row >= job.segment.rows) return;
  const double distance = encode_row(shape, job.segment, row, {job.centroids + u64(job.cells[index]) * shape.code_bytes, 0});
  // The margin covers the scaling of a row to unit length.
  if (lane() == 0) job.distances[index] = rounded_up(distance + (shape.metric == COSINE ? 1e-12 : 0));
}
