//! Sizes that bound the memory of every reader.

/// The longest row of a text file: room for a full payload beside the widest vectors.
pub const ROW_BYTES_MAX: usize = 16 << 20;
/// About the size of a block of vectors, and of a batch of points.
pub const BLOCK_BYTES: usize = 16 << 20;
/// This bounds a block of narrow rows, whose ids take more memory than their values.
pub const BLOCK_ROWS_MAX: usize = 65_536;
