// Makes and multiplies int8 codes. A chunk has sixteen values.

fn levels_of(x: vec4f) -> vec4f { return clamp(round(x), vec4f(-127.0), vec4f(127.0)); }

fn packed(levels: vec4f) -> u32 {
  let bytes = (bitcast<vec4u>(vec4i(levels)) & vec4u(255u)) << vec4u(0u, 8u, 16u, 24u);
  return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Adds the product of two chunks. Where the hardware lacks this instruction, wgpu supplies it.
fn chunk_product(a: vec4u, b: vec4u, sum: i32) -> i32 {
  return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

// The same for four rows.
fn chunk_products(rows: array<vec4u, 4>, code: vec4u, sum: vec4i) -> vec4i {
  return vec4i(chunk_product(rows[0], code, sum.x), chunk_product(rows[1], code, sum.y),
               chunk_product(rows[2], code, sum.z), chunk_product(rows[3], code, sum.w));
}
