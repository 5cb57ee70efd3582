// Copies rows of `source` to their places among a pool's members. The argument buffer lists pairs of a row and its place.
// A thread for each quad.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let item = group_of(id) * THREADS + thread;
  let size = job.frame.row_quads;
  if item / size >= job.task.count { return; }
  let pair = job.task.pairs_at + 2u * (item / size);
  quads[job.task.members_at + arguments[pair + 1u] * size + item % size] = source[job.frame.vectors_at + arguments[pair] * size + item % size];
}
