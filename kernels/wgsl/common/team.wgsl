// A team of `lanes` threads takes a vector, and each lane every lanes-th chunk of sixteen components.
//
// `lanes` follows from the dimension alone and leaves a lane at most eight chunks. Sums are pairwise within a chunk
// and across the team, so no term passes through more than 15 additions, and their order is always the same.
// Every thread of a workgroup must reach each call of team_total.

var<private> thread: u32;
var<private> lane: u32;
var<private> subgroup_width: u32;
var<workgroup> exchange: array<vec4u, THREADS>;

// A chunk of floats, held as bits so that no driver flushes subnormal values to zero.
struct Raw { a: vec4u, b: vec4u, c: vec4u, d: vec4u }

// Three sums, and the bits of a greatest magnitude.
struct Total { sums: vec3f, peak: u32 }

// Alternate terms go to alternate sums, which halves the longest chain of additions.
struct Running { next: vec3f, other: vec3f }

// Returns which of the workgroup's teams this is.
fn join_team(invocation: Invocation) -> u32 {
  thread = thread_of(invocation);
  lane = thread & (job.frame.lanes - 1u);
  subgroup_width = shuffle_width(invocation);
  return thread / job.frame.lanes;
}

fn teams() -> u32 { return THREADS / job.frame.lanes; }

fn from_partner(value: vec4u, distance: u32) -> vec4u {
  if distance < subgroup_width { return shuffle(value, distance); }
  workgroupBarrier();
  exchange[thread] = value;
  workgroupBarrier();
  return exchange[thread ^ distance];
}

fn team_total(running: Running, peak: u32) -> Total {
  var total = Total(running.next + running.other, peak);
  for (var distance = 1u; distance < job.frame.lanes; distance *= 2u) {
    let other = from_partner(vec4u(bitcast<vec3u>(total.sums), total.peak), distance);
    total = Total(total.sums + bitcast<vec3f>(other.xyz), max(total.peak, other.w));
  }
  return total;
}

fn add(running: Running, terms: vec3f) -> Running { return Running(running.other, running.next + terms); }

fn sum_of(a: vec4f, b: vec4f, c: vec4f, d: vec4f) -> f32 {
  let four = (a + b) + (c + d);
  return (four.x + four.y) + (four.z + four.w);
}

fn product(x: mat4x4f, y: mat4x4f) -> f32 { return sum_of(x[0] * y[0], x[1] * y[1], x[2] * y[2], x[3] * y[3]); }

fn peak_of(x: Raw) -> u32 {
  let size = vec4u(~SIGN);
  let four = max(max(x.a & size, x.b & size), max(x.c & size, x.d & size));
  return max(max(four.x, four.y), max(four.z, four.w));
}

fn as_floats(x: Raw) -> mat4x4f {
  return mat4x4f(bitcast<vec4f>(x.a), bitcast<vec4f>(x.b), bitcast<vec4f>(x.c), bitcast<vec4f>(x.d));
}

// The compiler cannot know that `zero` is zero, so it cannot merge what made `x` with what is done to it.
fn as_raw(x: mat4x4f) -> Raw {
  let zero = vec4u(job.frame.zero);
  return Raw(bitcast<vec4u>(x[0]) | zero, bitcast<vec4u>(x[1]) | zero, bitcast<vec4u>(x[2]) | zero, bitcast<vec4u>(x[3]) | zero);
}

fn as_shifted(x: Raw, shift: i32) -> mat4x4f {
  return mat4x4f(shifted(x.a, shift), shifted(x.b, shift), shifted(x.c, shift), shifted(x.d, shift));
}

fn floats_at(start: u32, chunk: u32) -> mat4x4f {
  let at = start + 4u * chunk;
  return as_floats(Raw(quads[at], quads[at + 1u], quads[at + 2u], quads[at + 3u]));
}

// A square root may be some units off in the last place. One Newton step mends that.
fn root(square: f32) -> f32 {
  let rough = sqrt(square);
  return select(0.0, fma(fma(-rough, rough, square), 0.5 / rough, rough), square > 0.0);
}
