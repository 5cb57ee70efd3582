// Derives the code and terms of rows `first` to `end` of `sink` from their vectors, which lie in `source` if
// they were staged. One team for each.

@group(2) @binding(0) var<storage, read_write> sink: array<vec4u>;

var<private> row: u32;

fn stored(at: u32) -> vec4u {
  if job.frame.is_staged == 1u { return source[at]; }
  return sink[at];
}

// Spare teams read the last row, since they must keep up with the barriers, and write nothing.
fn raw_chunk(chunk: u32) -> Raw { return row_chunk(min(row, job.task.end - 1u), chunk); }

fn store_code(chunk: u32, code: vec4u) {
  if row < job.task.end { sink[chunk_at(row, job.frame.chunks, chunk)] = code; }
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  row = job.task.first + group_of(invocation.group) * teams() + join_team(invocation);
  centre_at = job.task.centre_at;
  var size = Measure();
  if job.frame.metric == COSINE { size = measure(); }
  let x = quantise(size, 1.0);
  let bias = select(x.along, (ROUNDING - 0.5) * x.square, is_distance());
  let terms = vec4f(x.scale, bias, rounded_up(x.error_norm + ROUNDING * sqrt(x.square)), rounded_up(x.code_norm));
  if lane == 0u && row < job.task.end { sink[job.frame.terms_at + row] = bitcast<vec4u>(terms); }
}
