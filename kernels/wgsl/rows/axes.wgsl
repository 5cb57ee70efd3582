// A team projects one code on the axes, and each lane makes four places of the narrow code. The kernel that includes
// this supplies `full_chunk`, to read the code, and `store_narrow`, to write a chunk of the narrow one.
//
// A narrow code is followed by one more quad, which has its terms. docs/internals/search.md derives the bound.

// The share of a code's squared length that is added to its tail's, to cover the roundings of the difference.
const TAIL_ROUNDING = 5e-5;

// In units of the full code's scale, in which nothing can underflow.
struct Narrow { scale: f32, error_norm: f32, code_norm: f32, full_norm: f32 }

fn with_weights(code: vec4u, at: u32, sums: vec4i) -> vec4i {
  return vec4i(chunk_product(code, quads[at], sums.x), chunk_product(code, quads[at + 1u], sums.y),
               chunk_product(code, quads[at + 2u], sums.z), chunk_product(code, quads[at + 3u], sums.w));
}

// Each level from `pass_width` on gets its tail.
fn project() -> Narrow {
  let width = job.task.axes_width;
  let place = 4u * lane;
  var high = vec4i();
  var low = vec4i();
  var square = 0;
  for (var chunk = 0u; chunk < job.frame.chunks; chunk++) {
    let code = full_chunk(chunk);
    let at = job.task.weights_at + 2u * width * chunk + min(place, width - 4u);
    high = with_weights(code, at, high);
    low = with_weights(code, at + width, low);
    square = chunk_product(code, code, square);
  }
  let head = select(vec4f(), (256.0 * vec4f(high) + vec4f(low)) * job.task.unit, place < width);

  var half_tail = 0.0;
  var is_tail = false;
  for (var end = job.task.pass_width; end <= width; end += LEVEL_BYTES) {
    let own = select(0.0, dot(head, head), place < end);
    let head_square = team_total(Running(vec3f(own, 0.0, 0.0), vec3f()), 0u).sums.x;
    if place + 4u == end {
      half_tail = 0.5 * sqrt(max(f32(square) - head_square, 0.0) + TAIL_ROUNDING * f32(square));
      is_tail = true;
    }
  }
  let sizes = max(abs(head), vec4f(half_tail));
  let peak = team_total(Running(), bitcast<u32>(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)))).peak;
  // It leaves room for a tail to be rounded up.
  let scale = max(bitcast<f32>(peak) / 126.9, 1e-3);
  let levels = levels_of(head / scale);
  let error = head - levels * scale;
  let squares = team_total(Running(vec3f(dot(error, error), dot(levels, levels), 0.0), vec3f()), 0u).sums;

  let word = packed(select(levels, vec4f(floor(half_tail / scale) + 1.0), is_tail));
  var chunk = select(vec4u(), vec4u(word), vec4u(lane % 4u) == vec4u(0u, 1u, 2u, 3u));
  chunk |= from_partner(chunk, 1u);
  chunk |= from_partner(chunk, 2u);
  if lane % 4u == 0u && place < width { store_narrow(lane / 4u, chunk); }
  let full_norm = sqrt(f32(square));
  return Narrow(scale, sqrt(squares.x) + ROUNDING * full_norm, scale * sqrt(squares.y), full_norm);
}
