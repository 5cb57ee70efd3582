// A search's scratch space.
//
// Each query has `capacity` entries in `quads`. A survivor's entry is (0, ~row, 0, its ordered bound or 0). Scoring
// turns that into (ordered signed score, ~high word of its write ordinal, ~low word, label). The first three words are
// then a key that orders rows by score, and equal scores by write order. An entry whose first word is zero is empty or
// unscored.

// The routes of `Outcome` in crates/device.
const SCANNED = 0u;
const DIRECT = 1u;
const FALLBACK = 2u;
const NOT_FINITE = 3u;
const TOO_LARGE = 4u;
const ZERO = 5u;

// The four quads that hold what is known about one query.
const TERMS = 0u;  // Its factors for upper_bound.
const THRESHOLDS = 1u;   // The threshold, the one that its floor alone gives, and the offset and slack for threshold_for.
const STATE = 2u;  // Its route, where its allowed rows are, the shift of its values, and their length.
const COUNTS = 3u;  // Rows rescored, and entries chosen.

fn spec_of(query: u32) -> QuerySpec { return read_queryspec(job.task.specs_at + query * QUERYSPEC_WORDS); }
fn query_at(query: u32, part: u32) -> u32 { return job.task.queries_at + 4u * query + part; }
fn route_of(query: u32) -> u32 { return quads[query_at(query, STATE)].x; }
fn values_at(query: u32) -> u32 { return job.task.values_at + 4u * query * job.frame.chunks; }
fn code_at(query: u32) -> u32 { return job.task.codes_at + query * job.frame.chunks; }
fn narrow_at(query: u32) -> u32 { return job.task.narrow_at + query * (job.task.axes_width / 16u + 1u); }
fn recentred_at(reader: u32) -> u32 { return job.task.recentred_at + (reader - job.task.first_reader) * (job.frame.chunks + 2u); }
fn entries_at(query: u32) -> u32 { return job.task.entries_at + query * job.task.capacity; }
fn sample_at(query: u32) -> u32 { return job.task.sample_at + query * job.task.sample_groups; }

// Counts are apart, so that atomics on different ones do not queue behind each other.
fn survivors_at(query: u32) -> u32 { return job.task.survivors_at + COUNT_WORDS * query; }
// After its survivors come the levels and the full codes that a first pass read for it, beyond the width of the pass.
const CANDIDATES = 1u;
const FULL_CODES = 2u;

// Holds the number of entries in one slice of a fallback, and the least key that may join them.
fn slice_at(query: u32, slice: u32) -> u32 { return job.task.slices_at + query * job.task.slices + slice; }

fn is_allowed(allowed_at: u32, row: u32) -> bool { return ((words[allowed_at + row / 32u] >> (row % 32u)) & 1u) == 1u; }

// The L2 bound holds under Manhattan too, but is too loose to be worth a scan.
fn overflows(route: u32, survivors: u32) -> bool {
  return route == SCANNED && (survivors > job.task.survivors_max || job.frame.metric == MANHATTAN);
}

fn reaches(key: vec3u, pivot: vec3u) -> bool {
  return select(key.x > pivot.x, select(key.y > pivot.y, key.z >= pivot.z, key.y == pivot.y), key.x == pivot.x);
}

fn write_hit(first_hit: u32, rank: u32, entry: vec4u) {
  let signed_score = unordered(entry.x);
  let at = job.task.hits_at + 2u * (first_hit + rank);
  words[at] = entry.w;
  words[at + 1u] = select(signed_score, signed_score & ~SIGN, is_distance());
}
