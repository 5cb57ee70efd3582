//! The types that an array's elements may have.

use half::f16;
use truenear_core::Storage;

use super::NpyError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Float,
    Signed,
    Unsigned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Element {
    kind: Kind,
    pub bytes: usize,
    big_endian: bool,
}

/// The index and value of a float64 that float32 cannot hold.
pub(super) type Overflow = (usize, f64);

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
    pub fn as_storage(self) -> Option<Storage> {
        match (self.kind, self.bytes, self.big_endian) {
            (Kind::Float, 2, false) => Some(Storage::F16),
            (Kind::Float, 4, false) => Some(Storage::F32),
            _ => None,
        }
    }

    /// Rounds each element of `data` to the nearest f32.
    pub fn to_f32(self, data: &[u8]) -> Result<Vec<f32>, Overflow> {
        macro_rules! cast {
            ($type:ty) => {
                self.read(data, <$type>::from_le_bytes).map(|value| value as f32).collect()
            };
        }
        Ok(match (self.kind, self.bytes) {
            (Kind::Float, 2) => self.read(data, f16::from_le_bytes).map(f16::to_f32).collect(),
            (Kind::Float, 4) => self.read(data, f32::from_le_bytes).collect(),
            (Kind::Float, _) => {
                let overflows = |(_, value): &Overflow| value.is_finite() && (*value as f32).is_infinite();
                match self.read(data, f64::from_le_bytes).enumerate().find(overflows) {
                    Some(overflow) => return Err(overflow),
                    None => cast!(f64),
                }
            }
            (Kind::Signed, 1) => cast!(i8),
            (Kind::Signed, 2) => cast!(i16),
            (Kind::Signed, 4) => cast!(i32),
            (Kind::Signed, _) => cast!(i64),
            (Kind::Unsigned, 1) => cast!(u8),
            (Kind::Unsigned, 2) => cast!(u16),
            (Kind::Unsigned, 4) => cast!(u32),
            (Kind::Unsigned, _) => cast!(u64),
        })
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
