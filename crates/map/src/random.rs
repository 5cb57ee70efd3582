//! Seeded numbers that do not depend on the order of work, on the platform or on a library's version.

/// SplitMix64.
#[derive(Debug, Clone, Copy)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// An unrelated stream for each `key`.
    pub fn fork(mut self, key: u64) -> Self {
        Self(Self(self.word() ^ key).word())
    }

    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.word()) * end as u128) >> 64) as usize
    }

    /// From −1 to 1.
    pub(crate) fn signed(&mut self) -> f32 {
        self.word() as i32 as f32 / i32::MAX as f32
    }
}

/// What a stream is for, so that no two uses of a seed share one.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Sample = 1,
    Axes,
    Jitter,
    MidNear,
    Further,
}

impl Use {
    pub fn of(self, seed: u64) -> Random {
        Random::new(seed).fork(self as u64)
    }
}
