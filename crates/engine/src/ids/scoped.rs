//! The id table as one caller sees it.

use std::ops::Range;

use truenear_core::{Ids, Label, PointId, Predicate};

use super::{IdTable, NO_LABEL};

/// An id whose point is out of scope is as unknown as one that was never written.
#[derive(Clone, Copy)]
pub struct ScopedIds<'a> {
    table: &'a IdTable,
    scope: Option<&'a Predicate>,
}

impl IdTable {
    pub fn within<'a>(&'a self, scope: Option<&'a Predicate>) -> ScopedIds<'a> {
        ScopedIds { table: self, scope }
    }
}

impl<'a> ScopedIds<'a> {
    pub fn get(self, id: &PointId) -> Option<Label> {
        self.table.get(id).filter(|&label| self.scope.is_none_or(|scope| scope.passes(label)))
    }

    /// Fills `labels` for `ids[range]`, with [`NO_LABEL`] for an unknown id.
    pub fn look_up(self, ids: &Ids, range: Range<usize>, labels: &mut [Label]) {
        self.table.look_up(ids, range, labels);
        if let Some(scope) = self.scope {
            let hidden = labels.iter_mut().filter(|label| **label != NO_LABEL && !scope.passes(**label));
            hidden.for_each(|label| *label = NO_LABEL);
        }
    }

    /// The labels of all points from id `first` on, in id order. The caller must test them against the scope, which
    /// could take too long here.
    pub fn candidates_from(self, first: &'a PointId) -> impl Iterator<Item = Label> + 'a {
        self.table.labels_from(first)
    }
}
