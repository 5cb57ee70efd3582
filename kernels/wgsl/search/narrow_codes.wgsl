// What a scan reads in a first pass: `pass_width` bytes of every narrow code. A row that reaches a threshold is read on
// by its own thread, a level at a time and then in full, so no list of candidates can overflow.

@group(2) @binding(0) var<storage, read_write> narrow: array<vec4u>;

fn narrow_chunks() -> u32 { return job.task.axes_width / 16u; }
fn scanned_chunks() -> u32 { return job.task.pass_width / 16u; }
fn scanned_at(place: u32) -> u32 { return chunk_at(place, narrow_chunks() + 1u, 0u); }
fn scanned(at: u32) -> vec4u { return narrow[at]; }
fn scanned_terms_at(place: u32) -> u32 { return chunk_at(place, narrow_chunks() + 1u, narrow_chunks()); }

fn reader_code_at(reader: u32) -> u32 { return narrow_at(query_of(reader)); }
fn reader_terms_at(reader: u32) -> u32 { return reader_code_at(reader) + narrow_chunks(); }

// The ordered bound from a row's full code, or zero if that or any level rules the row out.
fn final_key(query: u32, place: u32, product: i32, key: u32) -> u32 {
  let threshold = bitcast<f32>(quads[query_at(query, THRESHOLDS)].x);
  let row_terms = bitcast<vec4f>(narrow[scanned_terms_at(place)]);
  let terms = bitcast<vec4f>(quads[narrow_at(query) + narrow_chunks()]);
  var sum = product;
  for (var chunk = scanned_chunks(); chunk < narrow_chunks(); chunk += LEVEL_BYTES / 16u) {
    atomicAdd(&counters[survivors_at(query) + CANDIDATES], 1u);
    let row_at = scanned_at(place) + chunk * TILE_ROWS;
    let at = narrow_at(query) + chunk;
    sum -= dot4I8Packed(narrow[row_at - TILE_ROWS].w, quads[at - 1u].w);
    for (var i = 0u; i < LEVEL_BYTES / 16u; i++) { sum = chunk_product(narrow[row_at + i * TILE_ROWS], quads[at + i], sum); }
    if upper_bound(sum, row_terms, terms) < threshold { return 0u; }
  }
  atomicAdd(&counters[survivors_at(query) + FULL_CODES], 1u);
  sum = 0;
  for (var chunk = 0u; chunk < job.frame.chunks; chunk++) {
    sum = chunk_product(source[chunk_at(place, job.frame.chunks, chunk)], quads[code_at(query) + chunk], sum);
  }
  let bound = upper_bound(sum, bitcast<vec4f>(source[job.frame.terms_at + place]), bitcast<vec4f>(quads[query_at(query, TERMS)]));
  return select(0u, ordered(bound), bound >= threshold);
}
