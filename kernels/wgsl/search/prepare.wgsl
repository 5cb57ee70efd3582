// Validates, normalises, centres and quantises each query, and chooses its route. One team for each.

// The bits of 1e15 and of infinity.
const COMPONENT_MAX = 0x58635fa9u;
const INFINITE = 0x7f800000u;

var<private> query: u32;
var<private> spec: QuerySpec;

fn raw_quad(first: u32) -> vec4u {
  let places = first + vec4u(0u, 1u, 2u, 3u);
  let at = spec.vector_at + min(places, vec4u(job.frame.dimension - 1u));
  var bits: vec4u;
  if spec.is_pooled == 1u {
    bits = vec4u(words[at.x], words[at.y], words[at.z], words[at.w]);
  } else {
    bits = vec4u(arguments[at.x], arguments[at.y], arguments[at.z], arguments[at.w]);
  }
  return select(vec4u(), bits, places < vec4u(job.frame.dimension));
}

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

fn store_code(chunk: u32, code: vec4u) { quads[job.task.codes_at + query * job.frame.chunks + chunk] = code; }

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
  for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) {
    let first = 16u * chunk;
    store_values(chunk, Raw(raw_quad(first), raw_quad(first + 4u), raw_quad(first + 8u), raw_quad(first + 12u)));
  }
  let size = measure();
  var norm = rounded_up(unshifted(size.norm, size.shift));
  var offset = unshifted(size.along, size.shift);
  if job.frame.metric == COSINE {
    norm = 1.0;
    offset = select(0.0, size.along / size.norm, size.peak > 0u);
  }
  let centre_norm = job.task.centre_norm;
  let alpha = select(select(0.0, offset / (centre_norm * centre_norm), centre_norm > 0.0), 1.0, is_distance());
  let q = quantise(size, alpha);

  var slack = ROUNDING * norm * centre_norm + SCORE_FLOOR;
  if is_distance() {
    norm = sqrt(q.square);
    offset = -0.5 * q.square;
    slack = ROUNDING * q.square + SCORE_FLOOR;
  } else {
    for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) {
      store_values(chunk, as_raw(as_shifted(raw_chunk(chunk), size.shift)));
    }
  }
  if lane > 0u { return; }
  let norms = vec2f(rounded_up(sqrt(q.square)), rounded_up(q.error_norm)) + ROUNDING * norm;
  let threshold = threshold_for(spec.floor, offset, slack);
  quads[query_at(query, TERMS)] = bitcast<vec4u>(vec4f(q.scale, alpha, norms));
  quads[query_at(query, THRESHOLDS)] = bitcast<vec4u>(vec4f(threshold, threshold, offset, slack));
  quads[query_at(query, STATE)] = vec4u(route_for(size.peak), spec.allowed_at, bitcast<u32>(size.shift), bitcast<u32>(size.norm));
  quads[query_at(query, COUNTS)] = vec4u();
}
