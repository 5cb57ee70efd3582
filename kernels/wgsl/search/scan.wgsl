// int8 products of queries and one segment's rows: over a sample of its tiles, and later over all of them.
//
// 32 threads take a tile and QUERIES queries (1, 4 or 8), and each thread four of the rows. Those that share a tile
// run side by side, so its codes come from device memory once. No score matrix is written: the sample keeps the best
// of each group, and the scan only the rows whose bound reaches the threshold.

var<private> sums: array<vec4i, 8>;

fn one_in(stride: u32, turn: u32) -> u32 { return turn * stride + ((turn * 0x9e3779b9u) >> 16u) % stride; }

// Adds the product of two chunks of sixteen int8 values. Where the hardware lacks this instruction, wgpu supplies it.
fn chunk_product(a: vec4u, b: vec4u, sum: i32) -> i32 {
  return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn with_query(rows: array<vec4u, 4>, at: u32, sum: vec4i) -> vec4i {
  let code = quads[at];
  return vec4i(chunk_product(rows[0], code, sum.x), chunk_product(rows[1], code, sum.y),
               chunk_product(rows[2], code, sum.z), chunk_product(rows[3], code, sum.w));
}

fn rows_at(start: u32, chunk: u32) -> array<vec4u, 4> {
  let at = start + chunk * TILE_ROWS;
  return array(source[at], source[at + 32u], source[at + 64u], source[at + 96u]);
}

// Written out, since not every driver unrolls a loop and keeps its array in registers.
fn multiply(rows: array<vec4u, 4>, at: u32) {
  let chunks = job.frame.chunks;
  sums[0] = with_query(rows, at, sums[0]);
  if QUERIES > 1u {
    sums[1] = with_query(rows, at + chunks, sums[1]);
    sums[2] = with_query(rows, at + 2u * chunks, sums[2]);
    sums[3] = with_query(rows, at + 3u * chunks, sums[3]);
  }
  if QUERIES > 4u {
    sums[4] = with_query(rows, at + 4u * chunks, sums[4]);
    sums[5] = with_query(rows, at + 5u * chunks, sums[5]);
    sums[6] = with_query(rows, at + 6u * chunks, sums[6]);
    sums[7] = with_query(rows, at + 7u * chunks, sums[7]);
  }
}

// Changes a query's terms so that upper_bound gives a low estimate: a score that the row very probably reaches.
fn low_estimate_terms(terms: vec4f) -> vec4f {
  return terms * vec4f(1.0, select(1.0, 1.0 + 8.0 * ROUNDING, is_distance()), vec2f(-job.task.sample_margin));
}

// Of single rows, only one in `sample_thinning` counts.
fn offer_to_sample(query: u32, turn: u32, row: u32, key: u32) {
  var draw = turn;
  if job.task.samples_rows == 1u {
    let at = turn * TILE_ROWS + row % TILE_ROWS;
    draw = at / job.task.sample_thinning;
    if one_in(job.task.sample_thinning, draw) != at { return; }
  }
  atomicMax(&counters[sample_at(query) + draw % job.task.sample_groups], key);
}

fn epilogue(query: u32, turn: u32, first_row: u32, row_terms: mat4x4f, products: vec4i) {
  let is_sample = job.task.is_sample == 1u;
  var terms = bitcast<vec4f>(quads[query_at(query, TERMS)]);
  if is_sample { terms = low_estimate_terms(terms); }
  var bounds = vec4f(upper_bound(products.x, row_terms[0], terms), upper_bound(products.y, row_terms[1], terms),
                     upper_bound(products.z, row_terms[2], terms), upper_bound(products.w, row_terms[3], terms));
  let is_kept = (bounds >= vec4f(bitcast<f32>(quads[query_at(query, THRESHOLDS)].x))) | vec4(is_sample);
  if !any(is_kept) { return; }
  let state = quads[query_at(query, STATE)];
  if state.x != SCANNED { return; }

  let at = state.y + first_row / 32u;
  let allowed = (vec4u(words[at], words[at + 1u], words[at + 2u], words[at + 3u]) >> vec4u(first_row % 32u)) & vec4u(1u);
  var keys = vec4u(ordered(bounds.x), ordered(bounds.y), ordered(bounds.z), ordered(bounds.w));
  keys = select(vec4u(), keys, is_kept & (allowed == vec4u(1u)));
  if is_sample && job.task.samples_rows == 0u { keys = vec4u(max(max(keys.x, keys.y), max(keys.z, keys.w)), 0u, 0u, 0u); }
  for (var row = first_row; any(keys != vec4u()); row += 32u) {
    if keys.x != 0u && is_sample {
      offer_to_sample(query, turn, row, keys.x);
    } else if keys.x != 0u {
      let slot = atomicAdd(&counters[survivors_at(query)], 1u);
      if slot < job.task.capacity { quads[entries_at(query) + slot] = vec4u(0u, ~row, 0u, keys.x); }
    }
    keys = vec4u(keys.yzw, 0u);
  }
}

fn is_scanning(first_query: u32) -> bool {
  var is_any = false;
  for (var i = 0u; i < QUERIES; i++) { is_any |= route_of(first_query + i) == SCANNED; }
  return is_any;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let item = group_of(id) * (THREADS / 32u) + thread / 32u;
  let turn = job.task.first_turn + item / job.task.blocks;
  let first_query = item % job.task.blocks * QUERIES;
  let tile = select(turn, one_in(job.task.sample_stride, turn), job.task.is_sample == 1u);
  if !is_in_source(tile * TILE_ROWS) || !is_scanning(first_query) { return; }

  let place = tile * TILE_ROWS - job.frame.first_row;
  let start = place * job.frame.chunks + thread % 32u;
  let codes_at = job.task.codes_at + first_query * job.frame.chunks;
  var chunk = 0u;
  if READS_AHEAD {
    for (; chunk + 4u <= job.frame.chunks; chunk += 4u) {
      let ahead = array(rows_at(start, chunk), rows_at(start, chunk + 1u), rows_at(start, chunk + 2u), rows_at(start, chunk + 3u));
      multiply(ahead[0], codes_at + chunk);
      multiply(ahead[1], codes_at + chunk + 1u);
      multiply(ahead[2], codes_at + chunk + 2u);
      multiply(ahead[3], codes_at + chunk + 3u);
    }
  }
  for (; chunk < job.frame.chunks; chunk++) { multiply(rows_at(start, chunk), codes_at + chunk); }

  let terms = rows_at(job.frame.terms_at + place + thread % 32u, 0u);
  let row_terms = mat4x4f(bitcast<vec4f>(terms[0]), bitcast<vec4f>(terms[1]), bitcast<vec4f>(terms[2]), bitcast<vec4f>(terms[3]));
  for (var query = first_query; query < min(first_query + QUERIES, job.task.queries); query++) {
    epilogue(query, turn, tile * TILE_ROWS + thread % 32u, row_terms, sums[0]);
    if QUERIES > 1u { sums = array(sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7], vec4i()); }
  }
}
