// A workgroup selects among entries in `quads`. Every thread must make each call, with the same arguments.

const FINE_BINS = 256u;

// One bin for each value of a byte, and then one for each sixteen of those.
var<workgroup> bins: array<atomic<u32>, FINE_BINS + 16u>;
var<workgroup> verdict: vec3u;
var<workgroup> tally: atomic<u32>;
var<workgroup> agreed: u32;

fn barrier() {
  storageBarrier();
  workgroupBarrier();
}

// The first thread's value, in a form that may steer a workgroup around its barriers.
fn agree(thread: u32, value: u32) -> u32 {
  if thread == 0u { agreed = value; }
  return workgroupUniformLoad(&agreed);
}

// Walks down from bin `top` of sixteen. Gives the one that holds the key of rank `wanted`, the key's rank in it, and
// its size. The rank is beyond the size when there are too few keys.
fn find_bin(top: u32, wanted: u32) -> vec3u {
  var found = vec3u(top, wanted, atomicLoad(&bins[top]));
  while found.y > found.z && found.x > top - 15u { found = vec3u(found.x - 1u, found.y - found.z, atomicLoad(&bins[found.x - 1u])); }
  return found;
}

// Radix selection. Gives a key that just the top k entries reach, or zero if there are fewer.
// With `wants_merit`, it gives the k-th merit itself instead.
fn edge_of_top(thread: u32, start: u32, count: u32, k: u32, wants_merit: bool) -> vec2u {
  var edge = vec2u();
  var known = vec2u();
  var wanted = k;
  for (var byte = 0u; byte < select(8u, 4u, wants_merit); byte++) {
    for (var bin = thread; bin < FINE_BINS + 16u; bin += THREADS) { atomicStore(&bins[bin], 0u); }
    workgroupBarrier();
    let shift = 24u - 8u * (byte % 4u);
    for (var at = thread; at < count; at += THREADS) {
      let key = quads[start + at].xy;
      if key.x != 0u && all((key & known) == edge) {
        let digit = (select(key.x, key.y, byte >= 4u) >> shift) & 255u;
        atomicAdd(&bins[digit], 1u);
        atomicAdd(&bins[FINE_BINS + digit / 16u], 1u);
      }
    }
    workgroupBarrier();
    if thread == 0u {
      let coarse = find_bin(FINE_BINS + 15u, wanted);
      verdict = find_bin(16u * (coarse.x - FINE_BINS) + 15u, coarse.y);
    }
    let found = workgroupUniformLoad(&verdict);
    let unit = select(vec2u(1u << shift, 0u), vec2u(0u, 1u << shift), byte >= 4u);
    edge |= found.x * unit;
    known |= 255u * unit;
    wanted = found.y;
    if wanted > found.z || (wanted == found.z && !wants_merit) { break; }
  }
  return edge;
}

// Moves the entries that reach `edge` to the front, empties the rest, and returns how many are left.
fn keep_reaching(thread: u32, start: u32, count: u32, edge: vec2u) -> u32 {
  if thread == 0u { atomicStore(&tally, 0u); }
  for (var first = 0u; first < count; first += THREADS) {
    var entry = vec4u();
    if first + thread < count {
      entry = quads[start + first + thread];
      quads[start + first + thread] = vec4u();
    }
    barrier();
    if entry.x != 0u && reaches(entry.xy, edge) { quads[start + atomicAdd(&tally, 1u)] = entry; }
  }
  barrier();
  return agree(thread, atomicLoad(&tally));
}
