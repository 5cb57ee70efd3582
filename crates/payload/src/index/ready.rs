//! Has columns ready before a request needs them: the declared ones, and those that were in use before a restart.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use truenear_core::filter::Key;
use truenear_core::{cost_of_ids, offload};

use super::build::Found;
use super::{FilterIndex, PayloadSource};
use crate::column::{Kind, Spec};

/// A column that requests have used.
pub struct ColumnUse {
    pub kind: Kind,
    pub key: Key,
    /// The time since the last of them.
    pub idle: Duration,
}

impl<R: PayloadSource> FilterIndex<R> {
    /// The columns that are kept and not declared. It leaves out those with no values, whose keys may be in no payload.
    pub fn columns_in_use(&self) -> Vec<ColumnUse> {
        let held = self.cache.undeclared().into_iter().filter(|(column, _)| !column.is_blank());
        held.filter_map(|(column, used)| {
            Some(ColumnUse {
                kind: column.spec.kind()?,
                key: column.spec.key().clone(),
                idle: used.elapsed(),
            })
        })
        .collect()
    }

    /// Makes the declared columns and these others, as far as they fit the budget, and drops the indexes of text that a
    /// declaration has outdated. It blocks, and asks `proceed` between its steps.
    pub fn prepare(
        &self,
        rows: &R,
        used: &[ColumnUse],
        proceed: &dyn Fn() -> Result<(), R::Error>,
    ) -> Result<(), R::Error> {
        let declared = rows.declared();
        let mut specs: HashSet<Spec> = declared.specs().into_iter().collect();
        let is_outdated = |spec: &Spec| matches!(spec, Spec::Texts(key, it) if *it != declared.analyzer(key));
        self.cache.declare(specs.clone(), is_outdated);
        let spec_of = |column: &ColumnUse| declared.spec(column.kind, column.key.clone());
        specs.extend(used.iter().map(spec_of));
        let cost = cost_of_ids(specs.len() * rows.slots().capacity());
        offload(cost, || self.provide(rows, specs.into_iter().collect(), &mut Found::new(), None, proceed))?;
        for column in used {
            let then = Instant::now().checked_sub(column.idle).unwrap_or_else(Instant::now);
            self.cache.at(&spec_of(column), rows.sequence(), then);
        }
        Ok(())
    }
}
