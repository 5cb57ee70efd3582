// One workgroup for each query. The scan dropped only rows whose bounds are under the cut. If k rows have final scores
// that put the cut out of reach, none of the dropped rows is in the top k. Otherwise the query falls back.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id);
  if thread == 0u { atomicStore(&tally, 0u); }
  let route = agree(thread, route_of(query));
  if route > DIRECT { return; }
  let survivors = atomicLoad(&counters[survivors_at(query)]);
  let rescored = select(survivors, 0u, overflows(route, survivors));
  let cuts = bitcast<vec4f>(quads[probe_at(query, CUTS)]);
  var clear = 0u;
  for (var at = thread; at < rescored; at += THREADS) {
    let key = quads[entries_at(query) + at].x;
    if key != 0u && cut_for(bitcast<f32>(unordered(key)), cuts.z, cuts.w) >= cuts.x { clear++; }
  }
  atomicAdd(&tally, clear);
  barrier();
  let ask = ask_of(query);
  if thread == 0u { quads[probe_at(query, TALLY)] = vec4u(rescored, 0u, 0u, 0u); }
  let was_guessed = cuts.x > cuts.y;
  if !overflows(route, survivors) && (!was_guessed || atomicLoad(&tally) >= ask.k) { return; }

  for (var at = thread; at < job.task.capacity; at += THREADS) { quads[entries_at(query) + at] = vec4u(); }
  for (var slice = thread; slice < job.task.slices; slice += THREADS) { quads[slice_at(query, slice)] = vec4u(0u, ask.least, 0u, 0u); }
  if thread == 0u { quads[probe_at(query, STATE)] = vec4u(FALLBACK, quads[probe_at(query, STATE)].yzw); }
}
