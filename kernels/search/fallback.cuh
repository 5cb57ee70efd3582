// Step 6 of a search: the full-precision scan, for the queries that `rescore` listed. With none, it returns at once.
#pragma once
#include "rows/vectors.cuh"
#include "search/top_k.cuh"

// A block takes every fallback_slices-th tile for a team of four queries, and leaves each query's best rows in the
// block's own slice of the scored keys. The last of a team's blocks to finish selects the top k from all the slices.
//
// A block needs room for 2k rows and two tiles while it works. For a small k that room is in shared memory. A slice
// then holds only k rows, so there can be enough slices for a lone query to occupy the device.
struct Fallback {
  static constexpr u32 R = 2, Q = 4, SHARED_KEYS = 512;

  struct Shared {
    u32 queries[Q], held[Q], slices_done;
    Cutoff cutoffs[Q];
    u64 lists[Q][SHARED_KEYS], spare[SHARED_KEYS];
  };

  const Search& search;
  Shared& shared;
  u32 members, slice, slice_keys;

  DEVICE bool fits_shared() const { return slice_keys < SHARED_KEYS; }
  DEVICE u64* own_slice(u32 member) const { return search.scored_of(shared.queries[member]) + slice * slice_keys; }
  DEVICE u64* list(u32 member) const { return fits_shared() ? shared.lists[member] : own_slice(member); }

  DEVICE void score_tile(u32 tile) const {
    const double* values[Q];
#pragma unroll
    for (u32 q = 0; q < Q; q++) values[q] = search.values_of(shared.queries[q]);
    const u32 member = lane() % Q, r = lane() / Q;
    const u32* allowed = search.prepared[shared.queries[member]].allowed;
#pragma unroll 1
    for (u32 start = tile * TILE_ROWS + warp() * R; start < (tile + 1) * TILE_ROWS; start += warps() * R) {
      const bool is_allowed = r < R && member < members && allowed[start / 32] >> (start + r) % 32 & 1;
      const u32 wanted = vote(is_allowed);
      if (!wanted) continue;
      // A row that no query is allowed may not exist, so its neighbour is read in its place.
      const char* rows[R] = {search.table.vector(wanted % (1 << Q) ? start : start + 1),
                             search.table.vector(wanted >> Q ? start + 1 : start)};
      const u64 key = make_key(signed_scores(search.table.shape, rows, values), start + r);
      if (is_allowed && shared.cutoffs[member].admits(search.table, key)) list(member)[atomicAdd(&shared.held[member], 1)] = key;
    }
  }

  // Keeps the best k of a list that is longer than `held_max`.
  DEVICE void prune(u32 member, u32 held_max) const {
    const u32 query = shared.queries[member], held = shared.held[member];
    if (held <= held_max) return;
    u64* spare = fits_shared() ? shared.spare : search.survivors_of(query) + slice * slice_keys;
    const u32 k = search.specs[query].k;
    Cutoff cutoff;
    const u32 kept = copy_best_rows(search.table, list(member), held, spare, k, kth_key(list(member), held, k), cutoff);
    for (u32 i = threadIdx.x; i < kept; i += blockDim.x) list(member)[i] = spare[i];
    if (threadIdx.x == 0) shared.held[member] = kept, shared.cutoffs[member] = cutoff;
  }

  DEVICE void run(u32 first) const {
    __syncthreads();
    if (threadIdx.x < Q) {
      const u32 query = search.fallbacks[first + min(threadIdx.x, members - 1)];
      shared.queries[threadIdx.x] = query, shared.held[threadIdx.x] = 0;
      // Adding zero turns a floor of negative zero into zero.
      shared.cutoffs[threadIdx.x] = {ordered(search.specs[query].floor + 0.0f), 0};
    }
    __syncthreads();
    for (u32 tile = slice; tile < search.table.tiles; tile += search.fallback_slices) {
      score_tile(tile);
      __syncthreads();
      const bool is_last = tile + search.fallback_slices >= search.table.tiles;
#pragma unroll 1
      for (u32 member = 0; member < members; member++) prune(member, is_last ? slice_keys : max(slice_keys, SHARED_KEYS) - TILE_ROWS);
      __syncthreads();
    }
    for (u32 member = 0; member < members; member++)
      for (u32 i = threadIdx.x; i < slice_keys; i += blockDim.x) own_slice(member)[i] = i < shared.held[member] ? list(member)[i] : 0;
    if (is_last_of_team()) finish();
  }

  // The fences let the last block read what the others wrote.
  DEVICE bool is_last_of_team() const {
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) shared.slices_done = atomicAdd(&search.states[shared.queries[0]].slices_done, 1) + 1, __threadfence();
    __syncthreads();
    return shared.slices_done == search.fallback_slices;
  }

  DEVICE void finish() const {
#pragma unroll 1
    for (u32 member = 0; member < members; member++) {
      const u32 query = shared.queries[member], scored = search.fallback_slices * slice_keys;
      write_top_k(search, query, scored, small_top(search.scored_of(query), scored, search.specs[query].k), FALLBACK, search.states[query].rescored);
      __syncthreads();
    }
  }
};

KERNEL void __launch_bounds__(512, 1) fall_back(Search search) {
  __shared__ Fallback::Shared shared;
  const u32 count = search.signals->fallback_count, teams = (count + Fallback::Q - 1) / Fallback::Q;
  // Teams that share a slice run side by side, so that they share its rows in L2.
  for (u32 item = blockIdx.x; item < teams * search.fallback_slices; item += gridDim.x) {
    const u32 first = item % teams * Fallback::Q;
    Fallback{search, shared, min(Fallback::Q, count - first), item / teams, search.capacity / search.fallback_slices}.run(first);
  }
}
