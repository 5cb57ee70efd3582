// Stands in for packed_dot.wgsl.

fn levels(chunk: vec4u, byte: u32) -> vec4i { return bitcast<vec4i>(chunk << vec4u(24u - 8u * byte)) >> vec4u(24u); }

fn chunk_product(a: vec4u, b: vec4u, sum: i32) -> i32 {
  let low = levels(a, 0u) * levels(b, 0u) + levels(a, 1u) * levels(b, 1u);
  let all_four = low + levels(a, 2u) * levels(b, 2u) + levels(a, 3u) * levels(b, 3u);
  return sum + all_four.x + all_four.y + all_four.z + all_four.w;
}
