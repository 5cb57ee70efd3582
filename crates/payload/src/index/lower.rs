//! Turns a filter into a predicate, given its columns.

use std::collections::HashMap;
use std::sync::Arc;

use truenear_core::filter::{Condition, FieldCondition, Slice};
use truenear_core::{Filter, Label, PointId, Predicate, Words};

use super::costly::Narrowed;
use super::{FilterIndex, PayloadSource};
use crate::column::{Column, Spec};
use crate::combine;
use crate::work::WorkLimit;

/// An index's answer is kept if it is a bitmap, or took this many steps.
const SLOW_STEPS: usize = 1 << 13;
/// Finding a condition's column and sharing it, which other cores may be doing too.
const CONDITION_STEPS: usize = 32;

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
pub(super) struct Lowering<'a, R: PayloadSource> {
    index: &'a FilterIndex<R>,
    rows: &'a R,
    named: &'a NamedLabels,
    columns: &'a dyn Fn(&Spec) -> Option<Arc<Column>>,
    pub limit: WorkLimit,
    /// For the filter that is being lowered.
    pub narrowed: Narrowed<'a>,
    /// What the indexes have answered. A condition that comes twice must get one version of its bitmap.
    answered: HashMap<&'a FieldCondition, Predicate>,
    slices: HashMap<Slice, Words>,
}

impl<R: PayloadSource> FilterIndex<R> {
    pub(super) fn lowering<'a>(
        &'a self,
        rows: &'a R,
        named: &'a NamedLabels,
        columns: &'a dyn Fn(&Spec) -> Option<Arc<Column>>,
        limit: WorkLimit,
    ) -> Lowering<'a, R> {
        Lowering {
            index: self,
            rows,
            named,
            columns,
            limit,
            narrowed: Narrowed::new(),
            answered: HashMap::new(),
            slices: HashMap::new(),
        }
    }
}

impl<'a, R: PayloadSource> Lowering<'a, R> {
    pub fn filter(&mut self, filter: &'a Filter) -> Option<Predicate> {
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

    fn each(&mut self, conditions: &'a [Condition]) -> Option<Vec<Predicate>> {
        conditions.iter().map(|condition| self.condition(condition)).collect()
    }

    pub fn condition(&mut self, condition: &'a Condition) -> Option<Predicate> {
        self.limit.spend(CONDITION_STEPS)?;
        match condition {
            Condition::Filter(inner) => self.filter(inner),
            Condition::Field(field) => self.field(field),
            Condition::HasVector(field) => {
                Some(self.rows.with_vector(field).cloned().map_or(Predicate::Const(false), Predicate::Bit))
            }
            Condition::Slice(slice) => {
                if !self.slices.contains_key(slice) {
                    self.slices.insert(*slice, self.index.slices.labels(self.rows, *slice, &mut self.limit)?);
                }
                let labels = Some(self.slices[slice].clone()).filter(|labels| labels.capacity() > 0);
                Some(labels.map_or(Predicate::Const(false), Predicate::Bit))
            }
            Condition::HasId(ids) => {
                self.limit.spend(2 * ids.len())?;
                self.limit.labels(ids.iter().filter_map(|id| self.named.0.get(id).copied()).collect())
            }
        }
    }

    fn field(&mut self, field: &'a FieldCondition) -> Option<Predicate> {
        let values = (self.columns)(&Spec::values(field));
        if let Some(column) = values.as_ref().filter(|column| !column.is_asked_on_host(&field.test)) {
            return column.lower(&field.test, &mut self.limit);
        }
        self.limit.spend(field.bytes() / 32)?;
        if let Some(predicate) = self.narrowed.get(field).or(self.answered.get(field)) {
            return Some(predicate.clone());
        }
        if let Some(bitmap) = (self.columns)(&Spec::bitmap(field)) {
            return bitmap.lower(&field.test, &mut self.limit);
        }
        let predicate = self.ask_index(field, &*values?)?;
        self.answered.insert(field, predicate.clone());
        Some(predicate)
    }

    fn ask_index(&mut self, field: &FieldCondition, column: &Column) -> Option<Predicate> {
        let (answers, sequence, before) = (&self.index.cache.answers, self.rows.sequence(), self.limit.steps);
        if let Some(predicate) = answers.at(field, sequence) {
            return Some(predicate);
        }
        let labels = column.matching(&field.test, &mut self.limit)?;
        self.limit.spend_bytes(labels.bytes())?;
        Some(if labels.is_bitmap() || self.limit.steps - before >= SLOW_STEPS {
            answers.keep(&self.index.budget, field, sequence, labels)
        } else {
            labels.into_predicate(Words::default())
        })
    }
}
