// A workgroup selects among entries in `quads`. Every thread must make each call, with the same arguments.

const FINE_BINS = 256u;

// One bin for each value of a byte, and then one for each sixteen of those.
var<workgroup> bins: array<atomic<u32>, FINE_BINS + 16u>;
var<workgroup> found_bin: vec3u;
var<workgroup> counter: atomic<u32>;
var<workgroup> broadcast: u32;

fn barrier() {
  storageBarrier();
  workgroupBarrier();
}

// Gives every thread the first thread's value. WGSL lets a branch contain a barrier only if it tests such a value.
fn uniform_value(thread: u32, value: u32) -> u32 {
  if thread == 0u { broadcast = value; }
  return workgroupUniformLoad(&broadcast);
}

// Walks down from bin `top` of sixteen. Gives the one that holds the key of rank `wanted`, the key's rank in it, and
// its size. The rank is beyond the size when there are too few keys.
fn find_bin(top: u32, wanted: u32) -> vec3u {
  var found = vec3u(top, wanted, atomicLoad(&bins[top]));
  while found.y > found.z && found.x > top - 15u { found = vec3u(found.x - 1u, found.y - found.z, atomicLoad(&bins[found.x - 1u])); }
  return found;
}

// Radix selection, a byte at a time. Returns a key that exactly the top k entries reach, or zero if there are fewer. It
// reads past the score into the ordinal only if rows tie for the last place. With `wants_score`, it returns the k-th
// signed score itself.
fn top_k_pivot(thread: u32, start: u32, count: u32, k: u32, wants_score: bool) -> vec3u {
  var pivot = vec3u();
  var known = vec3u();
  var wanted = k;
  for (var byte = 0u; byte < select(12u, 4u, wants_score); byte++) {
    for (var bin = thread; bin < FINE_BINS + 16u; bin += THREADS) { atomicStore(&bins[bin], 0u); }
    workgroupBarrier();
    let shift = 24u - 8u * (byte % 4u);
    for (var at = thread; at < count; at += THREADS) {
      let key = quads[start + at].xyz;
      if key.x != 0u && all((key & known) == pivot) {
        let digit = (key[byte / 4u] >> shift) & 255u;
        atomicAdd(&bins[digit], 1u);
        atomicAdd(&bins[FINE_BINS + digit / 16u], 1u);
      }
    }
    workgroupBarrier();
    if thread == 0u {
      let coarse = find_bin(FINE_BINS + 15u, wanted);
      found_bin = find_bin(16u * (coarse.x - FINE_BINS) + 15u, coarse.y);
    }
    let found = workgroupUniformLoad(&found_bin);
    let unit = select(vec3u(), vec3u(1u << shift), vec3u(byte / 4u) == vec3u(0u, 1u, 2u));
    pivot |= found.x * unit;
    known |= 255u * unit;
    wanted = found.y;
    if wanted > found.z || (wanted == found.z && !wants_score) { break; }
  }
  return pivot;
}

// Moves the entries that reach `pivot` to the front, empties the rest, and returns how many are left.
fn keep_reaching(thread: u32, start: u32, count: u32, pivot: vec3u) -> u32 {
  if thread == 0u { atomicStore(&counter, 0u); }
  for (var first = 0u; first < count; first += THREADS) {
    var entry = vec4u();
    if first + thread < count {
      entry = quads[start + first + thread];
      quads[start + first + thread] = vec4u();
    }
    barrier();
    if entry.x != 0u && reaches(entry.xyz, pivot) { quads[start + atomicAdd(&counter, 1u)] = entry; }
  }
  barrier();
  return uniform_value(thread, atomicLoad(&counter));
}
