//! Equal, disjoint parts of all ids, for scans in parallel and for samples that repeat.

use std::hash::Hasher;

use uuid::Uuid;

use crate::PointId;

/// The ids whose hash leaves `index` when it is divided by `total`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Slice {
    pub total: u32,
    pub index: u32,
}

impl Slice {
    /// As in Qdrant, it is SipHash-2-4 with a zero key, of an integer's or a UUID's bytes.
    pub fn hash_of(id: &PointId) -> u64 {
        #[expect(deprecated, reason = "its successor does not promise one algorithm")]
        let mut hasher = std::hash::SipHasher::new();
        match id {
            PointId::Int(id) => hasher.write(&id.to_le_bytes()),
            PointId::Text(text) => match Uuid::try_parse(text) {
                Ok(uuid) => hasher.write(uuid.as_bytes()),
                Err(_) => hasher.write(text.as_bytes()),
            },
        }
        hasher.finish()
    }

    pub fn has(self, hash: u64) -> bool {
        hash.checked_rem(self.total.into()) == Some(self.index.into())
    }
}
