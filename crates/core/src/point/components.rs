//! Which values a stored vector may hold.

use half::f16;

use crate::limits::COMPONENT_MAX;
use crate::{ComponentFault, DenseField, Item, Matrix, Metric, NamedField, RequestError, Storage};

/// The largest float32 that rounds to a finite f16.
const F16_INPUT_MAX: f32 = 65_520f32.next_down();

impl DenseField {
    /// Cuts a vector's components as [`DenseField::uint8`] says. Those that are not finite stay, to be refused.
    pub fn cut(&self, values: &mut [f32]) {
        if self.uint8 {
            values
                .iter_mut()
                .filter(|value| value.is_finite())
                .for_each(|value| *value = f32::from(*value as u8));
        }
    }

    /// Converts vectors of this field's dimension to `storage`, after [cutting](Self::cut) them.
    pub fn convert(&self, matrix: &Matrix, storage: Storage) -> Matrix {
        if !self.uint8 {
            return matrix.to_storage(storage);
        }
        let mut values = matrix.to_f32();
        self.cut(&mut values);
        Matrix::from_f32(matrix.dimension(), values).expect("it has the same shape").to_storage(storage)
    }
}

impl NamedField<'_> {
    /// Checks vectors that are to be stored here. `item` names a row.
    pub fn check_vectors(&self, matrix: &Matrix, item: impl Fn(usize) -> Item) -> Result<(), RequestError> {
        if matrix.rows() == 0 {
            return Ok(());
        }
        let dimension = matrix.dimension() as usize;
        self.check_dimension(dimension, || item(0))?;
        let (largest, too_large) = match (self.dense.storage, self.dense.metric) {
            _ if self.dense.uint8 => (f32::MAX, ComponentFault::NotFinite),
            (Storage::F16, _) => (F16_INPUT_MAX, ComponentFault::OverflowsF16),
            (_, Metric::Cosine) => (f32::MAX, ComponentFault::NotFinite),
            (_, Metric::Dot | Metric::L2 | Metric::Manhattan) => (COMPONENT_MAX, ComponentFault::TooLarge),
        };
        // Without their sign, floats order as their bits do, with infinity and NaN last.
        let found = match matrix.storage() {
            Storage::F32 => {
                let most = largest.to_bits() as i32;
                first(matrix.bytes(), |bytes| i32::from_le_bytes(bytes) & i32::MAX > most)
            }
            Storage::F16 => {
                let most = f16::MAX.to_bits() as i16;
                first(matrix.bytes(), |bytes| i16::from_le_bytes(bytes) & i16::MAX > most)
            }
        };
        let Some(at) = found else { return Ok(()) };
        let (row, position) = (at / dimension, at % dimension);
        let value = matrix.slice(row..row + 1).to_f32()[position];
        let fault = if value.is_finite() { too_large } else { ComponentFault::NotFinite };
        Err(RequestError::Component { item: item(row), field: self.name.to_owned(), position, value, fault })
    }
}

/// The first component that is `bad`. Each block is tested without a branch, so that it vectorises.
fn first<const N: usize>(bytes: &[u8], bad: impl Fn([u8; N]) -> bool) -> Option<usize> {
    const BLOCK: usize = 1024;
    let components = bytes.as_chunks::<N>().0;
    let holds_bad = |block: &[[u8; N]]| block.iter().fold(0, |any, &value| any | u32::from(bad(value))) != 0;
    let start = components.chunks(BLOCK).position(holds_bad)? * BLOCK;
    components[start..].iter().position(|&value| bad(value)).map(|at| start + at)
}
