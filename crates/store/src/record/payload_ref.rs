//! A payload's address and rough size, in eight bytes.

/// A size is kept as a small float, rounded up: eight bits, and four that shift them.
const SIZE_BITS: u32 = 12;

/// Names a payload for as long as this process runs, whatever compaction does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PayloadRef(u64);

impl PayloadRef {
    pub const EMPTY: Self = Self(0);

    pub(crate) fn new(address: u64, bytes: usize) -> Self {
        let shift = (usize::BITS - bytes.leading_zeros()).saturating_sub(7);
        Self(address << SIZE_BITS | u64::from(shift) << 8 | bytes.div_ceil(1 << shift) as u64)
    }

    pub fn is_empty(self) -> bool {
        self == Self::EMPTY
    }

    /// The payload's stored size, rounded up by less than 2%.
    pub fn bytes(self) -> u64 {
        (self.0 & 0xff) << (self.0 >> 8 & 0xf)
    }

    pub(crate) fn address(self) -> u64 {
        self.0 >> SIZE_BITS
    }
}

#[cfg(test)]
mod tests {
    use truenear_core::limits::PAYLOAD_BYTES_MAX;

    use super::*;

    #[test]
    fn a_reference_bounds_every_payload_size_closely() {
        for size in 0..=PAYLOAD_BYTES_MAX {
            let payload = PayloadRef::new((1 << 52) - 1, size);
            assert!((size..=size + size / 50).contains(&(payload.bytes() as usize)), "{size}");
            assert_eq!(payload.address(), (1 << 52) - 1);
        }
    }
}
