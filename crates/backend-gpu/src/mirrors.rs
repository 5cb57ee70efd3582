//! The mirrors of bitmaps and columns, each in one buffer.

use std::ops::{Deref, DerefMut};

use truenear_core::Words;
use truenear_device::{Purpose, Result};

use super::buffer::{DeviceBuffer, Heap, StagingRing};
use super::driver::Stream;

#[derive(Default)]
pub(super) struct Mirrors(truenear_device::Mirrors<DeviceBuffer>);

impl Deref for Mirrors {
    type Target = truenear_device::Mirrors<DeviceBuffer>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Mirrors {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Mirrors {
    /// Addresses hold once every version that the job uses is reserved.
    pub(super) fn reserve(&mut self, heap: &Heap, words: &Words) -> Result<()> {
        self.make_room(words, |bytes| heap.device(bytes, Purpose::Search))
    }

    /// Zero for words that are empty and have no mirror.
    pub(super) fn address(&self, words: &Words) -> u64 {
        self.memory(words).map_or(0, DeviceBuffer::address)
    }

    /// Queues the copies that bring a mirror to this version.
    pub(super) fn sync(&mut self, words: &Words, ring: &StagingRing, stream: &Stream) -> Result<()> {
        self.update(words, |buffer, at, run| ring.write(buffer, 4 * at, bytemuck::cast_slice(run), stream))
    }
}
