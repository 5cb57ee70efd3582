//! The mirrors of bitmaps and columns, each in one buffer.

use truenear_core::Words;

use super::buffer::{DeviceBuffer, Heap, StagingRing};
use super::driver::Stream;
use crate::error::Result;
use crate::memory::Purpose;

pub(super) type Mirrors = crate::mirrors::Mirrors<DeviceBuffer>;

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
