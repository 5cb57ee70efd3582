// Copies the vectors, labels and ordinals of listed rows of `source` to adjacent rows of `sink`. A thread for each quad.

@group(2) @binding(0) var<storage, read_write> sink: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let item = group_of(id) * THREADS + thread;
  let index = item / job.frame.row_quads;
  if index >= job.task.count { return; }
  let row = arguments[job.task.rows_at + index];
  let quad = source[job.frame.vectors_at + row * job.frame.row_quads + item % job.frame.row_quads];
  let at = 4u * (job.task.vectors_at + item);
  sink[at] = quad.x;
  sink[at + 1u] = quad.y;
  sink[at + 2u] = quad.z;
  sink[at + 3u] = quad.w;
  if item % job.frame.row_quads > 0u { return; }
  let tag = tag_of(row);
  sink[job.task.labels_at + index] = tag.x;
  sink[job.task.ordinals_at + 2u * index] = tag.y;
  sink[job.task.ordinals_at + 2u * index + 1u] = tag.z;
}
