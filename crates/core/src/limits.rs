//! The limits that every transport enforces.

pub const DIMENSION_MAX: u32 = 16_384;
/// The most that `offset + k` may be.
pub const RANK_MAX: u32 = 65_536;
pub const QUERIES_MAX: usize = 65_536;
/// Hits actually in one reply.
pub const HITS_MAX: usize = 4_194_304;
pub const EXCLUDE_IDS_MAX: usize = 1_048_576;
pub const BODY_BYTES_MAX: usize = 64 << 20;
pub const PAYLOAD_BYTES_MAX: usize = 1 << 20;
/// Levels of nesting in a payload or a filter.
pub const NESTING_MAX: usize = 32;
pub const ID_BYTES_MAX: usize = 256;
pub const NAME_BYTES_MAX: usize = 255;
/// The largest component under dot and l2. It keeps every score finite in float32.
pub const COMPONENT_MAX: f32 = 1e15;
