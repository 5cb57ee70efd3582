//! Finds columns in which different cells, such as `1.10` and `1.1`, would become the same number.
//!
//! Every number is recorded with a hash of its spelling, and the records are sorted so that equal numbers meet.
//! They go to temporary files once there are many, so a table may be of any size.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use crate::source::temporary_file;

/// 64 MiB of records.
const RUN_RECORDS: usize = 4 << 20;

/// From the highest bits down: the column, the [`Number`]'s kind and its 64 bits, a set of styles, and a hash.
type Record = u128;
const STYLES_SHIFT: u32 = 32;
const NUMBER_SHIFT: u32 = 40;
const COLUMN_SHIFT: u32 = 108;

#[derive(Clone, Copy)]
struct Number(u128);

impl Number {
    const NEGATIVE: u128 = 1 << 64;
    const FLOAT: u128 = 2 << 64;

    fn of(plain: &str) -> Option<Self> {
        let integer = |value: i128| Self(value.unsigned_abs() | if value < 0 { Self::NEGATIVE } else { 0 });
        let float = |value: f64| match value.fract() == 0.0 && value.abs() < u64::MAX as f64 {
            true => integer(value as i128),
            false => Self(Self::FLOAT | u128::from(value.to_bits())),
        };
        let number = plain.parse().map(integer).or_else(|_| plain.parse().map(float)).ok();
        // Rounding leaves `-0.0` beside `0.0` in columns that are plainly numbers.
        number.filter(|number| number.0 != 0 || !plain.starts_with('-'))
    }

    fn text(self) -> String {
        match (self.0 & (Self::NEGATIVE | Self::FLOAT), self.0 as u64) {
            (Self::FLOAT, bits) => format!("{:?}", f64::from_bits(bits)),
            (Self::NEGATIVE, size) => format!("-{size}"),
            (_, size) => size.to_string(),
        }
    }
}

/// For a column's name and the index of a style: a number that different cells would become.
pub type Merges = HashMap<(String, usize), String>;

pub struct Spellings {
    /// The number that records have for each name.
    columns: HashMap<String, u128>,
    recent: Vec<Record>,
    /// Each is sorted.
    runs: Vec<File>,
    run_records: usize,
}

impl Default for Spellings {
    fn default() -> Self {
        Self { columns: HashMap::new(), recent: Vec::new(), runs: Vec::new(), run_records: RUN_RECORDS }
    }
}

impl Spellings {
    /// `readings` has the cell as a plain number under each of up to 8 styles.
    pub fn add(&mut self, column: &str, cell: &str, readings: &[Option<String>]) -> io::Result<()> {
        if !self.columns.contains_key(column) {
            self.columns.insert(column.to_owned(), self.columns.len() as u128);
        }
        let mut hasher = DefaultHasher::new();
        cell.hash(&mut hasher);
        let common = self.columns[column] << COLUMN_SHIFT | u128::from(hasher.finish() as u32);
        for (at, plain) in readings.iter().enumerate().filter(|&(at, plain)| !readings[..at].contains(plain))
        {
            let Some(number) = plain.as_deref().and_then(Number::of) else { continue };
            let styles: u128 =
                (at..readings.len()).map(|style| u128::from(readings[style] == *plain) << style).sum();
            self.recent.push(common | number.0 << NUMBER_SHIFT | styles << STYLES_SHIFT);
            if self.recent.len() == self.run_records {
                self.write_run()?;
            }
        }
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.recent.sort_unstable();
        self.recent.dedup();
        let mut file = BufWriter::new(temporary_file()?);
        self.recent.drain(..).try_for_each(|record| file.write_all(&record.to_le_bytes()))?;
        file.rewind()?;
        self.runs.push(file.into_inner()?);
        Ok(())
    }

    pub fn into_merges(mut self) -> io::Result<Merges> {
        let (mut merges, mut group, mut first_spellings) = (HashMap::new(), None, [None; 8]);
        let names: HashMap<_, _> = self.columns.drain().map(|(name, number)| (number, name)).collect();
        self.for_each_in_order(|record| {
            if group.replace(record >> NUMBER_SHIFT) != group {
                first_spellings = [None; 8];
            }
            for style in (0..8).filter(|&style| record >> (STYLES_SHIFT + style as u32) & 1 == 1) {
                if *first_spellings[style].get_or_insert(record as u32) != record as u32 {
                    let key = (names[&(record >> COLUMN_SHIFT)].clone(), style);
                    merges.entry(key).or_insert_with(|| Number(record >> NUMBER_SHIFT).text());
                }
            }
        })?;
        Ok(merges)
    }

    fn for_each_in_order(mut self, mut visit: impl FnMut(Record)) -> io::Result<()> {
        if self.runs.is_empty() {
            self.recent.sort_unstable();
            self.recent.into_iter().for_each(visit);
            return Ok(());
        }
        self.write_run()?;
        let mut runs: Vec<_> = self.runs.into_iter().map(BufReader::new).collect();
        let mut heads = BinaryHeap::new();
        for (at, run) in runs.iter_mut().enumerate() {
            heads.extend(read_record(run)?.map(|record| Reverse((record, at))));
        }
        while let Some(Reverse((record, at))) = heads.pop() {
            visit(record);
            heads.extend(read_record(&mut runs[at])?.map(|record| Reverse((record, at))));
        }
        Ok(())
    }
}

fn read_record(run: &mut BufReader<File>) -> io::Result<Option<Record>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut bytes = [0; size_of::<Record>()];
    run.read_exact(&mut bytes).map(|()| Some(Record::from_le_bytes(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_meet_across_temporary_files() {
        for run_records in [1, 7, 1000] {
            let mut spellings = Spellings { run_records, ..Spellings::default() };
            let numbers = (0..50).map(|n| n.to_string());
            for cell in ["1.10".to_owned()].into_iter().chain(numbers.clone()).chain(numbers) {
                ["a", "b", "c"]
                    .into_iter()
                    .for_each(|column| spellings.add(column, &cell, &[Some(cell.clone())]).unwrap());
            }
            for (column, cell) in [("a", "1.1"), ("b", "1.11"), ("c", "4e1")] {
                spellings.add(column, cell, &[Some(cell.to_owned())]).unwrap();
            }
            let expected = Merges::from([(("a".into(), 0), "1.1".into()), (("c".into(), 0), "40".into())]);
            assert_eq!(spellings.into_merges().unwrap(), expected);
        }
    }
}
