// One workgroup for each query. The scan dropped only rows whose bounds are under the threshold. So if k final scores
// reach the threshold, no dropped row is in the top k. Otherwise this sends the query to the fallback.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id);
  if thread == 0u { atomicStore(&counter, 0u); }
  let route = uniform_value(thread, route_of(query));
  if route > DIRECT { return; }
  let survivors = atomicLoad(&counters[survivors_at(query)]);
  let rescored = select(survivors, 0u, overflows(route, survivors));
  let thresholds = bitcast<vec4f>(quads[query_at(query, THRESHOLDS)]);
  var clear = 0u;
  for (var at = thread; at < rescored; at += THREADS) {
    let key = quads[entries_at(query) + at].x;
    if key != 0u && threshold_for(bitcast<f32>(unordered(key)), thresholds.z, thresholds.w) >= thresholds.x { clear++; }
  }
  atomicAdd(&counter, clear);
  barrier();
  let spec = spec_of(query);
  if thread == 0u { quads[query_at(query, COUNTS)] = vec4u(rescored, 0u, 0u, 0u); }
  let was_estimated = thresholds.x > thresholds.y;
  if !overflows(route, survivors) && (!was_estimated || atomicLoad(&counter) >= spec.k) { return; }

  for (var at = thread; at < job.task.capacity; at += THREADS) { quads[entries_at(query) + at] = vec4u(); }
  for (var slice = thread; slice < job.task.slices; slice += THREADS) { quads[slice_at(query, slice)] = vec4u(0u, spec.least, 0u, 0u); }
  if thread == 0u { quads[query_at(query, STATE)] = vec4u(FALLBACK, quads[query_at(query, STATE)].yzw); }
}
