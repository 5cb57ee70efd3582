//! Moves rows between a card, host memory and the CPU as collections grow, shrink and go idle.
//!
//! A card moves vectors by itself, unseen by views. Moving a segment to or from the CPU renumbers rows, so it is done
//! here, under the collection's writer, like a compaction step.

use std::cmp::Reverse;
use std::sync::Arc;

use truenear_core::Code;
use truenear_table::{DeviceError, MultiDeviceTable, Residency};

use crate::Result;
use crate::collection::State;
use crate::shared::Shared;

/// One dense field of one collection, on one card.
struct Tenant {
    collection: Arc<State>,
    field: usize,
    device: usize,
    residency: Residency,
}

impl Tenant {
    /// A collection that has been closed has nothing to move.
    fn shift(&self, step: fn(&mut MultiDeviceTable, usize) -> Result<bool, DeviceError>) -> Result<bool> {
        let Ok(mut writer) = self.collection.writer() else { return Ok(false) };
        let moved = step(&mut writer.draft.tables[self.field], self.device);
        if moved != Ok(false) {
            writer.publish(&self.collection);
        }
        parking_lot::MappedMutexGuard::unlock_fair(writer);
        match moved {
            Err(error) if error.code() == Code::MemoryFull => Ok(false),
            moved => Ok(moved?),
        }
    }
}

impl Shared {
    /// Makes up to `steps_max` moves on each card, and returns whether more may be due. The caller must hold no writer.
    pub fn balance(&self, steps_max: usize) -> Result<bool> {
        let mut is_unfinished = false;
        for at in 0..self.devices.len() {
            let (mut steps, mut moves_codes) = (0, true);
            while steps < steps_max && self.balance_step(at, &mut moves_codes)? {
                self.check_running()?;
                steps += 1;
            }
            is_unfinished |= steps == steps_max;
        }
        Ok(is_unfinished)
    }

    /// Once no codes can move, moving vectors will not change that, so `moves_codes` is cleared.
    fn balance_step(&self, at: usize, moves_codes: &mut bool) -> Result<bool> {
        let device = &self.devices[at];
        if device.is_crowded() {
            let on_card = self.tenants(at).into_iter().filter(|tenant| tenant.residency.is_on_card);
            let Some(idlest) = on_card.min_by_key(|tenant| tenant.residency.last_use) else {
                return Ok(false);
            };
            let moved = device.balance_step()? || idlest.shift(MultiDeviceTable::demote)?;
            return Ok(device.wait_until_freed().map(|()| moved)?);
        }
        let has_spilled = device.host_memory().is_some_and(|host| host.row_bytes > 0);
        *moves_codes = *moves_codes && has_spilled && self.move_codes(at)?;
        Ok(*moves_codes || (has_spilled && device.balance_step()?))
    }

    /// Brings one segment back from the CPU, or else sends one of an idle field there, for one in use that lacks room.
    fn move_codes(&self, device: usize) -> Result<bool> {
        let mut tenants = self.tenants(device);
        tenants.sort_by_key(|tenant| Reverse(tenant.residency.last_use));
        let Some(first) = tenants.iter().find(|tenant| tenant.residency.overflows) else { return Ok(false) };
        self.devices[device].wait_until_freed()?;
        if first.shift(MultiDeviceTable::promote)? {
            return Ok(true);
        }
        let idlest =
            tenants.iter().rfind(|tenant| tenant.residency.is_on_card && !tenant.residency.is_active);
        idlest
            .filter(|_| first.residency.is_active)
            .map_or(Ok(false), |idlest| idlest.shift(MultiDeviceTable::demote))
    }

    fn tenants(&self, device: usize) -> Vec<Tenant> {
        let mut tenants = Vec::new();
        for collection in self.open_collections() {
            let Ok(view) = collection.view() else { continue };
            for (field, of) in view.fields.iter().enumerate() {
                let tenant = |residency| Tenant { collection: collection.clone(), field, device, residency };
                tenants.extend(of.table.residency(device).map(tenant));
            }
        }
        tenants
    }
}
