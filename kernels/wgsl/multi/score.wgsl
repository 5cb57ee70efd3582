// Scores every pair of some rows of a point and up to eight vectors of a query.
//
// Grid: [pieces]. The task's queries are the vectors, and a team takes one pair at a time. A piece's results are nine
// counters: the best ordered signed score of each vector, and the point's label.

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
  let team = join_team(invocation);
  let at = job.task.list_at + 5u * group_of(invocation.group);
  let piece = MultiPiece(words[at], words[at + 1u], words[at + 2u], words[at + 3u], words[at + 4u]);
  let pairs = uniform_value(thread, piece.rows * piece.vectors);
  for (var first = 0u; first < pairs; first += teams()) {
    let pair = min(first + team, pairs - 1u);
    let vector = pair % piece.vectors;
    let score = signed_score_of(piece.first_vector + vector, piece.first_place + pair / piece.vectors, true);
    if lane == 0u { atomicMax(&counters[piece.results_at + vector], ordered(score)); }
  }
  if thread == 0u { atomicStore(&counters[piece.results_at + 8u], tag_of(piece.first_place).x); }
}
