//! The ways in which Parquet and Thrift pack an integer. Each gives `None` if the bytes run out.

/// Up to 32 bits, lowest first.
pub fn bits(packed: &[u8], start: usize, width: usize) -> Option<i32> {
    let bytes = packed.get(start / 8..(start + width).div_ceil(8)).filter(|_| width <= 32)?;
    let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    Some((word >> (start % 8) & ((1 << width) - 1)) as i32)
}

/// Seven bits to a byte, lowest first.
pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}

pub fn size(bytes: &mut &[u8]) -> Option<usize> {
    varint(bytes)?.try_into().ok()
}

pub fn zigzag(bytes: &mut &[u8]) -> Option<i32> {
    varint(bytes).map(|value| ((value >> 1) as i64 ^ -((value & 1) as i64)) as i32)
}
