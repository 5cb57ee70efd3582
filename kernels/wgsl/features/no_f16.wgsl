// Stands in for f16.wgsl.

fn halves_at(at: u32) -> array<vec4u, 2> {
  let pairs = stored(at);
  return array(widen_pairs(pairs.xy), widen_pairs(pairs.zw));
}
