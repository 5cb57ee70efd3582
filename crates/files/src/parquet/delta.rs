//! What a page of delta-encoded text will take once decoded, which its size does not show.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

/// Zero for a page in any other encoding.
#[derive(Default)]
pub struct Decoded {
    /// The lengths of all its values, which the library decodes at once.
    pub length_bytes: usize,
    /// The beginnings that values share with those before them, and each get a copy of.
    pub prefix_bytes: usize,
}

/// `None` if the page is damaged. Prefixes are left uncounted once the lengths are over `bytes_max`.
pub fn measure(page: &Page, column: &ColumnDescriptor, bytes_max: usize) -> Option<Decoded> {
    let has_prefixes = match page.encoding() {
        Encoding::DELTA_BYTE_ARRAY => true,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => false,
        _ => return Some(Decoded::default()),
    };
    let mut bytes = values(page, column)?;
    let first = Header::read(&mut bytes)?;
    let mut decoded = Decoded { length_bytes: first.length_bytes(), prefix_bytes: 0 };
    if has_prefixes && decoded.length_bytes <= bytes_max {
        decoded.prefix_bytes = first.sum(&mut bytes)?;
        decoded.length_bytes = decoded.length_bytes.saturating_add(Header::read(&mut bytes)?.length_bytes());
    }
    Some(decoded)
}

/// What follows a page's levels.
fn values<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    match *page {
        Page::DataPage { ref buf, num_values, def_level_encoding, rep_level_encoding, .. } => {
            let levels =
                [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)];
            let mut bytes = &buf[..];
            for (level_max, encoding) in levels.into_iter().filter(|&(level_max, _)| level_max > 0) {
                let size = match encoding {
                    Encoding::RLE => u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize,
                    _ => (num_values as usize * (level_max.ilog2() as usize + 1)).div_ceil(8),
                };
                bytes = bytes.get(size..)?;
            }
            Some(bytes)
        }
        Page::DataPageV2 { ref buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            buf.get(def_levels_byte_len as usize + rep_levels_byte_len as usize..)
        }
        Page::DictionaryPage { .. } => None,
    }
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
        let mut size = || usize::try_from(varint(bytes)?).ok();
        let (block_values, miniblocks, count) = (size()?, size()?, size()?);
        Some(Self { block_values, miniblocks, count, first: zigzag(bytes)? })
    }

    fn length_bytes(&self) -> usize {
        self.count.saturating_mul(size_of::<i32>())
    }

    /// Adds up the run's values, and leaves `bytes` after it. None may be negative.
    fn sum(&self, bytes: &mut &[u8]) -> Option<usize> {
        let miniblock_values = self.block_values.checked_div(self.miniblocks)?;
        let (mut value, mut left) = (self.first, self.count.saturating_sub(1));
        let mut sum = usize::try_from(value).ok()?;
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
                    sum = sum.saturating_add(usize::try_from(value).ok()?);
                }
                left -= count;
            }
        }
        Some(sum)
    }
}

/// Up to 32 bits, lowest first.
fn bits(packed: &[u8], start: usize, width: usize) -> Option<i32> {
    let bytes = packed.get(start / 8..(start + width).div_ceil(8)).filter(|_| width <= 32)?;
    let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    Some((word >> (start % 8) & ((1 << width) - 1)) as i32)
}

/// Seven bits to a byte, lowest first.
pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}

fn zigzag(bytes: &mut &[u8]) -> Option<i32> {
    varint(bytes).map(|value| ((value >> 1) as i64 ^ -((value & 1) as i64)) as i32)
}
