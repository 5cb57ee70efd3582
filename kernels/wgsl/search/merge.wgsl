// Round `first_turn` of a merge sort of the chosen entries, which move between the two halves of a query's room.
// The last round writes the hits. Grid: [queries][blocks], with a thread for each entry.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let query = group_of(id) / job.task.blocks;
  let at = group_of(id) % job.task.blocks * THREADS + thread;
  let chosen = quads[query_at(query, COUNTS)].y;
  if at >= chosen { return; }
  let turn = job.task.first_turn;
  let start = entries_at(query) + turn % 2u * chosen;
  let entry = quads[start + at];

  let run = 1u << turn;
  let other_run = (at ^ run) & ~(run - 1u);
  var greater = 0u;
  for (var stride = run; stride > 0u; stride /= 2u) {
    let last = greater + stride - 1u;
    if last < run && other_run + last < chosen && reaches(quads[start + other_run + last].xyz, entry.xyz) { greater += stride; }
  }
  let rank = (at & ~run) + greater;
  if turn + 1u == job.task.merges {
    write_hit(spec_of(query).first_hit, rank, entry);
  } else {
    quads[entries_at(query) + (turn + 1u) % 2u * chosen + rank] = entry;
  }
}
