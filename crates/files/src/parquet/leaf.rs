//! One physical column, read a row at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
    Int96Type,
};
use parquet::file::metadata::ColumnChunkMetaData;

use super::budget::Budget;
use super::pages::Pages;
use super::scalar::{Meaning, Scalar};
use crate::FileFault;
use crate::source::Seekable;

/// A row's levels, and its values that are not null.
pub struct Leaf {
    values: Box<dyn Values>,
    pub meaning: Meaning,
    /// The definition level of a value that is present.
    pub present: i16,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    levels: usize,
    level_at: usize,
    value_at: usize,
    is_paused: Arc<AtomicBool>,
}

impl Leaf {
    pub fn open(
        file: &Arc<Seekable>,
        column: &ColumnChunkMetaData,
        budget: &Budget,
    ) -> Result<Self, FileFault> {
        fn typed<T: Physical>(reader: ColumnReaderImpl<T>) -> Box<dyn Values> {
            Box::new(Typed { reader, values: Vec::new() })
        }
        let is_paused = Arc::<AtomicBool>::default();
        let pages = Box::new(Pages::open(file, column, budget, is_paused.clone())?);
        let values = match get_column_reader(column.column_descr_ptr(), pages) {
            ColumnReader::BoolColumnReader(reader) => typed(reader),
            ColumnReader::Int32ColumnReader(reader) => typed(reader),
            ColumnReader::Int64ColumnReader(reader) => typed(reader),
            ColumnReader::Int96ColumnReader(reader) => typed(reader),
            ColumnReader::FloatColumnReader(reader) => typed(reader),
            ColumnReader::DoubleColumnReader(reader) => typed(reader),
            ColumnReader::ByteArrayColumnReader(reader) => typed(reader),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => typed(reader),
        };
        let (meaning, present) = (Meaning::of(column.column_descr()), column.column_descr().max_def_level());
        let (definitions, repetitions) = (Vec::new(), Vec::new());
        Ok(Self {
            values,
            meaning,
            present,
            definitions,
            repetitions,
            levels: 0,
            level_at: 0,
            value_at: 0,
            is_paused,
        })
    }

    /// Moves to the next row. `false` if there is none.
    pub fn advance(&mut self) -> Result<bool, FileFault> {
        self.definitions.clear();
        self.repetitions.clear();
        self.values.clear();
        (self.levels, self.level_at, self.value_at) = (0, 0, 0);
        loop {
            self.levels += self.values.read_row(&mut self.definitions, &mut self.repetitions)?;
            if !self.is_paused.swap(false, Relaxed) {
                return Ok(self.levels > 0);
            }
        }
    }

    /// The definition level of the next value.
    pub fn definition(&self) -> i16 {
        self.definitions.get(self.level_at).copied().unwrap_or(self.present)
    }

    /// The list that the next value continues, or `None` at the end of the row.
    pub fn repetition(&self) -> Option<i16> {
        self.repetitions.get(self.level_at).copied()
    }

    /// The next value. `None` stands for a null, at any depth, or for the end of the row.
    pub fn take(&mut self) -> Option<Scalar<'_>> {
        let is_present = self.level_at < self.levels && self.definition() == self.present;
        self.level_at += 1;
        self.value_at += usize::from(is_present);
        is_present.then(|| self.values.get(self.value_at - 1)).flatten()
    }

    /// The definition level of each of the row's places, present or not.
    pub fn definitions(&self) -> &[i16] {
        &self.definitions
    }

    /// Appends the row's values, unless they are not plain numbers.
    pub fn copy_components(&self, out: &mut Vec<f32>) -> bool {
        self.values.copy_components(self.meaning, out)
    }

    pub fn levels(&self) -> usize {
        self.levels
    }
}

trait Values: Send {
    fn clear(&mut self);
    /// Reads to the end of the row, or to an empty page that pauses the column. Gives the levels read.
    fn read_row(
        &mut self,
        definitions: &mut Vec<i16>,
        repetitions: &mut Vec<i16>,
    ) -> Result<usize, FileFault>;
    fn get(&self, at: usize) -> Option<Scalar<'_>>;
    fn copy_components(&self, meaning: Meaning, out: &mut Vec<f32>) -> bool;
}

struct Typed<T: DataType> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
}

impl<T: Physical> Values for Typed<T> {
    fn clear(&mut self) {
        self.values.clear();
    }

    fn read_row(
        &mut self,
        definitions: &mut Vec<i16>,
        repetitions: &mut Vec<i16>,
    ) -> Result<usize, FileFault> {
        let (_, _, levels) =
            self.reader.read_records(1, Some(definitions), Some(repetitions), &mut self.values)?;
        Ok(levels)
    }

    fn get(&self, at: usize) -> Option<Scalar<'_>> {
        self.values.get(at).map(T::scalar)
    }

    fn copy_components(&self, meaning: Meaning, out: &mut Vec<f32>) -> bool {
        let component = |value| meaning.component(T::scalar(value));
        let are_numbers = self.values.first().is_some_and(|first| component(first).is_some());
        if are_numbers {
            out.extend(self.values.iter().map(|value| component(value).unwrap_or(f32::NAN)));
        }
        are_numbers
    }
}

trait Physical: DataType {
    fn scalar(value: &Self::T) -> Scalar<'_>;
}

macro_rules! physical {
    ($($type:ty: $value:ident => $scalar:expr;)*) => {$(
        impl Physical for $type {
            fn scalar($value: &Self::T) -> Scalar<'_> {
                $scalar
            }
        }
    )*};
}

physical! {
    BoolType: value => Scalar::Boolean(*value);
    Int32Type: value => Scalar::Int32(*value);
    Int64Type: value => Scalar::Int64(*value);
    Int96Type: value => Scalar::Int64(value.to_micros());
    FloatType: value => Scalar::Float(*value);
    DoubleType: value => Scalar::Double(*value);
    ByteArrayType: value => Scalar::Bytes(value.data());
    FixedLenByteArrayType: value => Scalar::Bytes(value.data());
}
