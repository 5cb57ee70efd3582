// Copies adjacent rows of `source` to the listed slots of a slab of the row cache. A thread for each quad.

@group(2) @binding(0) var<storage, read_write> sink: array<vec4u>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let item = group_of(id) * THREADS + thread;
  let size = job.frame.row_quads;
  if item / size >= job.task.count { return; }
  sink[arguments[job.task.slots_at + item / size] * size + item % size] = source[job.frame.vectors_at + item];
}
