// One workgroup for each query. Moves its top k entries to the front and reports its outcome. Unless merge.wgsl is
// to sort them, it also ranks them, by counting, and writes the hits.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id);
  let spec = spec_of(query);
  let start = entries_at(query);
  let route = route_of(query);
  let rescored = quads[query_at(query, COUNTS)].x;
  let count = uniform_value(thread, select(rescored, job.task.capacity, route == FALLBACK));
  var pivot = vec3u();
  if count > spec.k { pivot = top_k_pivot(thread, start, count, spec.k, false); }
  let chosen = keep_reaching(thread, start, count, pivot);
  if thread == 0u {
    quads[query_at(query, COUNTS)] = vec4u(rescored, chosen, 0u, 0u);
    let at = job.task.outcomes_at + 3u * query;
    words[at] = chosen;
    words[at + 1u] = select(route, spec.scanned_route, route == SCANNED);
    words[at + 2u] = rescored;
    if job.task.unfetched_at != NONE { words[at + 2u] -= words[job.task.unfetched_at + query]; }
    words[job.task.counts_at + 2u * query] = atomicLoad(&counters[survivors_at(query) + CANDIDATES]);
    words[job.task.counts_at + 2u * query + 1u] = atomicLoad(&counters[survivors_at(query) + FULL_CODES]);
  }
  if job.task.merges > 0u { return; }
  for (var at = thread; at < chosen; at += THREADS) {
    let entry = quads[start + at];
    var rank = 0u;
    for (var other = 0u; other < chosen; other++) { rank += u32(!reaches(entry.xyz, quads[start + other].xyz)); }
    write_hit(spec.first_hit, rank, entry);
  }
}
