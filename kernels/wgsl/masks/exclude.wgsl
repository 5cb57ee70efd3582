// Clears each mask's excluded rows. Grid: [masks][blocks].

@group(0) @binding(2) var<storage, read_write> bitmaps: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let mask = read_mask(job.task.masks_at + group_of(id) / job.task.blocks * MASK_WORDS);
  for (var at = group_of(id) % job.task.blocks * THREADS + thread; at < mask.excluded; at += job.task.blocks * THREADS) {
    let row = arguments[mask.excluded_at + at];
    if row / 32u < job.task.window_words { atomicAnd(&bitmaps[mask.allowed_at + row / 32u], ~(1u << (row % 32u))); }
  }
}
