// Derives the narrow codes of rows `first` to `end` of `source` from their full ones. One team for each.

@group(2) @binding(0) var<storage, read_write> sink: array<vec4u>;

var<private> row: u32;

// Spare teams read the last row, since they must keep up with the barriers, and write nothing.
fn full_chunk(chunk: u32) -> vec4u { return source[chunk_at(min(row, job.task.end - 1u), job.frame.chunks, chunk)]; }

fn store_narrow(chunk: u32, quad: vec4u) {
  if row < job.task.end { sink[chunk_at(row, job.task.axes_width / 16u + 1u, chunk)] = quad; }
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  row = job.task.first + group_of(invocation.group) * teams() + join_team(invocation);
  let narrow = project();
  if lane > 0u || row >= job.task.end { return; }
  let full = bitcast<vec4f>(source[job.frame.terms_at + row]);
  let error_norm = rounded_up(full.z + full.x * narrow.error_norm);
  let code_norm = max(full.w, rounded_up(full.x * narrow.code_norm));
  store_narrow(job.task.axes_width / 16u, bitcast<vec4u>(vec4f(full.x * narrow.scale, full.y, error_norm, code_norm)));
}
