//! Reserves the memory that a body will take once it is decoded, which can be many times its size.

use truenear_core::limits::GRPC_MESSAGES_MAX;
use truenear_core::work;

use crate::Result;

/// What an object or a message becomes, with all its copies: a condition and its predicate, a point, or a query.
const OBJECT_BYTES: usize = 384;
/// The same for a number, an id or a string, besides its text.
const VALUE_BYTES: usize = 16;

/// More objects than the limit on messages can only be inside payloads, which stay text.
pub(crate) fn reserve(bytes: usize, objects: usize, values: usize) -> Result<()> {
    Ok(work::reserve(bytes + OBJECT_BYTES * objects.min(GRPC_MESSAGES_MAX) + VALUE_BYTES * values)?)
}

/// Call it before parsing `text`. Braces and commas in strings count too, which errs on the safe side.
pub fn reserve_for_json(text: &[u8]) -> Result<()> {
    // Sums that fit a byte are taken many at a time.
    let count = |wanted: u8| -> usize {
        let in_block = |block: &[u8]| block.iter().map(|&byte| u8::from(byte == wanted)).sum::<u8>();
        text.chunks(192).map(|block| usize::from(in_block(block))).sum()
    };
    reserve(text.len(), count(b'{'), count(b','))
}
