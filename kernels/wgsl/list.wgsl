// Makes survivors of all the open rows of the queries that need no scan. Grid: [queries][blocks].

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id) / job.task.blocks;
  let ask = ask_of(query);
  if route_of(query) != DIRECT || ask.k == 0u { return; }
  let stride = job.task.blocks * THREADS;
  for (var word = group_of(id) % job.task.blocks * THREADS + thread; word < job.task.open_words; word += stride) {
    var left = words[ask.open_at + word];
    if left == 0u { continue; }
    var at = entries_at(query) + atomicAdd(&counters[survivors_at(query)], countOneBits(left));
    for (; left != 0u; left &= left - 1u) {
      quads[at] = vec4u(0u, ~(32u * word + firstTrailingBit(left)), 0u, 0u);
      at++;
    }
  }
}
