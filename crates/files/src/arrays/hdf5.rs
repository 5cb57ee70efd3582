//! The datasets at the top of an HDF5 file, as ann-benchmarks has them.

use hdf5_pure::{DType, Dataset, Datatype, DatatypeByteOrder, Error, File, ReadSeekSource};
use truenear_core::limits::DIMENSION_MAX;
use truenear_core::{Matrix, Metric, Storage};

use super::{Arrays, Cells};
use crate::FileFault;
use crate::json_text::to_json;
use crate::matrix::{Blocks, checked, spans};
use crate::source::Source;

pub struct Hdf5(File);

impl From<Error> for FileFault {
    fn from(error: Error) -> Self {
        Self::damaged(error)
    }
}

impl Hdf5 {
    pub fn open(source: Source) -> Result<Self, FileFault> {
        Ok(Self(File::from_source(
            ReadSeekSource::new(source.into_seekable()?).map_err(FileFault::damaged)?,
        )?))
    }
}

impl Arrays for Hdf5 {
    fn shapes(&mut self) -> Result<Vec<(String, Vec<u64>)>, FileFault> {
        self.0
            .root()
            .datasets()?
            .iter()
            .map(|name| Ok((name.clone(), self.0.dataset(name)?.shape()?)))
            .collect()
    }

    fn blocks(&mut self, name: &str, rows: u64, dimension: u64) -> Result<Blocks, FileFault> {
        let (dataset, dimension) = (self.0.dataset(name)?, checked(dimension as i64, DIMENSION_MAX, 1)?);
        // The library converts every type of number but float16.
        let is_f16 = matches!(dataset.datatype()?, Datatype::FloatingPoint(float)
            if float.layout().mantissa_size() == 10 && float.byte_order() == DatatypeByteOrder::LittleEndian);
        Ok(Box::new(spans(rows, dimension).map(move |(first, rows)| {
            let block = match is_f16 {
                true => {
                    Matrix::new(dimension, Storage::F16, dataset.read_raw_rows(first, rows as u64)?.into())
                }
                false => Matrix::from_f32(dimension, dataset.read_f32_rows(first, rows as u64)?),
            };
            block.ok_or(FileFault::CutShort("a row"))
        })))
    }

    fn cells(&mut self, name: &str, rows: u64) -> Result<Cells, FileFault> {
        fn read<T: serde::Serialize + Send + 'static>(
            dataset: Dataset,
            rows: u64,
            method: fn(&Dataset, u64, u64) -> Result<Vec<T>, Error>,
        ) -> Cells {
            Box::new(spans(rows, 1).flat_map(move |(first, rows)| {
                match method(&dataset, first, rows as u64) {
                    Ok(values) => values.into_iter().map(|value| Ok(to_json(value))).collect(),
                    Err(error) => vec![Err(error.into())],
                }
            }))
        }
        let dataset = self.0.dataset(name)?;
        Ok(match dataset.dtype()? {
            DType::String | DType::VariableLengthString => read(dataset, rows, Dataset::read_string_rows),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => read(dataset, rows, Dataset::read_u64_rows),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => read(dataset, rows, Dataset::read_i64_rows),
            DType::F32 => read(dataset, rows, Dataset::read_f32_rows),
            DType::F64 => read(dataset, rows, Dataset::read_f64_rows),
            other => return Err(FileFault::ColumnType(name.to_owned(), other.to_string())),
        })
    }

    fn metric(&self) -> Option<Metric> {
        match self.0.root().attrs().ok()?.get("distance")?.as_str()? {
            "euclidean" => Some(Metric::L2),
            "dot" | "ip" => Some(Metric::Dot),
            _ => None,
        }
    }
}
