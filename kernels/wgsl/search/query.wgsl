// A team reads a query, and codes it relative to a centre.

var<private> spec: QuerySpec;

// The query's factors for upper_bound, the part of a score that is the same for every row, and the rounding of that.
struct CodedQuery { terms: vec4f, offset: f32, slack: f32 }

fn given_quad(first: u32) -> vec4u {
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

fn given_chunk(chunk: u32) -> Raw {
  let first = 16u * chunk;
  return Raw(given_quad(first), given_quad(first + 4u), given_quad(first + 8u), given_quad(first + 12u));
}

fn code_query(size: Measure, centre_norm: f32) -> CodedQuery {
  var norm = rounded_up(unshifted(size.norm, size.shift));
  var offset = unshifted(size.along, size.shift);
  if job.frame.metric == COSINE {
    norm = 1.0;
    offset = select(0.0, size.along / size.norm, size.peak > 0u);
  }
  let alpha = select(select(0.0, offset / (centre_norm * centre_norm), centre_norm >= CENTRE_NORM_MIN), 1.0, is_distance());
  let q = quantise(size, alpha);

  var slack = ROUNDING * norm * centre_norm + SCORE_FLOOR;
  if is_distance() {
    norm = sqrt(q.square);
    offset = -0.5 * q.square;
    slack = ROUNDING * q.square + SCORE_FLOOR;
  }
  let norms = vec2f(rounded_up(sqrt(q.square)), rounded_up(q.error_norm)) + ROUNDING * norm;
  return CodedQuery(vec4f(q.scale, alpha, norms), offset, slack);
}
