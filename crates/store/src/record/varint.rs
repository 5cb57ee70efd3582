//! LEB128 integers, and reading from the front of a slice.

use crate::error::Flaw;

const OVERRUN: Flaw = Flaw::Malformed("an item runs past the end of its section");

pub(crate) fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..count).ok_or(OVERRUN)
    }

    pub fn u8(&mut self) -> Result<u8, Flaw> {
        self.0.split_off_first().copied().ok_or(OVERRUN)
    }

    pub fn u32(&mut self) -> Result<u32, Flaw> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(OVERRUN)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*bytes))
    }

    pub fn varint(&mut self) -> Result<u64, Flaw> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Flaw::Malformed("an integer has more than 64 bits"))
    }

    pub fn size(&mut self) -> Result<usize, Flaw> {
        usize::try_from(self.varint()?).map_err(|_| OVERRUN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_width_read_back() {
        for value in (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            let mut cursor = Cursor(&bytes);
            assert_eq!(cursor.varint(), Ok(value));
            assert!(cursor.is_empty());
            assert!(Cursor(&bytes[..bytes.len() - 1]).varint().is_err());
        }
    }

    #[test]
    fn an_integer_past_64_bits_is_refused() {
        assert!(Cursor(&[[0xff; 9].as_slice(), &[2]].concat()).varint().is_err());
    }
}
