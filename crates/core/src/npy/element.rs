//! The types that an array's elements may have.

use bytes::Bytes;
use half::f16;

use super::NpyError;
use crate::{Matrix, Storage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Float,
    Signed,
    Unsigned,
}

/// A number's type and byte order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Element {
    kind: Kind,
    pub bytes: usize,
    big_endian: bool,
}

impl Element {
    /// Reads a `descr` such as `<f4`.
    pub fn parse(descr: &str) -> Result<Self, NpyError> {
        let unsupported = || NpyError::Dtype(descr.chars().take(32).collect());
        let &[order @ (b'<' | b'>' | b'|' | b'='), kind, size] = descr.as_bytes() else {
            return Err(unsupported());
        };
        let kind = match (kind, size) {
            (b'f', b'2' | b'4' | b'8') => Kind::Float,
            (b'i', b'1' | b'2' | b'4' | b'8') => Kind::Signed,
            (b'u', b'1' | b'2' | b'4' | b'8') => Kind::Unsigned,
            _ => return Err(unsupported()),
        };
        Ok(Self { kind, bytes: usize::from(size - b'0'), big_endian: order == b'>' })
    }

    /// The storage whose bytes these elements already are.
    fn as_storage(self) -> Option<Storage> {
        match (self.kind, self.bytes, self.big_endian) {
            (Kind::Float, 2, false) => Some(Storage::F16),
            (Kind::Float, 4, false) => Some(Storage::F32),
            _ => None,
        }
    }

    /// Whole rows of these elements, uncopied if they are a storage's. `None` if the last row is short.
    pub fn matrix(self, dimension: u32, data: Bytes) -> Option<Matrix> {
        match self.as_storage() {
            Some(storage) => Matrix::new(dimension, storage, data),
            None if !data.len().is_multiple_of(self.bytes) => None,
            None => Matrix::from_f32(dimension, self.to_f32(&data)),
        }
    }

    /// The index and value of the first float64 that float32 cannot hold.
    pub(super) fn first_overflow(self, data: &[u8]) -> Option<(usize, f64)> {
        let doubles = if (self.kind, self.bytes) == (Kind::Float, 8) { data } else { &[] };
        let overflows = |value: f64| value.is_finite() && (value as f32).is_infinite();
        self.read(doubles, f64::from_le_bytes).enumerate().find(|&(_, value)| overflows(value))
    }

    /// Rounds each element of `data` to the nearest f32, which may be infinite.
    pub(super) fn to_f32(self, data: &[u8]) -> Vec<f32> {
        macro_rules! cast {
            ($type:ty) => {
                self.read(data, <$type>::from_le_bytes).map(|value| value as f32).collect()
            };
        }
        match (self.kind, self.bytes) {
            (Kind::Float, 2) => self.read(data, f16::from_le_bytes).map(f16::to_f32).collect(),
            (Kind::Float, 4) => self.read(data, f32::from_le_bytes).collect(),
            (Kind::Float, _) => cast!(f64),
            (Kind::Signed, 1) => cast!(i8),
            (Kind::Signed, 2) => cast!(i16),
            (Kind::Signed, 4) => cast!(i32),
            (Kind::Signed, _) => cast!(i64),
            (Kind::Unsigned, 1) => cast!(u8),
            (Kind::Unsigned, 2) => cast!(u16),
            (Kind::Unsigned, 4) => cast!(u32),
            (Kind::Unsigned, _) => cast!(u64),
        }
    }

    fn read<const N: usize, T>(self, data: &[u8], from_le: impl Fn([u8; N]) -> T) -> impl Iterator<Item = T> {
        data.as_chunks::<N>().0.iter().copied().map(move |mut bytes| {
            if self.big_endian {
                bytes.reverse();
            }
            from_le(bytes)
        })
    }
}
