// Codes the vectors of a batch's queries.
#pragma once
#include "multi/search.cuh"
#include "search/prepare.cuh"

// Half of the width of a bound is the query's own error, and a sum over vectors multiplies that. A second code for what the
// first leaves out removes nearly all of it. A warp makes that for a vector that `prepare_query` has coded.
DEVICE void refine_vector(const MultiSearch& job, u32 vector) {
  const Search& vectors = job.vectors;
  const float4 terms = vectors.prepared[vector].terms;
  const float scale = terms.x / FINE_STEPS;
  const double step = scale, inverse = scale > 0 ? 1 / step : 0;
  double error_square = 0;
  for (u32 at = 4 * lane(); at < job.shape().code_bytes; at += WARP_SPAN) {
    const Four q = load_doubles(vectors.values_of(vector), at), c = centre_at(vectors.centre, at);
    const u32 chunk = at / CHUNK_BYTES * vectors.query_tile + vector, word = at % CHUNK_BYTES / 4;
    const u32 coarse = reinterpret_cast<const u32*>(vectors.codes + chunk)[word];
    u32 packed = 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      const double residual = q.v[i] - double(terms.y) * c.v[i] - FINE_STEPS * (int(coarse << (24 - 8 * i)) >> 24) * step;
      const int level = max(-127, min(127, __double2int_rn(residual * inverse)));
      error_square += (residual - level * step) * (residual - level * step);
      packed |= u32(level & 255) << 8 * i;
    }
    reinterpret_cast<u32*>(job.residuals + chunk)[word] = packed;
  }
  const double error_norm = sqrt(warp_sum(error_square));
  const double rounding = ROUNDING * (terms.z + error_norm) + bias_rounding(job.shape(), terms.y, vectors.centre);
  if (lane() == 0) job.fine_terms[vector] = {scale, terms.y, terms.z, rounded_up(error_norm + rounding)};
}

// One block for each vector. With no hits to find, `prepare_query` only checks and codes it.
KERNEL void __launch_bounds__(128) prepare_vectors(MultiSearch job) {
  prepare_query(job.vectors, blockIdx.x);
  __syncthreads();
  if (warp() > 0) return;
  if (job.vectors.prepared[blockIdx.x].route == DIRECT) refine_vector(job, blockIdx.x);
  else if (lane() == 0) job.fine_terms[blockIdx.x] = {0, 0, 0, 0};
}
