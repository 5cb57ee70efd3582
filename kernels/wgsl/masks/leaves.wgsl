// Runs the tests that read one piece of one column, for a window of rows. Each test gives a bitmap.
//
// Grid: [sheets of THREADS rows][blocks of 32 tests]. A thread runs a block's tests on its row, and the workgroup
// then turns those bits into words of 32 rows.

@group(1) @binding(1) var<storage, read> column: array<u32>;

var<workgroup> passes: array<u32, THREADS>;

fn is_listed(leaf: Leaf, value: u32) -> bool {
  var at = leaf.low;
  for (var left = leaf.high; left > 1u; left -= left / 2u) {
    if arguments[at + left / 2u] <= value { at += left / 2u; }
  }
  return leaf.high > 0u && arguments[at] == value;
}

fn is_at_most(a: vec2u, b: vec2u) -> bool { return a.y < b.y || (a.y == b.y && a.x <= b.x); }

fn holds(leaf: Leaf, label: u32) -> bool {
  if leaf.op == LABELS { return is_listed(leaf, label); }
  var at = select(label, label / 32u, leaf.op == BIT);
  if leaf.op == WIDE_RANGE { at = 2u * min(label, ~SIGN); }
  // Past its last piece, a column reads as zero.
  let own = at - job.task.first_word;
  if at < job.task.first_word || (own >= job.task.piece_words && job.task.is_last == 0u) { return false; }
  var value = vec2u();
  if own < job.task.piece_words {
    value.x = column[own];
    if leaf.op == WIDE_RANGE { value.y = column[own + 1u]; }
  }
  if leaf.op == BIT { return ((value.x >> (label % 32u)) & 1u) == 1u; }
  if leaf.op == ONE_OF { return is_listed(leaf, value.x); }
  return is_at_most(vec2u(leaf.low, leaf.low_top), value) && is_at_most(value, vec2u(leaf.high, leaf.high_top));
}

fn leaf_of(index: u32) -> Leaf { return read_leaf(job.task.leaves_at + index * LEAF_WORDS); }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let blocks = (job.task.leaves + 31u) / 32u;
  let sheet = group_of(id) / blocks;
  let first = group_of(id) % blocks * 32u;
  let count = min(32u, job.task.leaves - first);
  let label = words[job.task.labels_at + sheet * THREADS + thread];
  var own = 0u;
  for (var i = 0u; i < count; i++) { own |= u32(holds(leaf_of(first + i), label)) << i; }
  passes[thread] = own;
  workgroupBarrier();

  let test = thread / (THREADS / 32u);
  let word = thread % (THREADS / 32u);
  if test >= count { return; }
  let at = job.task.bits_at + leaf_of(first + test).slot * job.task.window_words + sheet * (THREADS / 32u) + word;
  var bits = select(0u, words[at], job.task.first_word > 0u);
  for (var i = 0u; i < 32u; i++) {
    // Each word starts on another bank.
    let row = (i + word) % 32u;
    bits |= ((passes[32u * word + row] >> test) & 1u) << row;
  }
  words[at] = bits;
}
