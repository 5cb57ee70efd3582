//! Fills segments in small pieces, between searches.
//!
//! A write touches only rows that no view has yet, and is acknowledged once they have arrived. So a
//! search of any later view is ordered after it, and no search ever waits for one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use truenear_device::{Backend, Centre, Result, RowTag, UPLOAD_BYTES_MAX};

use super::job_slots::JobSlots;
use super::residents::Residents;
use super::survivable;
use crate::queue::{Coding, Fill, Reply, SegmentId, Write};

/// One job slot is filled while the other is copied.
const IN_FLIGHT_MAX: usize = 2;

struct Piece {
    to: SegmentId,
    end: u32,
    centre: Arc<Centre>,
    /// Held by a write's last piece.
    reply: Option<Reply<()>>,
}

pub(super) struct Writes<B: Backend> {
    pub queue: VecDeque<Fill>,
    /// Rows of the first in the queue that are under way.
    started: usize,
    job_slots: JobSlots<B, Piece>,
    /// Segments that have a new centre to take, on a back end that can search them meanwhile.
    pub recoding: VecDeque<(SegmentId, Arc<Centre>)>,
}

impl<B: Backend> Writes<B> {
    pub fn new(backend: &mut B) -> Result<Self> {
        Ok(Self {
            queue: VecDeque::new(),
            started: 0,
            job_slots: JobSlots::new(IN_FLIGHT_MAX, || backend.write_slot())?,
            recoding: VecDeque::new(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.recoding.is_empty() && self.job_slots.is_idle()
    }

    pub fn abandon(&mut self) {
        self.queue.clear();
        self.job_slots.abandon();
    }

    /// Recodes one segment, or else starts the next piece, if there is one and a job slot for it.
    pub fn launch(&mut self, backend: &mut B, residents: &mut Residents<B>) -> Result<()> {
        if let Some((id, centre)) = self.recoding.pop_front() {
            return residents.recode(backend, id, &centre);
        }
        let (Some(fill), Some(slot)) = (self.queue.front(), self.job_slots.next_free()) else {
            return Ok(());
        };
        residents.get(fill.to).coding = fill.coding.clone();
        let piece_rows = UPLOAD_BYTES_MAX / (residents.get(fill.to).row_bytes + size_of::<RowTag>());
        let total = match &fill.write {
            Write::Upload { tags, .. } => tags.len(),
            Write::Repack { rows, .. } => rows.len(),
        };
        let part = self.started..total.min(self.started + piece_rows);
        let (first, end) = (fill.first + part.start as u32, fill.first + part.end as u32);
        let event = match &fill.write {
            Write::Upload { vectors, tags } => {
                let to = residents.get(fill.to);
                let (vectors, tags) = (vectors.slice(part.clone()), &tags[part.clone()]);
                if let Some(host) = &to.host {
                    host.write(first, vectors.bytes(), tags);
                }
                backend.upload(slot, &mut to.segment, first, vectors.bytes(), tags)?
            }
            Write::Repack { from, rows } => {
                let [Some(to), Some(from)] = residents.0.get_disjoint_mut([&fill.to, from]) else {
                    unreachable!("the writer holds both segments")
                };
                backend.repack(slot, &mut to.segment, first, &from.segment, &rows[part.clone()])?
            }
        };
        let (to, centre) = (fill.to, fill.centre.clone());
        self.started = part.end % total;
        let reply = self.queue.pop_front_if(|_| part.end == total).map(|fill| fill.reply);
        self.job_slots.start(event, Piece { to, end, centre, reply }, Duration::ZERO);
        Ok(())
    }

    pub fn finish(&mut self, backend: &mut B, residents: &mut Residents<B>) -> Result<()> {
        while let Some((piece, ..)) = self.job_slots.take_finished(backend)? {
            let resident = residents.get(piece.to);
            resident.filled = piece.end;
            let coded = survivable(resident.encode(backend, &piece.centre))?;
            // Short of memory, the first search that needs plain codes will try again. Centred ones must give radii now.
            let coded = if matches!(resident.coding, Coding::Centred(_)) { coded } else { Ok(()) };
            if let Some(reply) = piece.reply {
                let _ = reply.send(coded);
            }
        }
        Ok(())
    }
}
