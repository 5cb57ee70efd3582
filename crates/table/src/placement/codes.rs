//! Decides which fields keep their codes on a card, as fields grow, shrink and go idle.
//!
//! Moving a segment to or from the CPU renumbers rows, so it needs the field's writer and a new view, as a compaction
//! step does. The field's owner lends those through [`MovableField`].

use std::cmp::Reverse;

use truenear_core::Code;
use truenear_device::Result;

use super::Placement;
use crate::queue::RowSet;

/// A dense field whose segments may be moved. It must hold no view, since a view keeps the old memory.
pub trait MovableField {
    /// As its latest view tells, or `None` if it has none.
    fn residency(&self, device: usize) -> Option<Residency>;
    /// Has the field's table make the move, and publishes a view unless that gave `Ok(false)`.
    fn apply(&self, step: Move) -> Result<bool>;
}

/// Where a field's rows are with respect to one card, and how recently they were read.
#[derive(Debug, Clone, Copy)]
pub struct Residency {
    /// Greater for a field that was read later.
    last_use: u64,
    is_active: bool,
    is_on_card: bool,
    overflows: bool,
}

/// A move of one segment between the card with this number and the CPU.
#[derive(Debug, Clone, Copy)]
pub enum Move {
    ToCard(usize),
    ToCpu(usize),
}

/// Returns whether there was a segment to move, and room for it.
fn try_move(field: &impl MovableField, step: Move) -> Result<bool> {
    field.apply(step).or_else(|error| if error.code() == Code::MemoryFull { Ok(false) } else { Err(error) })
}

impl Placement {
    pub fn residency(&self, on_card: &RowSet, overflows: bool) -> Residency {
        let (last_use, is_active) = (on_card.table.usage.last(), self.is_active(&on_card.table));
        Residency { last_use, is_active, is_on_card: on_card.tiles() > 0, overflows }
    }

    /// Makes the move of codes or vectors that is most due on this card, which is number `device`, and returns whether
    /// there was one. Once no codes can move, moving vectors will not change that, so `moves_codes` is cleared.
    pub fn step<F: MovableField>(
        &self,
        device: usize,
        fields: impl Fn() -> Vec<F>,
        moves_codes: &mut bool,
    ) -> Result<bool> {
        let by_last_use = || {
            let mut fields: Vec<_> =
                fields().into_iter().filter_map(|it| Some((it.residency(device)?, it))).collect();
            fields.sort_by_key(|(residency, _)| Reverse(residency.last_use));
            fields
        };
        if self.is_crowded() {
            let Some((_, idlest)) = by_last_use().into_iter().rfind(|(it, _)| it.is_on_card) else {
                return Ok(false);
            };
            let moved = self.move_vectors()? || try_move(&idlest, Move::ToCpu(device))?;
            return self.wait_until_freed().map(|()| moved);
        }
        let has_spilled = self.host.ledger.usage().row_bytes > 0;
        *moves_codes = *moves_codes && has_spilled && self.move_codes(device, &by_last_use())?;
        Ok(*moves_codes || (has_spilled && self.move_vectors()?))
    }

    /// Brings one segment back from the CPU, or else sends one of an idle field there, for one in use that lacks room.
    fn move_codes(&self, device: usize, by_last_use: &[(Residency, impl MovableField)]) -> Result<bool> {
        let Some((residency, first)) = by_last_use.iter().find(|(it, _)| it.overflows) else {
            return Ok(false);
        };
        self.wait_until_freed()?;
        if try_move(first, Move::ToCard(device))? {
            return Ok(true);
        }
        let idlest =
            by_last_use.iter().rfind(|(it, _)| residency.is_active && it.is_on_card && !it.is_active);
        idlest.map_or(Ok(false), |(_, idlest)| try_move(idlest, Move::ToCpu(device)))
    }
}
