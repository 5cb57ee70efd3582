//! Turns a filter into a predicate, given its columns.

use std::collections::HashMap;
use std::sync::Arc;

use truenear_core::filter::{Condition, FieldCondition};
use truenear_core::{Filter, Label, PointId, Predicate};

use super::PayloadSource;
use crate::column::{Column, Spec};
use crate::combine;
use crate::work::WorkLimit;

/// The labels of the ids that filters name. Resolve them under the same lock as the view is taken.
#[derive(Debug, Default)]
pub struct NamedLabels(HashMap<PointId, Label>);

impl NamedLabels {
    pub fn resolve<'a>(
        filters: impl IntoIterator<Item = &'a Filter>,
        mut label_of: impl FnMut(&PointId) -> Option<Label>,
    ) -> Self {
        let ids = filters.into_iter().flat_map(Filter::ids);
        Self(ids.filter_map(|id| Some((id.clone(), label_of(id)?))).collect())
    }
}

/// Its methods give `None` when a column is missing or the work limit is reached.
pub(super) struct Lowering<'a, R> {
    pub rows: &'a R,
    pub named: &'a NamedLabels,
    pub columns: &'a dyn Fn(&Spec) -> Option<Arc<Column>>,
    pub limit: WorkLimit,
}

impl<R: PayloadSource> Lowering<'_, R> {
    pub fn filter(&mut self, filter: &Filter) -> Option<Predicate> {
        let mut parts = self.each(&filter.must)?;
        if !filter.should.is_empty() {
            parts.push(combine::any(self.each(&filter.should)?));
        }
        parts.push(combine::not(combine::any(self.each(&filter.must_not)?)));
        if let Some(clause) = &filter.min_should {
            parts.push(combine::at_least(clause.min_count, self.each(&clause.conditions)?));
        }
        Some(combine::all(parts))
    }

    fn each(&mut self, conditions: &[Condition]) -> Option<Vec<Predicate>> {
        conditions.iter().map(|condition| self.condition(condition)).collect()
    }

    fn condition(&mut self, condition: &Condition) -> Option<Predicate> {
        self.limit.spend(4)?;
        match condition {
            Condition::Filter(inner) => self.filter(inner),
            Condition::Field(field) => self.column(field)?.lower(&field.test, &mut self.limit),
            Condition::HasVector(field) => {
                Some(self.rows.with_vector(field).cloned().map_or(Predicate::Const(false), Predicate::Bit))
            }
            Condition::HasId(ids) => {
                self.limit.spend(2 * ids.len())?;
                self.limit.labels(ids.iter().filter_map(|id| self.named.0.get(id).copied()).collect())
            }
        }
    }

    fn column(&mut self, field: &FieldCondition) -> Option<Arc<Column>> {
        Spec::device_values(field).and_then(|spec| (self.columns)(&spec)).or_else(|| {
            self.limit.spend(field.bytes() / 32)?;
            (self.columns)(&Spec::bitmap(field))
        })
    }
}
