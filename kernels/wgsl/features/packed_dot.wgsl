// The product of two chunks of sixteen int8 values.

fn chunk_product(a: vec4u, b: vec4u, sum: i32) -> i32 {
  return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
