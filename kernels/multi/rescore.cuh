// From the bounds of points to the hits, in two rounds: the best bounds, and then those that reach the k-th score.
#pragma once
#include "multi/search.cuh"
#include "search/rescore.cuh"

constexpr u32 SCORE_WARPS = 8, WARP_VECTORS = 4, LANE_ROWS = TILE_ROWS / LANES;

// No key of a bound below this can belong to a point with this signed score.
DEVICE u64 least_key(const MultiSearch& job, const QueryState& state, float signed_score) {
  return u64(ordered(threshold_for(job.shape().metric, state, signed_score))) << 32;
}

// One block for each query. Sums what its vectors have in common for every row, and lists the points of the first round.
KERNEL void __launch_bounds__(1024, 1) choose_points(MultiSearch job) {
  const u32 query = blockIdx.x;
  const QuerySpec spec = job.search.specs[query];
  const Span vectors = job.queries[query];
  QueryState state = {};
  bool not_finite = false, too_large = false;
  for (u32 vector = vectors.first + lane(); vector < vectors.end; vector += LANES) {
    state.shift += job.vectors.states[vector].shift, state.slack += job.vectors.states[vector].slack;
    not_finite |= job.vectors.prepared[vector].route == NOT_FINITE, too_large |= job.vectors.prepared[vector].route == TOO_LARGE;
  }
  state.shift = warp_sum(state.shift), state.slack = warp_sum(state.slack);
  const u32 route = vote(not_finite) ? NOT_FINITE : vote(too_large) ? TOO_LARGE : SCANNED;
  if (route == SCANNED && spec.k > 0) {
    const u32 count = first_round(spec.k);
    const u64 *leaders = job.leaders_of(query), *top = small_top(leaders, job.turns, count);
    const u64 least = max(top ? 0 : pivot_by_histograms(leaders, job.turns, count), least_key(job, state, spec.floor));
    auto is_chosen = [&](u64 key) { return key >= least; };
    state.survivors = append_keys(top ? top : leaders, top ? count : job.turns, job.search.scored_of(query), 0, is_chosen);
    state.rescored = state.survivors;
  }
  if (threadIdx.x == 0) job.search.states[query] = state, job.search.prepared[query].route = route;
}

// Grid: [blocks][queries]. Lists the points of the second round.
KERNEL void __launch_bounds__(256) list_points(MultiSearch job) {
  const u32 query = blockIdx.y;
  QueryState& state = job.search.states[query];
  // With no first round, no bound reached the floor.
  if (state.survivors == 0) return;
  const QuerySpec spec = job.search.specs[query];
  u64* scored = job.search.scored_of(query);
  const u64 kth = kth_key(scored, state.survivors, spec.k), least = least_key(job, state, kth ? key_value(kth) : spec.floor);
  const u32 share = (job.point_count + gridDim.x - 1) / gridDim.x, first = min(blockIdx.x * share, job.point_count);
  for_each_key(job.search.survivors_of(query) + first, min(share, job.point_count - first), [&](u64 key) {
    if (key >= least) scored[atomicAdd(&state.rescored, 1)] = key;
  });
}

// A warp raises `best` to a vector's greatest similarity to TILE_ROWS rows from `start` on. It scores them in the order
// of their bounds, for as long as those exceed the best. A lane touches only its own of `bounds`.
DEVICE double best_similarity(const MultiSearch& job, const Point& point, u32 start, u32 vector, u32* bounds, double best) {
  const Shape& shape = job.shape();
  const double shift = job.vectors.states[vector].shift + job.vectors.states[vector].slack;
  const double* values[1] = {job.vectors.values_of(vector)};
  for (;;) {
    u32 own_bound = 0, own_at = 0;
#pragma unroll
    for (u32 at = lane(), r = 0; r < LANE_ROWS; at += LANES, r++)
      if (bounds[at] > own_bound) own_bound = bounds[at], own_at = at;
    const u32 bound = warp_max(own_bound), at = from_lane(own_at, __ffs(vote(own_bound == bound)) - 1);
    const double needed = shape.is_manhattan ? -best * best / 2 : shape.metric == L2 ? best / 2 : best;
    if (bound == 0 || unordered(bound) + shift <= needed) return best;
    if (at % LANES == lane()) bounds[at] = 0;
    const char* rows[1] = {point.segment.nearest_copy(shape, start + at)};
    best = max(best, from_lane(similarities(shape, rows, values), 0));
  }
}

// A warp's sum of the greatest similarities to a point of up to WARP_VECTORS vectors.
DEVICE double sum_of_best(const MultiSearch& job, const Point& point, Span vectors) {
  __shared__ u32 all_bounds[SCORE_WARPS][WARP_VECTORS][TILE_ROWS];
  // Lane q has that of vector q.
  double best = vectors.first + lane() < vectors.end ? -infinity() : 0;
#pragma unroll 1
  for (u32 start = point.first; start < point.end; start += TILE_ROWS) {
    float bounds[LANE_ROWS][WARP_VECTORS];
    bound_rows(job, point, start + lane(), vectors.first, bounds);
#pragma unroll
    for (u32 q = 0; q < WARP_VECTORS; q++) {
#pragma unroll
      for (u32 at = lane(), r = 0; r < LANE_ROWS; at += LANES, r++) all_bounds[warp()][q][at] = start + at < point.end ? ordered(bounds[r][q]) : 0;
    }
#pragma unroll 1
    for (u32 q = 0; q < vectors.end - vectors.first; q++) {
      const double raised = best_similarity(job, point, start, vectors.first + q, all_bounds[warp()][q], from_lane(best, q));
      if (lane() == q) best = raised;
    }
  }
  return warp_sum(best);
}

// Grid: [blocks][queries]. A block scores one listed point at a time, and its warps take different vectors. The order of
// the sum depends on the query's length alone, so a point's score is the same in any batch.
KERNEL void __launch_bounds__(SCORE_WARPS * LANES, 2) score_points(MultiSearch job) {
  __shared__ double sums[SCORE_WARPS];
  const u32 query = blockIdx.y;
  const QueryState& state = job.search.states[query];
  const Span vectors = job.queries[query];
  u64* scored = job.search.scored_of(query);
#pragma unroll 1
  for (u32 at = (job.round == 0 ? 0 : state.survivors) + blockIdx.x; at < state.rescored; at += gridDim.x) {
    const u32 number = key_row(scored[at]);
    const Point point = Point::of(job.search.table, job.points[number]);
    double sum = 0;
#pragma unroll 1
    for (u32 first = vectors.first + warp() * WARP_VECTORS; first < vectors.end; first += SCORE_WARPS * WARP_VECTORS)
      sum += sum_of_best(job, point, {first, min(first + WARP_VECTORS, vectors.end)});
    if (lane() == 0) sums[warp()] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (u32 other = 1; other < SCORE_WARPS; other++) sum += sums[other];
      const float signed_score = signed_score_of_sum(job.shape(), sum);
      scored[at] = signed_score >= job.search.specs[query].floor ? make_key(signed_score, job.points[number].first) : 0;
      job.search.survivors_of(query)[number] = 0;
    }
    __syncthreads();
  }
}

// One block for each query.
KERNEL void __launch_bounds__(1024, 1) finish_points(MultiSearch job) {
  const Search& search = job.search;
  const u32 query = blockIdx.x, rescored = search.states[query].rescored;
  const u64* top = small_top(search.scored_of(query), rescored, search.specs[query].k);
  write_top_k(search, query, rescored, top, search.prepared[query].route, rescored);
}
