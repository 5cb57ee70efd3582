// Step 1 of a search: validate, normalise, centre and quantise each query, and choose its route.
#pragma once
#include "rows/codes.cuh"

// Copies a query to `values`, reading it only once, since it may lie in host memory. Returns its fault, or SCANNED.
DEVICE Route take_query(const Shape& shape, const float* vector, double* values) {
  bool not_finite = false, too_large = false, non_zero = false;
#pragma unroll 4
  for (u32 at = threadIdx.x; at < shape.code_bytes; at += blockDim.x) {
    const float value = at < shape.dimension ? vector[at] : 0;
    not_finite |= !(fabsf(value) < infinity()), too_large |= fabsf(value) > COMPONENT_MAX, non_zero |= value != 0;
    values[at] = value;
  }
  if (any_in_block(not_finite)) return NOT_FINITE;
  if (shape.metric == COSINE) return any_in_block(non_zero) ? SCANNED : ZERO;
  return any_in_block(too_large) ? TOO_LARGE : SCANNED;
}

// Lists every allowed row as a survivor with an infinite bound, so that all are rescored. Returns their number.
DEVICE u32 list_allowed_rows(const Table& table, const u32* allowed, u64* survivors) {
  __shared__ u32 count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  constexpr u32 TILES_AT_ONCE = 8;
  for (u32 start = threadIdx.x; start < table.tiles; start += TILES_AT_ONCE * blockDim.x) {
    uint4 bits[TILES_AT_ONCE];
#pragma unroll
    for (u32 i = 0; i < TILES_AT_ONCE; i++) {
      const u32 tile = start + i * blockDim.x;
      bits[i] = tile < table.tiles ? reinterpret_cast<const uint4*>(allowed)[tile] : uint4{0, 0, 0, 0};
    }
#pragma unroll
    for (u32 i = 0; i < TILES_AT_ONCE; i++) {
      u64 low = u64(bits[i].y) << 32 | bits[i].x, high = u64(bits[i].w) << 32 | bits[i].z;
      if ((low | high) == 0) continue;
      u32 slot = atomicAdd(&count, __popcll(low) + __popcll(high));
      const u32 first = (start + i * blockDim.x) * TILE_ROWS;
      for (; low; low &= low - 1) survivors[slot++] = make_key(infinity(), first + __ffsll(low) - 1);
      for (; high; high &= high - 1) survivors[slot++] = make_key(infinity(), first + 63 + __ffsll(high));
    }
  }
  __syncthreads();
  return count;
}

// Queries up to this long are worked on in shared memory, since each pass would otherwise wait for device memory.
constexpr u32 SHARED_VALUES = 1536;

// A block takes one query. Its first warp does the arithmetic.
DEVICE void prepare_query(const Search& search, u32 query) {
  const Shape& shape = search.table.shape;
  const QuerySpec spec = search.specs[query];
  __shared__ double2 shared_values[SHARED_VALUES / 2];
  __shared__ float4 shared_centre[SHARED_VALUES / 4];
  const bool fits_shared = shape.code_bytes <= SHARED_VALUES;
  double* const kept_values = search.values + u64(query) * shape.code_bytes;
  double* const values = fits_shared ? reinterpret_cast<double*>(shared_values) : kept_values;
  Centre centre = search.centre;
  if (fits_shared && centre.components) {
    for (u32 at = threadIdx.x; at < shape.code_bytes / 4; at += blockDim.x) shared_centre[at] = reinterpret_cast<const float4*>(centre.components)[at];
    centre.components = reinterpret_cast<const float*>(shared_centre);
  }
  const u32 allowed_count = *spec.allowed_count;

  Route route = take_query(shape, spec.vector, values);
  if (route == SCANNED && (spec.k == 0 || allowed_count <= search.direct_max)) route = DIRECT;
  QueryState state = {};
  // The L2 bound holds under Manhattan too, but is too loose to be worth a scan.
  if (route == SCANNED && shape.is_manhattan) route = FALLBACK;
  if (route == DIRECT && spec.k > 0) state.survivors = list_allowed_rows(search.table, spec.allowed, search.survivors_of(query));
  if (warp() > 0) return;

  PreparedQuery prepared = {{0, 0, 0, 0}, spec.allowed, -infinity(), route};
  if (route <= DIRECT) {
    double square = 0, along = 0;
    for (u32 at = 4 * lane(); at < shape.code_bytes; at += WARP_SPAN) {
      const Four q = load_doubles(values, at), c = centre_at(centre, at);
#pragma unroll
      for (u32 i = 0; i < 4; i++) square += q.v[i] * q.v[i], along += q.v[i] * c.v[i];
    }
    double norm = sqrt(warp_sum(square));
    along = warp_sum(along);
    if (shape.metric == COSINE) {
      const double factor = 1 / norm;
      for (u32 at = 4 * lane(); at < shape.code_bytes; at += WARP_SPAN) {
#pragma unroll
        for (u32 i = 0; i < 4; i++) values[at + i] *= factor;
      }
      along *= factor, norm = 1;
    }

    const CodedQuery coded = code_query(shape, values, norm, along, centre, search.code_of(query), search.query_tile);
    prepared.terms = coded.terms, state.shift = coded.shift, state.slack = coded.slack;
    prepared.threshold = threshold_for(shape.metric, state, spec.floor);
  }
  if (fits_shared) {
    for (u32 at = 4 * lane(); at < shape.code_bytes; at += WARP_SPAN) {
#pragma unroll
      for (u32 i = 0; i < 2; i++) reinterpret_cast<double2*>(kept_values + at)[i] = shared_values[at / 2 + i];
    }
  }
  if (lane() == 0) {
    search.prepared[query] = prepared;
    search.states[query] = state;
    if (route == SCANNED) search.signals->needs_scan = 1;
    if (query > 0) return;
    Signals& signals = *search.signals;
    signals.fallback_count = signals.needs_rescan[0] = signals.needs_rescan[1] = 0, signals.counts = {};
    for (u32 round = 0; round < ROUNDS_MAX; round++) signals.overflows[round] = signals.spilled[round] = 0;
  }
}

KERNEL void __launch_bounds__(256) prepare(Search search) { prepare_query(search, blockIdx.x); }
