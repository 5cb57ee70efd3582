// What every kernel sees. crates/backend-wgpu/src/kernels/mod.rs puts a kernel together from these files, and declares
// its constants and the structures of params.rs before them.
//
// WGSL has no pointers into device memory, so an `_at` field is an index into one of these arrays. A quad is four
// words. A dispatch sees one segment or column as `source`, and the host dispatches once for each.
//
// Some software drivers silently end all loops once an invocation has made 65,535 turns of any of them. The
// host sizes every dispatch to stay under that.

@group(0) @binding(0) var<storage, read> arguments: array<u32>;
@group(0) @binding(1) var<storage, read_write> quads: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> words: array<u32>;
@group(0) @binding(3) var<storage, read_write> counters: array<atomic<u32>>;
@group(1) @binding(0) var<uniform> job: Job;
@group(1) @binding(1) var<storage, read> source: array<vec4u>;

const TILE_ROWS = 128u;
const LEVEL_BYTES = 64u;
const NONE = 0xffffffffu;
const SIGN = 0x80000000u;

const COSINE = 0u;
const DOT = 1u;
const L2 = 2u;
const MANHATTAN = 3u;

fn is_distance() -> bool { return job.frame.metric >= L2; }

// A grid that is too long for one dispatch is split.
fn group_of(id: vec3u) -> u32 { return job.frame.first_group + id.x; }

fn is_in_source(row: u32) -> bool { return row - job.frame.first_row < job.frame.rows; }

// Codes of `chunks` quads lie as [tile][chunk][row of the tile], so that a scan's loads are adjacent.
fn chunk_at(place: u32, chunks: u32, chunk: u32) -> u32 { return (place / TILE_ROWS * chunks + chunk) * TILE_ROWS + place % TILE_ROWS; }

fn source_word(at: u32) -> u32 { return source[at / 4u][at % 4u]; }

// The label of a row of `source`, and the low and high words of its write ordinal.
fn tag_of(place: u32) -> vec3u {
  let at = job.frame.ordinals_at + 2u * place;
  return vec3u(source_word(job.frame.labels_at + place), source_word(at), source_word(at + 1u));
}

// Maps floats to integers that order alike. No number maps to zero.
fn ordered(value: f32) -> u32 {
  let bits = bitcast<u32>(value);
  return select(bits | SIGN, ~bits, bits > SIGN);
}

fn unordered(key: u32) -> u32 { return select(~key, key ^ SIGN, key >= SIGN); }

// The f32 bits of finite f16 values, by integer steps that no driver can flush or round.
fn widen(halves: vec4u) -> vec4u {
  let size = halves & vec4u(0x7fffu);
  let small = bitcast<vec4u>(vec4f(size) * 0x1p-24f);
  let bits = select((size << vec4u(13u)) + (112u << 23u), small, size < vec4u(0x400u));
  return bits | ((halves & vec4u(0x8000u)) << vec4u(16u));
}

fn widen_pairs(pairs: vec2u) -> vec4u { return widen(pairs.xxyy >> vec4u(0u, 16u, 0u, 16u)); }

// The shift that brings a magnitude with these bits to at most 2, and if it is normal to at least 1.
fn shift_for(peak: u32) -> i32 { return 127 - i32(max(peak >> 23u, 1u)); }

// Floats times 2^shift, even subnormal ones, which arithmetic may flush. Results under 2^-103 may become zero.
fn shifted(bits: vec4u, shift: i32) -> vec4f {
  let exponent = (bits >> vec4u(23u)) & vec4u(255u);
  let mantissa = (bits & vec4u(0x7fffffu)) | select(vec4u(), vec4u(0x800000u), exponent > vec4u());
  let unit = vec4u(clamp(vec4i(max(exponent, vec4u(1u))) + (shift - 23), vec4i(), vec4i(254)));
  return vec4f(mantissa) * bitcast<vec4f>((unit << vec4u(23u)) | (bits & vec4u(SIGN)));
}

// A normal float over 2^shift. A result too small to be normal is zero, and one too large is infinite.
fn unshifted(value: f32, shift: i32) -> f32 {
  let bits = bitcast<u32>(value);
  let before = i32((bits >> 23u) & 255u);
  let exponent = before - shift;
  let result = select((bits & 0x807fffffu) | (u32(exponent) << 23u), (bits & SIGN) | 0x7f800000u, exponent > 254);
  return bitcast<f32>(select(select(result, 0u, before == 0 || exponent <= 0), bits, before == 255));
}
