// Narrows each mask's live rows by its filter, for a window of rows, and counts what is left.
//
// A filter is a program for a stack of bits, which a thread runs on 32 rows at once. A counter is several stack
// entries, lowest bit first. Grid: [masks][blocks].

var<workgroup> total: atomic<u32>;

fn run(mask: Mask, word: u32) -> u32 {
  var stack: array<u32, DEPTH>;
  var depth = 0u;
  for (var at = 0u; at < mask.steps; at++) {
    let instruction = read_instruction(mask.steps_at + at * INSTRUCTION_WORDS);
    if instruction.op < NOT {
      stack[depth] = select(0u, NONE, instruction.value == 1u);
      if instruction.op != CONSTANT { stack[depth] = words[job.task.bits_at + instruction.value * job.task.window_words + word]; }
      depth++;
    } else if instruction.op == NOT {
      stack[depth - 1u] = ~stack[depth - 1u];
    } else if instruction.op == AND || instruction.op == OR {
      depth--;
      stack[depth - 1u] = select(stack[depth - 1u] | stack[depth], stack[depth - 1u] & stack[depth], instruction.op == AND);
    } else if instruction.op == START_COUNT {
      for (var bit = 1u; bit < instruction.counter_bits; bit++) { stack[depth - 1u + bit] = 0u; }
      depth += instruction.counter_bits - 1u;
    } else if instruction.op == COUNT {
      depth--;
      var carry = stack[depth];
      for (var bit = depth - instruction.counter_bits; bit < depth; bit++) {
        let before = stack[bit];
        stack[bit] = before ^ carry;
        carry &= before;
      }
    } else {
      depth -= instruction.counter_bits;
      var enough = NONE;
      for (var bit = 0u; bit < instruction.counter_bits; bit++) {
        enough = select(enough | stack[depth + bit], enough & stack[depth + bit], ((instruction.value >> bit) & 1u) == 1u);
      }
      stack[depth] = enough;
      depth++;
    }
  }
  return select(NONE, stack[0], mask.steps > 0u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let mask = read_mask(job.task.masks_at + group_of(id) / job.task.blocks * MASK_WORDS);
  let word = group_of(id) % job.task.blocks * THREADS + thread;
  if thread == 0u { atomicStore(&total, 0u); }
  workgroupBarrier();
  if word < job.task.window_words {
    let at = mask.allowed_at + job.task.first_word + word;
    let allowed = words[at] & run(mask, word);
    words[at] = allowed;
    atomicAdd(&total, countOneBits(allowed));
  }
  workgroupBarrier();
  if thread == 0u { atomicAdd(&counters[mask.allowed_count_at], atomicLoad(&total)); }
}
