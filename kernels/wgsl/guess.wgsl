// One workgroup for each query. Raises the cut to the score of a chosen rank among the best of each group of the
// sample. Nothing rests on the guess, since prove.wgsl checks it.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id);
  if agree(thread, route_of(query)) != SIEVE { return; }
  for (var group = thread; group < job.task.sample_groups; group += THREADS) {
    quads[entries_at(query) + group] = vec4u(atomicLoad(&counters[sample_at(query) + group]), 0u, 0u, 0u);
  }
  barrier();
  let key = edge_of_top(thread, entries_at(query), job.task.sample_groups, ask_of(query).sample_rank, true).x;
  if thread > 0u || key == 0u { return; }
  // Leaves the room for rounding that cut_for will ask of the proof.
  let cuts = bitcast<vec4f>(quads[probe_at(query, CUTS)]);
  let guess = bitcast<f32>(unordered(key));
  let cut = guess - ROUNDING * abs(guess) - 3.0 * cuts.w;
  quads[probe_at(query, CUTS)] = bitcast<vec4u>(vec4f(max(cuts.x, cut), cuts.yzw));
}
