// A search's scratch space.
//
// Each query has `capacity` entries in `quads`. An entry is (ordered merit, ~row, label, 0), so its first two words
// order rows by merit and then by age. One whose first word is zero is empty, or not yet scored. Until it is scored, the
// last word of one that the scan made is its ordered bound.

// As `Outcome` in crates/device/src/batch/outcome.rs.
const SIEVE = 0u;
const DIRECT = 1u;
const FALLBACK = 2u;
const NOT_FINITE = 3u;
const TOO_LARGE = 4u;
const ZERO = 5u;

// The quads of a query's probe.
const TERMS = 0u;  // Its factors for upper_bound.
const CUTS = 1u;   // The cut, the cut that its threshold alone gives, and the offset and slack for cut_for.
const STATE = 2u;  // Its route, where its open rows are, the shift of its values, and their length.
const TALLY = 3u;  // Rows rescored, and entries chosen.

fn ask_of(query: u32) -> Ask { return read_ask(job.task.asks_at + query * ASK_WORDS); }
fn probe_at(query: u32, part: u32) -> u32 { return job.task.probes_at + 4u * query + part; }
fn route_of(query: u32) -> u32 { return quads[probe_at(query, STATE)].x; }
fn values_at(query: u32) -> u32 { return job.task.values_at + 4u * query * job.frame.chunks; }
fn entries_at(query: u32) -> u32 { return job.task.entries_at + query * job.task.capacity; }
fn sample_at(query: u32) -> u32 { return job.task.sample_at + query * job.task.sample_groups; }

// Counts are apart, so that atomics on different ones do not queue behind each other.
fn survivors_at(query: u32) -> u32 { return job.task.survivors_at + COUNT_WORDS * query; }

// Holds the number of entries in one slice of a fallback, and the least key that may join them.
fn slice_at(query: u32, slice: u32) -> u32 { return job.task.slices_at + query * job.task.slices + slice; }

fn is_open(open_at: u32, row: u32) -> bool { return ((words[open_at + row / 32u] >> (row % 32u)) & 1u) == 1u; }

// The L2 bound holds under Manhattan too, but is too loose to be worth a scan.
fn overflows(route: u32, survivors: u32) -> bool {
  return route == SIEVE && (survivors > job.task.survivors_max || job.frame.metric == MANHATTAN);
}

fn reaches(key: vec2u, edge: vec2u) -> bool { return key.x > edge.x || (key.x == edge.x && key.y >= edge.y); }

fn write_hit(first_hit: u32, rank: u32, entry: vec4u) {
  let merit = unordered(entry.x);
  let at = job.task.hits_at + 2u * (first_hit + rank);
  words[at] = entry.z;
  words[at + 1u] = select(merit, merit & ~SIGN, is_distance());
}
