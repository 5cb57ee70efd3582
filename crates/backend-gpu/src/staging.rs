//! Brings a batch's queries to where the kernels can read them.

use truenear_device::Result;

use super::Gpu;
use super::job_slot::JobSlot;

/// Kernels read up to this much of queries straight from host memory, which is quicker than a copy.
const MAPPED_BYTES_MAX: usize = 256 << 10;
/// Larger sets of queries are sent in pieces, so that the bus works while the host copies.
const STAGE_PIECE_BYTES: usize = 512 << 10;

/// f32 rows at any address that the device can read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Vectors {
    pub(super) address: u64,
    pub(super) stride_bytes: u64,
}

impl Vectors {
    pub(super) fn row(&self, index: usize) -> u64 {
        self.address + index as u64 * self.stride_bytes
    }
}

impl Gpu {
    pub(super) fn stage_queries(
        &self,
        slot: &mut JobSlot,
        dimension: u32,
        pieces: &[&[u8]],
    ) -> Result<Vectors> {
        let (inlet, stride_bytes) = (&mut slot.vectors, 4 * u64::from(dimension));
        let is_mapped = pieces.iter().map(|piece| piece.len()).sum::<usize>() <= MAPPED_BYTES_MAX;
        let (mut sent, mut filled) = (0, 0);
        for piece in pieces.iter().flat_map(|piece| piece.chunks(STAGE_PIECE_BYTES)) {
            if filled - sent >= STAGE_PIECE_BYTES {
                inlet.host.send(sent..filled, &inlet.device, sent, &self.staging)?;
                sent = filled;
            }
            inlet.host.fill(filled, piece);
            filled += piece.len();
        }
        if is_mapped {
            return Ok(Vectors { address: inlet.host.address(), stride_bytes });
        }
        inlet.host.send(sent..filled, &inlet.device, sent, &self.staging)?;
        self.staging.record(&slot.marks.staged)?;
        self.compute.wait(&slot.marks.staged)?;
        Ok(Vectors { address: inlet.device.address(), stride_bytes })
    }
}
