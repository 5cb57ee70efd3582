//! How a data page's values fall into rows, read from its repetition levels.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::integers::{bits, size};

pub struct Rows {
    /// The most levels that any one row has in this page.
    pub longest: usize,
    /// Whether its first level belongs to the last row of the page before.
    pub continues: bool,
    /// Whether any row begins in it.
    pub begins: bool,
}

/// Also gives what follows the levels. `None` if the page is damaged.
pub fn read<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<(Rows, &'a [u8])> {
    let (count, mut rest) = (page.num_values() as usize, &page.buffer()[..]);
    let width = |level_max: i16| (i16::BITS - level_max.leading_zeros()) as usize;
    let repetitions = match *page {
        Page::DataPage { def_level_encoding, rep_level_encoding, .. } => {
            let mut take = |level_max, encoding| {
                let length = match encoding {
                    Encoding::RLE if level_max > 0 => {
                        u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize
                    }
                    _ => (count * width(level_max)).div_ceil(8),
                };
                rest.split_off(..length)
            };
            let repetitions = take(column.max_rep_level(), rep_level_encoding)?;
            take(column.max_def_level(), def_level_encoding)?;
            (rep_level_encoding == Encoding::RLE).then_some(repetitions)
        }
        Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
            let repetitions = rest.split_off(..rep_levels_byte_len as usize)?;
            rest.split_off(..def_levels_byte_len as usize)?;
            Some(repetitions)
        }
        Page::DictionaryPage { .. } => return None,
    };
    let rows = match (width(column.max_rep_level()), repetitions) {
        (0, _) => Rows { longest: 1, continues: false, begins: true },
        (width, Some(runs)) => rows(runs, width, count)?,
        // No writer still uses the other encoding of levels, so it gets the worst case.
        (_, None) => Rows { longest: count, continues: true, begins: false },
    };
    Some((rows, rest))
}

/// A level of zero begins a row. A run either repeats one level, or packs groups of eight.
fn rows(mut runs: &[u8], width: usize, count: usize) -> Option<Rows> {
    let mut rows = Rows { longest: 0, continues: false, begins: false };
    let (mut left, mut length) = (count, 0);
    let mut meet = |level: i32, times: usize| {
        if times > 0 {
            length = if level == 0 { 1 } else { length + times };
            rows.longest = rows.longest.max(length);
            rows.begins |= level == 0;
            rows.continues |= !rows.begins;
        }
    };
    while left > 0 {
        let header = size(&mut runs)?;
        let is_packed = header & 1 == 1;
        let levels = (header / 2).saturating_mul(if is_packed { 8 } else { 1 }).min(left);
        if is_packed {
            let packed = runs.split_off(..(levels * width).div_ceil(8))?;
            for at in 0..levels {
                meet(bits(packed, at * width, width)?, 1);
            }
        } else {
            let stored = runs.split_off(..width.div_ceil(8))?;
            meet(bits(stored, 0, 8 * stored.len())?, levels);
        }
        left -= levels;
    }
    Some(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_measured_across_runs() {
        let found = |runs: &[u8], count| rows(runs, 1, count).map(|it| (it.longest, it.continues, it.begins));
        // Packed 0 1 1 0 1 1 1 1, then twenty ones, then five zeros.
        let mixed = [3, 0b1111_0110, 40, 1, 10, 0];
        assert_eq!(found(&mixed, 33), Some((25, false, true)));
        assert_eq!(found(&mixed, 5), Some((3, false, true)));
        assert_eq!(found(&mixed[2..], 25), Some((20, true, true)));
        assert_eq!(found(&mixed[2..], 9), Some((9, true, false)));
        assert_eq!(found(&mixed[4..], 5), Some((1, false, true)));
        assert_eq!(found(&mixed, 34), None);
    }
}
