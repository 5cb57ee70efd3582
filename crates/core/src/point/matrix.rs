//! Dense vectors, packed.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use crate::{MultiFault, Storage};

/// Row-major vectors of one dimension, as little-endian bytes with no promised alignment.
///
/// A clone or a slice shares the bytes, so a request body reaches the disk and the device uncopied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Matrix {
    dimension: u32,
    storage: Storage,
    bytes: Bytes,
}

struct Components<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Components<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "vectors are stored as they lie in memory");

impl Matrix {
    /// `None` unless `bytes` holds whole rows of a positive dimension.
    pub fn new(dimension: u32, storage: Storage, bytes: Bytes) -> Option<Self> {
        let matrix = Self { dimension, storage, bytes };
        (dimension > 0 && matrix.bytes.len().is_multiple_of(matrix.row_bytes())).then_some(matrix)
    }

    /// `None` unless `values` holds whole rows of a positive dimension.
    pub fn from_f32(dimension: u32, values: Vec<f32>) -> Option<Self> {
        Self::new(dimension, Storage::F32, Bytes::from_owner(Components(values)))
    }

    /// The vectors of one multivector.
    pub fn from_rows(rows: &[impl AsRef<[f32]>]) -> Result<Self, MultiFault> {
        let first = rows.first().map_or(0, |row| row.as_ref().len());
        if let Some(position) = rows.iter().position(|row| row.as_ref().len() != first) {
            return Err(MultiFault::Ragged { position, actual: rows[position].as_ref().len(), first });
        }
        let mut values = Vec::with_capacity(rows.len() * first);
        rows.iter().for_each(|row| values.extend_from_slice(row.as_ref()));
        Self::from_f32(first.try_into().unwrap_or(0), values).ok_or(MultiFault::Empty)
    }

    pub fn dimension(&self) -> u32 {
        self.dimension
    }

    pub fn storage(&self) -> Storage {
        self.storage
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn row_bytes(&self) -> usize {
        self.dimension as usize * self.storage.component_bytes()
    }

    pub fn rows(&self) -> usize {
        self.bytes.len() / self.row_bytes()
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let bytes = self.bytes.slice(rows.start * self.row_bytes()..rows.end * self.row_bytes());
        Self { bytes, ..*self }
    }

    /// Every component, widened if need be.
    pub fn to_f32(&self) -> Vec<f32> {
        match self.storage {
            Storage::F32 => bytemuck::pod_collect_to_vec(&self.bytes),
            Storage::F16 => convert(&self.bytes, |halves: &[u16], floats| {
                halves.reinterpret_cast::<f16>().convert_to_f32_slice(floats);
            }),
        }
    }

    /// Converts to `storage`, rounding to nearest. A component too large for f16 becomes infinite.
    pub fn to_storage(&self, storage: Storage) -> Self {
        let bytes = match (self.storage, storage) {
            (Storage::F16, Storage::F32) => Bytes::from_owner(Components(self.to_f32())),
            (Storage::F32, Storage::F16) => {
                Bytes::from_owner(Components(convert(&self.bytes, |floats, halves: &mut [u16]| {
                    halves.reinterpret_cast_mut::<f16>().convert_from_f32_slice(floats);
                })))
            }
            _ => self.bytes.clone(),
        };
        Self { dimension: self.dimension, storage, bytes }
    }
}

/// Converts components through a small aligned buffer, so that `block` can use vector instructions.
fn convert<A: Pod, B: Pod>(bytes: &[u8], block: impl Fn(&[A], &mut [B])) -> Vec<B> {
    const BLOCK: usize = 1024;
    let mut converted = bytemuck::zeroed_vec(bytes.len() / size_of::<A>());
    let mut aligned = [A::zeroed(); BLOCK];
    for (from, to) in bytes.chunks(size_of_val(&aligned)).zip(converted.chunks_mut(BLOCK)) {
        let aligned = &mut aligned[..to.len()];
        bytemuck::cast_slice_mut(aligned).copy_from_slice(from);
        block(aligned, to);
    }
    converted
}
