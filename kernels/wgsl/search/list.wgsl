// Lists every allowed row as a survivor, for the queries that have too few to need a scan. Grid: [queries][blocks].

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id) / job.task.blocks;
  let spec = spec_of(query);
  if route_of(query) != DIRECT || spec.k == 0u { return; }
  let stride = job.task.blocks * THREADS;
  for (var word = group_of(id) % job.task.blocks * THREADS + thread; word < job.task.allowed_words; word += stride) {
    var left = words[spec.allowed_at + word];
    if left == 0u { continue; }
    var at = entries_at(query) + atomicAdd(&counters[survivors_at(query)], countOneBits(left));
    for (; left != 0u; left &= left - 1u) {
      quads[at] = vec4u(0u, ~(32u * word + firstTrailingBit(left)), 0u, 0u);
      at++;
    }
  }
}
