// int8 products of queries and one segment's rows: first over a sample, and later over all that are to be searched.
//
// 32 threads take a tile and QUERIES readers (1, 4 or 8), and each thread four of the rows. Those that share a tile
// run side by side, so its codes come from device memory once. No score matrix is written: the sample keeps the best
// of each group, and the scan only the rows whose bound reaches the threshold.
//
// every_tile.wgsl or by_cells.wgsl says which tiles are read for whom, and full_codes.wgsl or narrow_codes.wgsl what is
// read of them.

// Only the tile's rows from `first_row` to `end_row` count. With no readers, there is nothing to do.
struct Work { turn: u32, tile: u32, first_row: u32, end_row: u32, first_reader: u32, readers: u32 }

var<private> work: Work;
var<private> codes_at: array<u32, 8>;
var<private> sums: array<vec4i, 8>;

fn one_in(stride: u32, turn: u32) -> u32 { return turn * stride + ((turn * 0x9e3779b9u) >> 16u) % stride; }

fn with_query(rows: array<vec4u, 4>, at: u32, sum: vec4i) -> vec4i { return chunk_products(rows, quads[at], sum); }

fn rows_at(start: u32, chunk: u32) -> array<vec4u, 4> {
  let at = start + chunk * TILE_ROWS;
  return array(scanned(at), scanned(at + 32u), scanned(at + 64u), scanned(at + 96u));
}

// Written out, since not every driver unrolls a loop and keeps its array in registers.
fn multiply(rows: array<vec4u, 4>, chunk: u32) {
  sums[0] = with_query(rows, codes_at[0] + chunk, sums[0]);
  if QUERIES > 1u {
    sums[1] = with_query(rows, codes_at[1] + chunk, sums[1]);
    sums[2] = with_query(rows, codes_at[2] + chunk, sums[2]);
    sums[3] = with_query(rows, codes_at[3] + chunk, sums[3]);
  }
  if QUERIES > 4u {
    sums[4] = with_query(rows, codes_at[4] + chunk, sums[4]);
    sums[5] = with_query(rows, codes_at[5] + chunk, sums[5]);
    sums[6] = with_query(rows, codes_at[6] + chunk, sums[6]);
    sums[7] = with_query(rows, codes_at[7] + chunk, sums[7]);
  }
}

// Spare places repeat the last reader.
fn nth_code_at(nth: u32) -> u32 { return reader_code_at(work.first_reader + min(min(nth, QUERIES - 1u), work.readers - 1u)); }

// Changes a query's terms so that upper_bound gives a low estimate: a score that the row very probably reaches.
fn low_estimate_terms(terms: vec4f) -> vec4f {
  return terms * vec4f(1.0, select(1.0, 1.0 + 8.0 * ROUNDING, is_distance()), vec2f(-job.task.sample_margin));
}

// Of single rows, only one in `sample_thinning` counts.
fn offer_to_sample(query: u32, row: u32, key: u32) {
  var draw = work.turn;
  if job.task.samples_rows == 1u {
    let at = work.turn * TILE_ROWS + row % TILE_ROWS;
    draw = at / job.task.sample_thinning;
    if one_in(job.task.sample_thinning, draw) != at { return; }
  }
  atomicMax(&counters[sample_at(query) + draw % job.task.sample_groups], key);
}

fn keep(query: u32, row: u32, product: i32, scanned_key: u32) {
  let key = final_key(query, row - job.frame.first_row, product, scanned_key);
  if key == 0u { return; }
  let slot = atomicAdd(&counters[survivors_at(query)], 1u);
  if slot < job.task.capacity { quads[entries_at(query) + slot] = vec4u(0u, ~row, 0u, key); }
}

fn epilogue(reader: u32, first_row: u32, row_terms: mat4x4f, products: vec4i) {
  let query = query_of(reader);
  let is_sample = job.task.is_sample == 1u;
  var terms = bitcast<vec4f>(quads[reader_terms_at(reader)]);
  if is_sample { terms = low_estimate_terms(terms); }
  var bounds = vec4f(upper_bound(products.x, row_terms[0], terms), upper_bound(products.y, row_terms[1], terms),
                     upper_bound(products.z, row_terms[2], terms), upper_bound(products.w, row_terms[3], terms));
  if job.task.is_centred == 1u {
    let lifts = bitcast<vec4f>(quads[reader_terms_at(reader) + 1u]);
    bounds += select(lifts.x, lifts.y, is_sample);
  }
  let is_kept = (bounds >= vec4f(bitcast<f32>(quads[query_at(query, THRESHOLDS)].x))) | vec4(is_sample);
  if !any(is_kept) { return; }
  let state = quads[query_at(query, STATE)];
  if state.x != SCANNED { return; }

  let at = state.y + first_row / 32u;
  let allowed = (vec4u(words[at], words[at + 1u], words[at + 2u], words[at + 3u]) >> vec4u(first_row % 32u)) & vec4u(1u);
  let rows = first_row + vec4u(0u, 32u, 64u, 96u);
  let is_in_range = (rows >= vec4u(work.first_row)) & (rows < vec4u(work.end_row));
  var keys = vec4u(ordered(bounds.x), ordered(bounds.y), ordered(bounds.z), ordered(bounds.w));
  keys = select(vec4u(), keys, is_kept & is_in_range & (allowed == vec4u(1u)));
  if is_sample && job.task.samples_rows == 0u { keys = vec4u(max(max(keys.x, keys.y), max(keys.z, keys.w)), 0u, 0u, 0u); }
  var left = products;
  for (var row = first_row; any(keys != vec4u()); row += 32u) {
    if keys.x != 0u && is_sample {
      offer_to_sample(query, row, keys.x);
    } else if keys.x != 0u {
      keep(query, row, left.x, keys.x);
    }
    keys = vec4u(keys.yzw, 0u);
    left = left.yzwx;
  }
}

fn is_scanning() -> bool {
  var is_any = false;
  for (var i = 0u; i < work.readers; i++) { is_any |= route_of(query_of(work.first_reader + i)) == SCANNED; }
  return is_any;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  work = work_of(group_of(id) * (THREADS / 32u) + thread / 32u);
  if !is_scanning() { return; }
  codes_at = array(nth_code_at(0u), nth_code_at(1u), nth_code_at(2u), nth_code_at(3u),
                   nth_code_at(4u), nth_code_at(5u), nth_code_at(6u), nth_code_at(7u));

  let first_row = work.tile * TILE_ROWS + thread % 32u;
  let start = scanned_at(first_row - job.frame.first_row);
  var chunk = 0u;
  if READS_AHEAD {
    for (; chunk + 4u <= scanned_chunks(); chunk += 4u) {
      let ahead = array(rows_at(start, chunk), rows_at(start, chunk + 1u), rows_at(start, chunk + 2u), rows_at(start, chunk + 3u));
      multiply(ahead[0], chunk);
      multiply(ahead[1], chunk + 1u);
      multiply(ahead[2], chunk + 2u);
      multiply(ahead[3], chunk + 3u);
    }
  }
  for (; chunk < scanned_chunks(); chunk++) { multiply(rows_at(start, chunk), chunk); }

  let terms = rows_at(scanned_terms_at(first_row - job.frame.first_row), 0u);
  let row_terms = mat4x4f(bitcast<vec4f>(terms[0]), bitcast<vec4f>(terms[1]), bitcast<vec4f>(terms[2]), bitcast<vec4f>(terms[3]));
  for (var nth = 0u; nth < work.readers; nth++) {
    epilogue(work.first_reader + nth, first_row, row_terms, sums[0]);
    if QUERIES > 1u { sums = array(sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7], vec4i()); }
  }
}
