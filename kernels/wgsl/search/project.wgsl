// Makes each query's narrow code. One team for each.

var<private> query: u32;

// Spare teams read the last query, since they must keep up with the barriers, and write nothing.
fn full_chunk(chunk: u32) -> vec4u { return quads[code_at(min(query, job.task.queries - 1u)) + chunk]; }

fn store_narrow(chunk: u32, quad: vec4u) {
  if query < job.task.queries { quads[narrow_at(query) + chunk] = quad; }
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  query = group_of(invocation.group) * teams() + join_team(invocation);
  let narrow = project();
  if lane > 0u || query >= job.task.queries { return; }
  let full = bitcast<vec4f>(quads[query_at(query, TERMS)]);
  let per_error_norm = max(full.z, rounded_up(full.x * narrow.full_norm));
  let per_code_norm = rounded_up(full.w + full.x * narrow.error_norm);
  store_narrow(job.task.axes_width / 16u, bitcast<vec4u>(vec4f(full.x * narrow.scale, full.y, per_error_norm, per_code_norm)));
}
