// One workgroup for each query. Takes the best score of each group of the sample, and raises the threshold to the one
// at `sample_rank` among those, or to the k-th if the sample is the query's seeds. A wrong estimate costs only
// time, since verify.wgsl checks it.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id);
  if uniform_value(thread, route_of(query)) != SCANNED { return; }
  for (var group = thread; group < job.task.sample_groups; group += THREADS) {
    quads[entries_at(query) + group] = vec4u(atomicLoad(&counters[sample_at(query) + group]), 0u, 0u, 0u);
  }
  barrier();
  let rank = select(spec_of(query).sample_rank, spec_of(query).k, job.task.is_seed == 1u);
  let key = top_k_pivot(thread, entries_at(query), job.task.sample_groups, rank, true).x;
  if thread > 0u || key == 0u { return; }
  // The threshold is lowered by the rounding margin that verify.wgsl will demand.
  let thresholds = bitcast<vec4f>(quads[query_at(query, THRESHOLDS)]);
  let estimate = bitcast<f32>(unordered(key));
  let threshold = estimate - ROUNDING * abs(estimate) - 3.0 * thresholds.w;
  quads[query_at(query, THRESHOLDS)] = bitcast<vec4u>(vec4f(max(thresholds.x, threshold), thresholds.yzw));
}
