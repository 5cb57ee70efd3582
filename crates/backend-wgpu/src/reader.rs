//! Reads parts of buffers back to the host, and waits for them.

use std::sync::{Arc, OnceLock};

use truenear_device::Result;
use wgpu::{Buffer, BufferUsages};

use super::heap::Heap;

#[derive(Default)]
pub(super) struct Reader {
    /// Host memory, which the budget does not count.
    landing: Option<Buffer>,
}

impl Reader {
    /// Each part is a buffer, its first word and a number of words. They come back joined, once all queued work is done.
    pub fn read(&mut self, heap: &mut Heap, parts: &[(&Buffer, u64, u64)]) -> Result<Vec<u32>> {
        let bytes = 4 * parts.iter().map(|&(.., words)| words).sum::<u64>();
        if bytes == 0 {
            return Ok(Vec::new());
        }
        let landing = heap.landing(self.landing.take(), bytes)?;
        let landing = self.landing.insert(landing);
        let (mut encoder, mut at) = (heap.context.device.create_command_encoder(&Default::default()), 0);
        for &(buffer, first, words) in parts.iter().filter(|&&(.., words)| words > 0) {
            encoder.copy_buffer_to_buffer(buffer, 4 * first, landing, at, 4 * words);
            at += 4 * words;
        }
        heap.context.submit(encoder)?;
        let mapped = Arc::new(OnceLock::new());
        let on_mapped = mapped.clone();
        landing.map_async(wgpu::MapMode::Read, ..bytes, move |result| drop(on_mapped.set(result)));
        heap.context.drain()?;
        if !matches!(mapped.get(), Some(Ok(()))) {
            return Err(heap.context.lost("a buffer could not be read"));
        }
        let view = landing.get_mapped_range(..bytes).map_err(|error| heap.context.lost(error))?;
        let words = bytemuck::pod_collect_to_vec(&view);
        drop(view);
        landing.unmap();
        Ok(words)
    }
}

impl Heap {
    /// A buffer that the host can read: `old`, if that is large enough.
    pub(super) fn landing(&self, old: Option<Buffer>, bytes: u64) -> Result<Buffer> {
        if let Some(old) = old.filter(|old| old.size() >= bytes) {
            return Ok(old);
        }
        let roomy = bytes.next_power_of_two().min(self.context.grants.binding_bytes);
        let landing = self.context.buffer(roomy, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        landing.ok_or_else(|| self.ledger.exhausted(roomy))
    }
}
