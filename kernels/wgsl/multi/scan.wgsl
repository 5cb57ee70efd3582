// Bounds each allowed point of one segment: the sum, over a query's vectors, of the greatest bound of the point's rows.
//
// Grid: [points][queries]. The task's queries are the vectors, and its readers the multivectors. A workgroup takes 32
// rows by 32 vectors at a time, four by four for each thread. A dispatch adds the vectors from `first_turn` to `end_turn`
// of each query to the bounds so far. A bound is ordered, and zero for a point that is not allowed.

const ROW_LANES = 8u;
const FOUR = vec4u(0u, 1u, 2u, 3u);
const LOWEST = -3e38;

var<workgroup> bests: array<vec4f, THREADS>;
var<workgroup> bounds: array<f32, 32>;
var<workgroup> allowed: u32;

fn four_rows(at: vec4u) -> array<vec4u, 4> { return array(source[at.x], source[at.y], source[at.z], source[at.w]); }

fn greatest_bound(sums: vec4i, rows: array<vec4u, 4>, vector: u32) -> f32 {
  let terms = bitcast<vec4f>(quads[query_at(vector, TERMS)]);
  return max(
    max(upper_bound(sums.x, bitcast<vec4f>(rows[0]), terms), upper_bound(sums.y, bitcast<vec4f>(rows[1]), terms)),
    max(upper_bound(sums.z, bitcast<vec4f>(rows[2]), terms), upper_bound(sums.w, bitcast<vec4f>(rows[3]), terms)));
}

// For four vectors, the greatest bounds of every eighth row from `first` on. The last row stands for any beyond it.
fn best_bounds(first: u32, end: u32, vectors: vec4u) -> vec4f {
  var best = vec4f(LOWEST);
  for (var start = first; start < end; start += 4u * ROW_LANES) {
    let places = min(start + ROW_LANES * FOUR, vec4u(end - 1u));
    let codes = places / TILE_ROWS * job.frame.chunks * TILE_ROWS + places % TILE_ROWS;
    var sums = array<vec4i, 4>();
    for (var chunk = 0u; chunk < job.frame.chunks; chunk++) {
      let rows = four_rows(codes + chunk * TILE_ROWS);
      sums[0] = chunk_products(rows, quads[code_at(vectors.x) + chunk], sums[0]);
      sums[1] = chunk_products(rows, quads[code_at(vectors.y) + chunk], sums[1]);
      sums[2] = chunk_products(rows, quads[code_at(vectors.z) + chunk], sums[2]);
      sums[3] = chunk_products(rows, quads[code_at(vectors.w) + chunk], sums[3]);
    }
    let terms = four_rows(job.frame.terms_at + places);
    best = max(best, vec4f(
      greatest_bound(sums[0], terms, vectors.x), greatest_bound(sums[1], terms, vectors.y),
      greatest_bound(sums[2], terms, vectors.z), greatest_bound(sums[3], terms, vectors.w)));
  }
  return best;
}

// The margin covers the rounding of the sum.
fn sum_above(a: f32, b: f32) -> f32 { return fma(abs(a) + abs(b), 3e-7, a + b); }

// The bound of one of the workgroup's vectors.
fn bound_of(vector: u32) -> f32 {
  var best = LOWEST;
  for (var lane = 0u; lane < ROW_LANES; lane++) { best = max(best, bests[vector / 4u * ROW_LANES + lane][vector % 4u]); }
  return best;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let reader = group_of(group) % job.task.blocks;
  let point = job.task.first_reader + group_of(group) / job.task.blocks;
  let query = read_multiquery(job.task.readers_at + reader * MULTIQUERY_WORDS);
  let first_row = words[job.task.ranges_at + 2u * point];
  let end_row = words[job.task.ranges_at + 2u * point + 1u];
  if thread == 0u { allowed = u32(is_allowed(query.allowed_at, first_row)); }
  let end = min(query.end_vector, query.first_vector + job.task.end_turn);
  let out = job.task.entries_at + reader * job.task.ranges + point;
  if workgroupUniformLoad(&allowed) == 0u {
    if thread == 0u { words[out] = 0u; }
    return;
  }
  var sum = 0.0;
  if thread == 0u && job.task.first_turn > 0u { sum = bitcast<f32>(unordered(words[out])); }
  for (var first = query.first_vector + job.task.first_turn; first < end; first += 32u) {
    let own = first + thread / ROW_LANES * 4u;
    if own < end {
      bests[thread] = best_bounds(first_row - job.frame.first_row + thread % ROW_LANES, end_row - job.frame.first_row, min(own + FOUR, vec4u(end - 1u)));
    }
    workgroupBarrier();
    if thread < min(32u, end - first) { bounds[thread] = bound_of(thread); }
    workgroupBarrier();
    for (var at = 0u; thread == 0u && at < min(32u, end - first); at++) { sum = sum_above(sum, bounds[at]); }
  }
  if thread == 0u { words[out] = ordered(sum); }
}
