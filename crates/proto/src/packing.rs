//! Short ways to build the packed messages.

use bytes::Bytes;

use crate::v1::{Ids, Matrix, PointId, Storage, point_id};

impl Matrix {
    /// Copies row-major `values`.
    pub fn from_f32(dimension: u32, values: &[f32]) -> Self {
        const { assert!(cfg!(target_endian = "little")) };
        let data = Bytes::copy_from_slice(bytemuck::cast_slice(values));
        Self { dimension, storage: Storage::F32.into(), data }
    }
}

impl FromIterator<u64> for Ids {
    fn from_iter<I: IntoIterator<Item = u64>>(ints: I) -> Self {
        Self { ints: ints.into_iter().collect(), ..Self::default() }
    }
}

impl From<u64> for PointId {
    fn from(id: u64) -> Self {
        Self { kind: Some(point_id::Kind::Int(id)) }
    }
}

impl From<&str> for PointId {
    fn from(id: &str) -> Self {
        Self { kind: Some(point_id::Kind::Text(id.to_owned())) }
    }
}
