// Reads f16 storage with the device's own conversion.

@group(1) @binding(2) var<storage, read> source_halves: array<vec4<f16>>;

fn halves_at(at: u32) -> array<vec4u, 2> {
  return array(bitcast<vec4u>(vec4f(source_halves[2u * at])), bitcast<vec4u>(vec4f(source_halves[2u * at + 1u])));
}
