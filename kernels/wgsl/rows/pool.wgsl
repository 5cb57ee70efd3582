// Adds members `first_member` to `end_member`, which gather.wgsl has fetched, to their bags' sums, in order.
// The sums start as zeros. A thread for each component of each bag.
//
// The summation is compensated: what each addition rounds away is summed too. A sum that would overflow continues in
// units of 2^160, since its mean may still fit. At most one bag continues in the next round. It leaves its compensation
// at `carry_at`, with the lowest bit set if it is in those units.

const ONE = 0x3f800000u;
// The bits of 2^126.
const HUGE = 0x7e800000u;

// Returns `value` unchanged. The compiler cannot know that `zero` is zero, so it cannot simplify arithmetic across
// this.
fn opaque(value: f32) -> f32 { return bitcast<f32>(bitcast<u32>(value) | job.frame.zero); }

// Division is accurate only for operands of middling size, so both are shifted first.
fn divided(sum: u32, unit: i32, divisor: u32) -> u32 {
  let shifts = vec2i(shift_for(sum & ~SIGN), shift_for(divisor & ~SIGN));
  let numerator = shifted(vec4u(sum), shifts.x).x;
  let denominator = shifted(vec4u(divisor), shifts.y).x;
  let rough = opaque(numerator / denominator);
  return bitcast<u32>(unshifted(rough + fma(-rough, denominator, numerator) / denominator, shifts.x - shifts.y - unit));
}

fn shrunk(value: f32) -> f32 { return opaque(value * 0x1p-80f); }

fn component_of(member: u32, component: u32) -> u32 {
  let start = job.task.members_at + (member - job.task.first_member) * job.frame.row_quads;
  if job.frame.is_half == 0u { return quads[start + component / 4u][component % 4u]; }
  return widen(vec4u(quads[start + component / 8u][component % 8u / 2u] >> (component % 2u * 16u))).x;
}

fn factor_of(list_at: u32, index: u32) -> u32 {
  if list_at == NONE { return ONE; }
  return arguments[list_at + index];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let item = group_of(id) * THREADS + thread;
  let bag = job.task.first_bag + item / job.frame.dimension;
  let component = item % job.frame.dimension;
  if bag >= job.task.end_bag { return; }
  let begin = arguments[job.task.edges_at + bag];
  let end = arguments[job.task.edges_at + bag + 1u];
  let at = job.task.sums_at + bag * job.frame.dimension + component;

  var sum = words[at];
  let carried = select(0u, words[job.task.carried_at + component], begin < job.task.first_member);
  var lost = bitcast<f32>(carried & ~1u);
  var is_huge = (carried & 1u) == 1u;
  for (var member = max(begin, job.task.first_member); member < min(end, job.task.end_member); member++) {
    let bits = component_of(member, component);
    let weight = factor_of(job.task.weights_at, member);
    let is_copy = member == begin && weight == ONE;
    var before = bitcast<f32>(sum);
    var term = opaque(bitcast<f32>(weight) * bitcast<f32>(bits));
    if !is_huge && !is_copy && max(sum & ~SIGN, bitcast<u32>(term) & ~SIGN) >= HUGE {
      is_huge = true;
      before = shrunk(shrunk(before));
      lost = shrunk(shrunk(lost));
    }
    if is_huge { term = opaque(shrunk(bitcast<f32>(weight)) * shrunk(bitcast<f32>(bits))); }
    let after = opaque(before + term);
    let taken = opaque(after - before);
    if !is_copy { lost += opaque(opaque(before - opaque(after - taken)) + opaque(term - taken)); }
    // A lone row must come back bit for bit, and arithmetic may flush it or lose its sign.
    sum = select(bitcast<u32>(after), bits, is_copy);
  }
  if end > job.task.end_member {
    words[job.task.carry_at + component] = (bitcast<u32>(lost) & ~1u) | u32(is_huge);
  } else {
    if lost != 0.0 { sum = bitcast<u32>(bitcast<f32>(sum) + lost); }
    let divisor = factor_of(job.task.divisors_at, bag);
    if begin < end && (divisor != ONE || is_huge) { sum = divided(sum, select(0, 160, is_huge), divisor); }
  }
  words[at] = sum;
}
