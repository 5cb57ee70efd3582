//! Where in a text each of a term's occurrences is, as varints.
//!
//! A position has the number of its string, among those under the key, in its upper 32 bits, and the number of its word
//! in the lower. A posting holds the differences between its positions, the first counted from zero.

pub const STRING_SHIFT: u32 = 32;

pub fn write(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The number of bytes that the first `count` varints take.
#[inline]
pub fn span(bytes: &[u8], mut count: usize) -> usize {
    let mut at = 0;
    while let Some(eight) = bytes[at..].first_chunk().filter(|_| count > 8) {
        count -= (!u64::from_le_bytes(*eight) & 0x8080_8080_8080_8080).count_ones() as usize;
        at += 8;
    }
    while count > 0 {
        count -= usize::from(bytes[at] < 0x80);
        at += 1;
    }
    at
}

/// Replaces `out` with the `count` positions at the start of `bytes`.
pub fn read(bytes: &[u8], count: usize, out: &mut Vec<u64>) {
    out.clear();
    let (mut position, mut shift) = (0, 0);
    for &byte in bytes {
        if out.len() == count {
            break;
        }
        position += u64::from(byte & 0x7f) << shift;
        shift = if byte < 0x80 { 0 } else { shift + 7 };
        out.extend((byte < 0x80).then_some(position));
    }
}
