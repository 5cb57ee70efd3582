//! What a page of delta-encoded text will take once decoded, which its size does not show.

use parquet::basic::Encoding;

use super::integers::{bits, size, zigzag};

/// Zero for a page in any other encoding.
#[derive(Default)]
pub struct Decoded {
    /// The lengths of all its values, which the library decodes at once.
    pub length_bytes: usize,
    /// Values that share their beginnings, each of which is spelt out apart from the page.
    pub copies: Lengths,
}

#[derive(Default)]
pub struct Lengths {
    pub sum: usize,
    /// The length of the longest value.
    pub longest: usize,
}

/// `None` if the values are damaged. Copies are left uncounted once the lengths are over `bytes_max`.
pub fn measure(encoding: Encoding, mut values: &[u8], bytes_max: usize) -> Option<Decoded> {
    // There is a run of prefix lengths before that of the suffixes.
    let runs = match encoding {
        Encoding::DELTA_BYTE_ARRAY => 2,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        _ => 0,
    };
    let mut decoded = Decoded::default();
    for _ in 0..runs {
        let run = Header::read(&mut values)?;
        decoded.length_bytes =
            decoded.length_bytes.saturating_add(run.count.saturating_mul(size_of::<i32>()));
        if runs == 1 || decoded.length_bytes > bytes_max {
            break;
        }
        let parts = run.lengths(&mut values)?;
        decoded.copies.sum += parts.sum;
        decoded.copies.longest += parts.longest;
    }
    Some(decoded)
}

/// The start of a run of `DELTA_BINARY_PACKED` integers.
struct Header {
    block_values: usize,
    miniblocks: usize,
    count: usize,
    first: i32,
}

impl Header {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (block_values, miniblocks, count) = (size(bytes)?, size(bytes)?, size(bytes)?);
        Some(Self { block_values, miniblocks, count, first: zigzag(bytes)? })
    }

    /// Reads the run's values, and leaves `bytes` after it. None may be negative.
    fn lengths(&self, bytes: &mut &[u8]) -> Option<Lengths> {
        let miniblock_values = self.block_values.checked_div(self.miniblocks)?;
        let (mut value, mut left) = (self.first, self.count.saturating_sub(1));
        let first = usize::try_from(value).ok()?;
        let mut lengths = Lengths { sum: first, longest: first };
        while left > 0 {
            let least = zigzag(bytes)?;
            for &width in bytes.split_off(..self.miniblocks)? {
                let (width, count) = (usize::from(width), miniblock_values.min(left));
                if count == 0 {
                    break;
                }
                let packed = bytes.split_off(..miniblock_values.checked_mul(width)? / 8)?;
                for at in 0..count {
                    value = value.wrapping_add(least).wrapping_add(bits(packed, at * width, width)?);
                    let length = usize::try_from(value).ok()?;
                    lengths = Lengths { sum: lengths.sum + length, longest: lengths.longest.max(length) };
                }
                left -= count;
            }
        }
        Some(lengths)
    }
}
