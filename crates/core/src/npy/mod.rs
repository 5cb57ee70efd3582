//! Reads NumPy's `.npy` files as matrices, and writes their headers.
//!
//! [`parse`] takes a whole file. To stream one, read its [`Header`], then fetch the byte ranges of
//! [`Header::spans`] for a block of rows and hand them to [`Header::decode`].

mod element;
mod header;
#[cfg(test)]
mod tests;

use bytes::Bytes;
pub use element::Element;
pub use header::{HEADER_BYTES_MAX, Header};

use crate::{Code, Matrix};

/// The bytes that every `.npy` file starts with.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// Room for any header that we write, so that a file's can be written last.
pub const WRITTEN_HEADER_BYTES: usize = 128;

/// The start of an array in C order. `descr` and `shape` are Python literals.
pub fn write_header(descr: &str, shape: &str) -> Vec<u8> {
    let dictionary = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}");
    let length = WRITTEN_HEADER_BYTES - MAGIC.len() - 4;
    let text = format!("{dictionary:0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum NpyError {
    #[error("the data is not an .npy file: it does not start with \\x93NUMPY")]
    NotNpy,
    #[error(".npy version {0}.{1} is not supported; versions 1.0 to 3.0 are")]
    Version(u8, u8),
    #[error("the .npy header claims {0} bytes; the limit is {HEADER_BYTES_MAX}")]
    HeaderTooLong(usize),
    #[error("the .npy header is malformed: {0}")]
    Malformed(&'static str),
    #[error(".npy dtype {0:?} is not supported; use float16, float32, float64 or an integer type")]
    Dtype(String),
    #[error("the .npy array has {0} axes; a matrix has 2, and a single vector 1")]
    Axes(usize),
    #[error("the .npy rows have {0} values; a vector has 1 to {max}", max = crate::limits::DIMENSION_MAX)]
    Dimension(u64),
    #[error("the .npy header promises {rows} rows of {dimension} in {promised} bytes, but {actual} follow")]
    Size { rows: u64, dimension: u32, promised: u128, actual: u64 },
    #[error(".npy row {row}, column {column} holds {value:e}, which is too large for a 32-bit float")]
    Overflow { row: u64, column: usize, value: f64 },
}

impl NpyError {
    pub fn code(&self) -> Code {
        match self {
            Self::Overflow { .. } => Code::InvalidVector,
            Self::Dimension(_) => Code::DimensionMismatch,
            _ => Code::InvalidRequest,
        }
    }
}

/// Reads a whole file. Little-endian f32 or f16 in C order shares `file`'s bytes; the rest becomes f32.
pub fn parse(file: Bytes) -> Result<Matrix, NpyError> {
    let header = Header::parse(&file)?;
    header.check_length(file.len() as u64)?;
    let data = file.slice(header.data_offset()..);
    header.check_range(&data)?;
    header.decode(data)
}
