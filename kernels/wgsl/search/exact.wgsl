// A team gives the final score of a row of `source`.

fn stored(at: u32) -> vec4u { return source[at]; }

// A distance subtracts first, so that what is scaled is the gap.
fn operand(query: u32, place: u32, chunk: u32) -> Raw {
  let x = row_chunk(place, chunk);
  if is_distance() { return as_raw(as_floats(x) - floats_at(values_at(query), chunk)); }
  return x;
}

// The score, negated for a distance. Operands are scaled by powers of two, so no square overflows or vanishes.
fn signed_score_of(query: u32, place: u32, is_wanted: bool) -> f32 {
  let chunks = select(0u, job.frame.chunks, is_wanted);
  var peak = 0u;
  for (var chunk = lane; chunk < chunks; chunk += job.frame.lanes) { peak = max(peak, peak_of(operand(query, place, chunk))); }
  let shift = shift_for(team_total(Running(), peak).peak);
  var running = Running();
  for (var chunk = lane; chunk < chunks; chunk += job.frame.lanes) {
    let x = as_shifted(operand(query, place, chunk), shift);
    var first_power = sum_of(abs(x[0]), abs(x[1]), abs(x[2]), abs(x[3]));
    if !is_distance() { first_power = product(x, floats_at(values_at(query), chunk)); }
    running = add(running, vec3f(first_power, product(x, x), 0.0));
  }
  let sums = team_total(running, 0u).sums;
  let state = quads[query_at(query, STATE)];
  switch job.frame.metric {
    case COSINE: { return unshifted(select(0.0, sums.x / (root(sums.y) * bitcast<f32>(state.w)), sums.y > 0.0), 0); }
    case DOT: { return unshifted(sums.x, shift + bitcast<i32>(state.z)); }
    case L2: { return unshifted(-root(sums.y), shift); }
    default: { return unshifted(-sums.x, shift); }
  }
}
