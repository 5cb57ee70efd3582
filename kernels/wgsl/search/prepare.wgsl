// Validates, normalises, centres and quantises each query, and chooses its route. One team for each.

// The bits of 1e15 and of infinity.
const COMPONENT_MAX = 0x58635fa9u;
const INFINITE = 0x7f800000u;

var<private> query: u32;

fn store_values(chunk: u32, x: Raw) {
  let at = values_at(query) + 4u * chunk;
  quads[at] = x.a;
  quads[at + 1u] = x.b;
  quads[at + 2u] = x.c;
  quads[at + 3u] = x.d;
}

// A lane reads back only the chunks that it stored.
fn raw_chunk(chunk: u32) -> Raw {
  let at = values_at(query) + 4u * chunk;
  return Raw(quads[at], quads[at + 1u], quads[at + 2u], quads[at + 3u]);
}

fn store_code(chunk: u32, code: vec4u) { quads[code_at(query) + chunk] = code; }

fn route_for(peak: u32) -> u32 {
  if peak >= INFINITE { return NOT_FINITE; }
  if job.frame.metric == COSINE && peak == 0u { return ZERO; }
  if job.frame.metric != COSINE && peak > COMPONENT_MAX { return TOO_LARGE; }
  var allowed_count = job.task.live_count;
  if spec.allowed_count_at != NONE { allowed_count = atomicLoad(&counters[spec.allowed_count_at]); }
  return select(SCANNED, DIRECT, spec.k == 0u || allowed_count <= job.task.direct_max);
}

// Values, codes and probes have room for whole workgroups. Spare teams repeat the last query there.
@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  query = group_of(invocation.group) * teams() + join_team(invocation);
  spec = spec_of(min(query, job.task.queries - 1u));
  centre_at = job.task.centre_at;
  for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) { store_values(chunk, given_chunk(chunk)); }
  let size = measure();
  var coded = code_query(size, job.task.centre_norm);
  if !is_distance() {
    for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) {
      store_values(chunk, as_raw(as_shifted(raw_chunk(chunk), size.shift)));
    }
  }
  if lane > 0u { return; }
  // In a centred table each cell has an offset of its own, so the scan adds that to its bounds.
  if job.task.is_centred == 1u { coded = CodedQuery(coded.terms, 0.0, SCORE_FLOOR); }
  let threshold = threshold_for(spec.floor, coded.offset, coded.slack);
  quads[query_at(query, TERMS)] = bitcast<vec4u>(coded.terms);
  quads[query_at(query, THRESHOLDS)] = bitcast<vec4u>(vec4f(max(threshold, spec.estimate), threshold, coded.offset, coded.slack));
  quads[query_at(query, STATE)] = vec4u(route_for(size.peak), spec.allowed_at, bitcast<u32>(size.shift), bitcast<u32>(size.norm));
  quads[query_at(query, COUNTS)] = vec4u();
}
