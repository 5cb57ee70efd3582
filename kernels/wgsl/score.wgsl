// Gives rows of one segment their final scores: a query's survivors, or in a fallback all its open rows. Or it scores
// rows that the host has listed, from the stage or from a shelf of the row cache.
//
// All are one kernel with one call of merit_of. A driver may round two copies of the same source differently, and
// a row must score the same on every path.

var<workgroup> held: atomic<u32>;

fn stored(at: u32) -> vec4u { return source[at]; }

// A distance subtracts first, so that what is scaled is the gap.
fn operand(query: u32, place: u32, chunk: u32) -> Raw {
  let x = row_chunk(place, chunk);
  if is_distance() { return as_raw(as_floats(x) - floats_at(values_at(query), chunk)); }
  return x;
}

// The score, negated for a distance. Operands are scaled by powers of two, so no square overflows or vanishes.
fn merit_of(query: u32, place: u32, is_wanted: bool) -> f32 {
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
  let state = quads[probe_at(query, STATE)];
  switch job.frame.metric {
    case COSINE: { return unshifted(select(0.0, sums.x / (root(sums.y) * bitcast<f32>(state.w)), sums.y > 0.0), 0); }
    case DOT: { return unshifted(sums.x, shift + bitcast<i32>(state.z)); }
    case L2: { return unshifted(-root(sums.y), shift); }
    default: { return unshifted(-sums.x, shift); }
  }
}

// Grid: [blocks][queries].
//
// To rescore, a block takes every blocks-th handful of survivors, and completes the entries of this segment's.
// In a fallback, a block takes every blocks-th tile from `first_turn` to `end_turn`, and keeps the best rows in its
// own slice of the entries, which has room for 2k + 2 tiles.
// A list has four words for each row: its query, its entry, its place in the source and its label. The grid then has
// one query, and a block takes one handful.
@compute @workgroup_size(THREADS)
fn main(place: Place) {
  let team = join_team(place);
  let query = group_of(place.group) % job.task.queries;
  let block = group_of(place.group) / job.task.queries;
  let is_fallback = job.task.is_fallback == 1u;
  let route = route_of(query);
  let survivors = atomicLoad(&counters[survivors_at(query)]);
  let is_due = select(route <= DIRECT && !overflows(route, survivors), route == FALLBACK, is_fallback);
  let is_listed = job.task.listed > 0u;
  let unlisted_end = select(0u, select(survivors, job.task.end_turn * TILE_ROWS, is_fallback), is_due);
  let end = agree(thread, select(unlisted_end, job.task.listed, is_listed));
  if end == 0u { return; }

  let ask = ask_of(query);
  let slice_entries = job.task.capacity / job.task.slices;
  let slice_start = entries_at(query) + block * slice_entries;
  let span = select(teams(), TILE_ROWS, is_fallback);
  var least = vec2u(ask.least, 0u);
  if is_fallback {
    let slice = quads[slice_at(query, block)];
    least = slice.yz;
    if thread == 0u { atomicStore(&held, slice.x); }
    barrier();
  }
  for (var first = (job.task.first_turn + block) * span; first < end; first += job.task.blocks * span) {
    for (var step = 0u; step < span; step += teams()) {
      let at = first + step + team;
      var row = NONE;
      if is_fallback && is_open(ask.open_at, at) { row = at; }
      if !is_fallback && !is_listed && at < end { row = ~quads[entries_at(query) + at].y; }
      var asker = query;
      var slot = entries_at(query) + at;
      var own = row - job.frame.first_row;
      var is_wanted = is_in_source(row);
      let item = job.task.list_at + 4u * at;
      if is_listed && at < end {
        asker = words[item];
        slot = entries_at(asker) + words[item + 1u];
        row = ~quads[slot].y;
        own = words[item + 2u];
        is_wanted = true;
        least.x = ask_of(asker).least;
      }
      let key = vec2u(ordered(merit_of(asker, own, is_wanted)), ~row);
      if lane == 0u && is_wanted && reaches(key, least) {
        if is_fallback { slot = slice_start + atomicAdd(&held, 1u); }
        var label: u32;
        if is_listed { label = words[item + 3u]; } else { label = source[job.frame.labels_at + own / 4u][own % 4u]; }
        quads[slot] = vec4u(key, label, 0u);
      }
    }
    if is_fallback {
      barrier();
      let count = agree(thread, atomicLoad(&held));
      if count + TILE_ROWS > slice_entries {
        let edge = edge_of_top(thread, slice_start, count, ask.k, false);
        let kept = keep_reaching(thread, slice_start, count, edge);
        least = select(least, edge, reaches(edge, least));
        if thread == 0u { atomicStore(&held, kept); }
        workgroupBarrier();
      }
    }
  }
  if is_fallback && thread == 0u { quads[slice_at(query, block)] = vec4u(atomicLoad(&held), least, 0u); }
}
