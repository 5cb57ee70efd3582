// Codes each reader of a round relative to the centroid of its cell. One team for each.
//
// A reader's code is followed by its terms, and then by what lifts its upper bounds and its low estimates to whole scores.

var<private> reader: u32;

fn raw_chunk(chunk: u32) -> Raw { return given_chunk(chunk); }

fn store_code(chunk: u32, code: vec4u) {
  if reader < job.task.end_reader { quads[recentred_at(reader) + chunk] = code; }
}

// Spare teams repeat the last reader, since they must keep up with the barriers, and write nothing.
@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  reader = job.task.first_reader + group_of(invocation.group) * teams() + join_team(invocation);
  let own = min(reader, job.task.end_reader - 1u);
  spec = spec_of(arguments[job.task.readers_at + own]);
  centre_at = arguments[job.task.centres_at + own];
  let coded = code_query(measure(), bitcast<f32>(quads[centre_at + 4u * job.frame.chunks].x));
  if lane > 0u { return; }
  store_code(job.frame.chunks, bitcast<vec4u>(coded.terms));
  store_code(job.frame.chunks + 1u, bitcast<vec4u>(coded.offset + vec4f(1.0, -3.0, 0.0, 0.0) * coded.slack));
}
