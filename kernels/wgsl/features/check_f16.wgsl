// A driver may flush subnormal halves as it converts them. This sets a flag if it gets any of `source` wrong.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let at = group_of(id) * THREADS + thread;
  let own = halves_at(at);
  if any(own[0] != widen_pairs(source[at].xy)) || any(own[1] != widen_pairs(source[at].zw)) {
    words[job.task.flag_at] = 1u;
  }
}
