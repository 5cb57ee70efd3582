// Computes final scores for rows of one segment: a query's survivors, or in a fallback all its allowed rows. It also
// scores rows that the host has listed, which lie in the staging buffer or in a slab of the row cache.
//
// These are all one kernel with one call of signed_score_of. A driver may round two copies of the same source
// differently, and a row must score the same on every path.

var<workgroup> held: atomic<u32>;

// Grid: [blocks][queries]. A step is one row for each of a block's teams.
//
// - To rescore, a block takes every blocks-th step of the survivors, and scores those that lie in this segment.
// - In a fallback, a block takes every blocks-th tile from `first_turn` to `end_turn`. It keeps the best rows in its own
//   slice of the entries, which has room for 2k rows and two tiles.
// - The host's list has six words for each row: its query, its entry, its place in the source and its tag. The grid
//   then has one query, and a block takes one step.
@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  let team = join_team(invocation);
  let query = group_of(invocation.group) % job.task.queries;
  let block = group_of(invocation.group) / job.task.queries;
  let is_fallback = job.task.is_fallback == 1u;
  let route = route_of(query);
  let survivors = atomicLoad(&counters[survivors_at(query)]);
  let is_due = select(route <= DIRECT && !overflows(route, survivors), route == FALLBACK, is_fallback);
  let is_listed = job.task.listed > 0u;
  let unlisted_end = select(0u, select(survivors, job.task.end_turn * TILE_ROWS, is_fallback), is_due);
  let end = uniform_value(thread, select(unlisted_end, job.task.listed, is_listed));
  if end == 0u { return; }

  let spec = spec_of(query);
  let slice_entries = job.task.capacity / job.task.slices;
  let slice_start = entries_at(query) + block * slice_entries;
  let span = select(teams(), TILE_ROWS, is_fallback);
  var least = vec3u(spec.least, 0u, 0u);
  if is_fallback {
    let slice = quads[slice_at(query, block)];
    least = slice.yzw;
    if thread == 0u { atomicStore(&held, slice.x); }
    barrier();
  }
  for (var first = (job.task.first_turn + block) * span; first < end; first += job.task.blocks * span) {
    for (var step = 0u; step < span; step += teams()) {
      let at = first + step + team;
      var row = NONE;
      if is_fallback && is_allowed(spec.allowed_at, at) { row = at; }
      if !is_fallback && !is_listed && at < end {
        // An entry that another segment's dispatch has scored no longer names its row.
        let entry = quads[entries_at(query) + at];
        row = select(~entry.y, NONE, entry.x != 0u);
      }
      var owner = query;
      var slot = entries_at(query) + at;
      var own = row - job.frame.first_row;
      var is_wanted = is_in_source(row);
      let item = job.task.list_at + 6u * at;
      if is_listed && at < end {
        owner = words[item];
        slot = entries_at(owner) + words[item + 1u];
        own = words[item + 2u];
        is_wanted = true;
        least.x = spec_of(owner).least;
      }
      let score = ordered(signed_score_of(owner, own, is_wanted));
      if lane == 0u && is_wanted && score >= least.x {
        var tag: vec3u;
        if is_listed { tag = vec3u(words[item + 3u], words[item + 4u], words[item + 5u]); } else { tag = tag_of(own); }
        let entry = vec4u(score, ~tag.z, ~tag.y, tag.x);
        if reaches(entry.xyz, least) {
          if is_fallback { slot = slice_start + atomicAdd(&held, 1u); }
          quads[slot] = entry;
        }
      }
    }
    if is_fallback {
      barrier();
      let count = uniform_value(thread, atomicLoad(&held));
      if count + TILE_ROWS > slice_entries {
        let pivot = top_k_pivot(thread, slice_start, count, spec.k, false);
        let kept = keep_reaching(thread, slice_start, count, pivot);
        least = select(least, pivot, reaches(pivot, least));
        if thread == 0u { atomicStore(&held, kept); }
        workgroupBarrier();
      }
    }
  }
  if is_fallback && thread == 0u { quads[slice_at(query, block)] = vec4u(atomicLoad(&held), least); }
}
