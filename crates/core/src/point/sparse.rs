//! Sparse vectors.

use std::sync::Arc;

use crate::SparseFault;
use crate::limits::{COMPONENT_MAX, SPARSE_TERMS_MAX};

/// Terms by ascending, distinct index. A clone shares them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SparseVector(Arc<[[u32; 2]]>);

/// The sparse vectors that a batch holds for one field.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SparseVectors {
    pub field: String,
    /// Each with the index of its point in the batch, ascending.
    pub vectors: Vec<(u32, SparseVector)>,
}

impl SparseVector {
    /// An index and a value, as stored.
    pub const TERM_BYTES: usize = 8;

    /// The indices may come in any order.
    pub fn new(indices: &[u32], values: &[f32]) -> Result<Self, SparseFault> {
        if indices.len() != values.len() {
            return Err(SparseFault::Lengths { indices: indices.len(), values: values.len() });
        }
        Self::checked(indices.iter().zip(values).map(|(&index, value)| [index, value.to_bits()]).collect())
    }

    /// Reads bytes that [`SparseVector::stored`] once gave, and checks them again.
    pub fn from_stored(bytes: &[u8]) -> Result<Self, SparseFault> {
        Self::checked(bytemuck::pod_collect_to_vec(bytes))
    }

    fn checked(mut terms: Vec<[u32; 2]>) -> Result<Self, SparseFault> {
        if terms.len() > SPARSE_TERMS_MAX {
            return Err(SparseFault::TooLong(terms.len()));
        }
        terms.sort_unstable();
        if let Some(pair) = terms.windows(2).find(|pair| pair[0][0] == pair[1][0]) {
            return Err(SparseFault::Repeated(pair[0][0]));
        }
        let vector = Self(terms.into());
        let bad = vector.iter().find(|(_, value)| value.is_nan() || value.abs() > COMPONENT_MAX);
        bad.map_or(Ok(vector), |(index, value)| Err(SparseFault::Value { index, value }))
    }

    /// Each term's index and value, little-endian.
    pub fn stored(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, f32)> {
        self.0.iter().map(|&[index, bits]| (index, f32::from_bits(bits)))
    }

    pub fn indices(&self) -> impl ExactSizeIterator<Item = u32> {
        self.iter().map(|(index, _)| index)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = f32> {
        self.iter().map(|(_, value)| value)
    }
}

impl SparseVectors {
    pub fn of(&self, point: usize) -> Option<&SparseVector> {
        let at = self.vectors.binary_search_by_key(&point, |&(point, _)| point as usize).ok()?;
        Some(&self.vectors[at].1)
    }

    /// Roughly the memory that they hold.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.vectors[..]) + self.vectors.iter().map(|(_, one)| one.stored().len()).sum::<usize>()
    }
}
