// A team quantises one vector. The kernel that includes this supplies `raw_chunk`, to read it, and `store_code`, to
// write the code, and sets `centre_at`.

var<private> centre_at: u32;

struct Measure {
  peak: u32,
  shift: i32,
  // Of the vector times 2^shift: its length, and its product with the centre.
  norm: f32,
  along: f32,
}

struct Coded { scale: f32, square: f32, along: f32, error_norm: f32, code_norm: f32 }

fn centre_chunk(chunk: u32) -> mat4x4f { return floats_at(centre_at, chunk); }

fn measure() -> Measure {
  var peak = 0u;
  for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) { peak = max(peak, peak_of(raw_chunk(chunk))); }
  peak = team_total(Running(), peak).peak;
  let shift = shift_for(peak);
  var running = Running();
  for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) {
    let x = as_shifted(raw_chunk(chunk), shift);
    running = add(running, vec3f(product(x, x), product(x, centre_chunk(chunk)), 0.0));
  }
  let sums = team_total(running, 0u).sums;
  return Measure(peak, shift, root(sums.x), sums.y);
}

fn centred(chunk: u32, size: Measure, alpha: f32) -> Raw {
  let raw = raw_chunk(chunk);
  var x = as_floats(raw);
  if job.frame.metric == COSINE { x = as_shifted(raw, size.shift) * select(0.0, 1.0 / size.norm, size.peak > 0u); }
  return as_raw(x - centre_chunk(chunk) * alpha);
}

// Codes the vector, of unit length under cosine, less `alpha` times the centre.
fn quantise(size: Measure, alpha: f32) -> Coded {
  var peak = 0u;
  var running = Running();
  for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) {
    let raw = centred(chunk, size, alpha);
    let x = as_floats(raw);
    peak = max(peak, peak_of(raw));
    running = add(running, vec3f(product(x, x), product(x, centre_chunk(chunk)), 0.0));
  }
  let whole = team_total(running, peak);
  let scale = max(bitcast<f32>(whole.peak) / 127.0, 1e-30);
  running = Running();
  for (var chunk = lane; chunk < job.frame.chunks; chunk += job.frame.lanes) {
    let x = as_floats(centred(chunk, size, alpha));
    let steps = x * (1.0 / scale);
    let code = mat4x4f(levels_of(steps[0]), levels_of(steps[1]), levels_of(steps[2]), levels_of(steps[3]));
    let error = x - code * scale;
    running = add(running, vec3f(product(error, error), product(code, code), 0.0));
    store_code(chunk, vec4u(packed(code[0]), packed(code[1]), packed(code[2]), packed(code[3])));
  }
  let squares = team_total(running, 0u).sums;
  return Coded(scale, whole.sums.x, whole.sums.y, sqrt(squares.x), scale * sqrt(squares.y));
}
