//! Creates, swaps and frees segments, and makes room for them at the cost of the row cache and of narrow codes.

use std::rc::Rc;

use truenear_device::{Backend, HostRows, Purpose, Result, RowTag};

use super::cache::host_vectors;
use super::residents::Resident;
use super::{Worker, survivable};
use crate::queue::{Create, SegmentId};

impl<B: Backend> Worker<B> {
    /// The inner error fails only this creation.
    pub(super) fn create(&mut self, create: Create) -> Result<Result<()>> {
        let Create { id, field, capacity, purpose, host } = create;
        let host: Option<Rc<HostRows>> = host.map(Rc::from);
        let created = loop {
            let created = survivable(match &host {
                Some(host) => {
                    host_vectors(&mut self.backend).create_split(field, capacity, purpose, host.clone())
                }
                None => self.backend.create_segment(field, capacity, purpose),
            })?;
            let can_fit = self.backend.ledger().spare_bytes(0) > 0 || purpose != Purpose::Growth;
            if created.is_ok() || !can_fit || !self.free_some()? {
                break created;
            }
        };
        if purpose == Purpose::Growth {
            self.fit_cache()?;
        }
        Ok(created.map(|segment| {
            drop(self.residents.0.insert(id, Resident::new(segment, host, field.row_bytes(), capacity)))
        }))
    }

    /// Returns whether there was any memory to give.
    fn free_some(&mut self) -> Result<bool> {
        let Self { reads, cache, residents, backend, .. } = self;
        Ok(cache.halve(backend, residents)? || reads.first_passes.give_way(backend, residents))
    }

    /// Narrow codes and the cache have only the memory that rows could still take.
    pub(super) fn fit_cache(&mut self) -> Result<()> {
        let Self { reads, cache, residents, backend, .. } = self;
        reads.first_passes.trim(backend, residents);
        cache.narrow_bytes = residents.narrow_bytes();
        let room = cache.room(backend);
        cache.shrink_to(backend, residents, room).map(drop)
    }

    pub(super) fn read(&mut self, id: SegmentId, rows: &[u32]) -> Result<(Vec<u8>, Vec<RowTag>)> {
        let Resident { segment, host, row_bytes, .. } = self.residents.get(id);
        let mut picked = (Vec::with_capacity(rows.len() * *row_bytes), Vec::with_capacity(rows.len()));
        let mut pick = |vector: &[u8], tag| {
            picked.0.extend_from_slice(vector);
            picked.1.push(tag);
        };
        if let Some(host) = host {
            rows.iter().for_each(|&row| pick(&host.vectors(row..row + 1), host.tag(row)));
        } else if let Some((&first, &last)) = rows.iter().min().zip(rows.iter().max()) {
            let (vectors, tags) = self.backend.read(segment, first..last + 1)?;
            let places = rows.iter().map(|&row| (row - first) as usize);
            places.for_each(|at| pick(&vectors[at * *row_bytes..][..*row_bytes], tags[at]));
        }
        Ok(picked)
    }

    pub(super) fn swap(&mut self, ids: [SegmentId; 2]) -> Result<()> {
        ids.iter().try_for_each(|&id| self.cache.forget(&mut self.backend, &self.residents, id))?;
        let [Some(one), Some(other)] = self.residents.0.get_disjoint_mut(ids.each_ref()) else {
            unreachable!("the mover holds both segments")
        };
        std::mem::swap(one, other);
        Ok(())
    }

    pub(super) fn free(&mut self, id: SegmentId) -> Result<()> {
        self.cache.forget(&mut self.backend, &self.residents, id)?;
        if let Some(resident) = self.residents.0.remove(&id) {
            self.unpinning.extend(resident.host);
        }
        Ok(())
    }
}
