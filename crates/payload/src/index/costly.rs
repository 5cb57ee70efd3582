//! Answers the conditions that need a test of each point on the host: `nested`, large areas, and any condition whose
//! column does not fit the budget.
//!
//! If the rest of a filter passes few points, only those are tested. Otherwise all are, into a bitmap that is cached.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use truenear_core::filter::{Condition, FieldCondition, Json};
use truenear_core::work;
use truenear_core::{Filter, Label, Predicate, Words};

use super::build::Found;
use super::fill::{READ_BYTES, READ_LEN, batches, read};
use super::{FilterIndex, NamedLabels, PayloadSource};
use crate::bits::{self, LabelSet};
use crate::column::{Column, Spec};
use crate::combine;
use crate::error::{BITMAP_BYTES_MAX, IndexError, check_deadline};
use crate::scan::Passing;
use crate::work::WorkLimit;

/// The rest of a filter is selective if it passes no more than one label in this many.
const SELECTIVE_SHARE: usize = 16;
/// Labels that one thread tests at a time.
const TASK_LEN: usize = 1024;

/// For one filter, answers that hold only for the points that pass its other conditions.
pub(super) type Narrowed<'a> = HashMap<&'a FieldCondition, Predicate>;

/// One request's search for what answers its conditions.
pub(super) struct Finder<'a, R: PayloadSource> {
    pub index: &'a FilterIndex<R>,
    pub rows: &'a R,
    pub named: &'a NamedLabels,
    pub deadline: Option<Instant>,
    pub found: Found,
}

fn fields<'a>(leaves: impl Iterator<Item = &'a Condition>) -> HashSet<&'a FieldCondition> {
    leaves.filter_map(|leaf| if let Condition::Field(field) = leaf { Some(field) } else { None }).collect()
}

/// The conditions that every passing point meets.
fn required(filter: &Filter) -> Vec<&Condition> {
    let mut all = Vec::new();
    for condition in &filter.must {
        match condition {
            Condition::Filter(inner) => all.extend(required(inner)),
            leaf => all.push(leaf),
        }
    }
    all
}

impl<R: PayloadSource> Finder<'_, R> {
    /// Finds or makes a column for each condition, or else answers it for each filter that has it.
    pub fn find<'f>(&mut self, filters: &[&'f Filter]) -> Result<Vec<Narrowed<'f>>, R::Error> {
        let mut costly = fields(filters.iter().flat_map(|filter| filter.leaves()));
        let values: HashSet<_> = costly.iter().map(|field| Spec::values(field)).collect();
        self.provide(values.into_iter().collect())?;
        costly.retain(|field| !self.values(field).is_some_and(|column| column.answers(&field.test)));
        self.drop_cached(&mut costly)?;

        let (mut narrowed, mut everywhere) = (Vec::new(), HashSet::new());
        for filter in filters {
            let mut own = if costly.is_empty() { HashSet::new() } else { fields(filter.leaves()) };
            own.retain(|field| costly.contains(field));
            let answers = narrowed.push_mut(Narrowed::new());
            let labels = if own.is_empty() { None } else { self.few_passing(filter, &own)? };
            let Some(labels) = labels else {
                everywhere.extend(own);
                continue;
            };
            for field in own {
                answers.insert(field, self.test_some(field, &labels)?);
            }
        }
        self.test_all(everywhere)?;
        Ok(narrowed)
    }

    fn provide(&mut self, specs: Vec<Spec>) -> Result<(), R::Error> {
        self.index.provide(self.rows, specs, &mut self.found, self.deadline, &|| Ok(()))
    }

    fn values(&self, field: &FieldCondition) -> Option<&Column> {
        self.found.get(&Spec::values(field)).map(|column| &**column)
    }

    /// Takes out the conditions whose bitmaps are cached.
    fn drop_cached(&mut self, fields: &mut HashSet<&FieldCondition>) -> Result<(), R::Error> {
        let specs: Vec<_> = fields.iter().map(|field| Spec::bitmap(field)).collect();
        let cached = self.index.cached(self.rows, &specs, self.deadline)?;
        self.found.extend(cached.into_iter().map(|column| (column.spec.clone(), column)));
        fields.retain(|field| !self.found.contains_key(&Spec::bitmap(field)));
        Ok(())
    }

    /// The labels that pass what the filter requires apart from its `costly` conditions, if they are few.
    fn few_passing(
        &self,
        filter: &Filter,
        costly: &HashSet<&FieldCondition>,
    ) -> Result<Option<Vec<Label>>, IndexError> {
        let mut cheap = required(filter);
        cheap.retain(|condition| !matches!(condition, Condition::Field(field) if costly.contains(field)));
        if cheap.is_empty() {
            return Ok(None);
        }
        let columns = |spec: &_| self.found.get(spec).cloned();
        let mut lowering =
            self.index.lowering(self.rows, self.named, &columns, WorkLimit::until(self.deadline));
        let parts: Option<Vec<_>> =
            cheap.into_iter().map(|condition| lowering.condition(condition)).collect();
        let passing =
            Passing::of(&combine::all(parts.ok_or_else(|| lowering.limit.refusal())?), self.rows.live())?;
        let is_few = passing.count() * SELECTIVE_SHARE <= self.rows.slots().capacity();
        Ok(is_few.then(|| passing.labels().collect()))
    }

    fn test_some(&self, field: &FieldCondition, labels: &[Label]) -> Result<Predicate, R::Error> {
        let (values, wanted) = (self.values(field), |name: &str| name == field.key.root());
        let passing = work::map(batches(self.rows, labels, READ_LEN, READ_BYTES), |labels| {
            check_deadline(self.deadline)?;
            let payloads = if values.is_some() { Vec::new() } else { read(self.rows, labels)? };
            let passes = |&(at, &label): &(usize, &Label)| match values {
                Some(column) => column.passes(label, &field.test),
                None => field.matches(&Json::of_stored(payloads[at].json(), &wanted)),
            };
            Ok::<Vec<_>, R::Error>(
                labels.iter().enumerate().filter(passes).map(|(_, &label)| label).collect(),
            )
        })?;
        let mut found = LabelSet::new(self.rows.slots().capacity());
        passing.into_iter().for_each(|labels| found.add(labels.len(), labels.into_iter()));
        work::reserve(found.bytes()).map_err(IndexError::from)?;
        Ok(found.into_predicate(Words::default()))
    }

    /// Makes a bitmap for each condition: from its values in memory, or else from the payloads.
    fn test_all(&mut self, fields: HashSet<&FieldCondition>) -> Result<(), R::Error> {
        let label_end = self.rows.slots().capacity();
        if fields.len() * (label_end / 8) > BITMAP_BYTES_MAX {
            return Err(IndexError::TooLarge.into());
        }
        work::reserve(fields.len() * (label_end / 8)).map_err(IndexError::from)?;
        let (mut in_memory, on_disk): (HashSet<_>, _) =
            fields.into_iter().partition(|it| self.values(it).is_some());
        self.provide(on_disk.into_iter().map(Spec::bitmap).collect())?;
        let _claim = self.index.testing.claim(
            in_memory.iter().map(|it| Spec::bitmap(it)).collect(),
            usize::MAX,
            self.deadline,
        )?;
        self.drop_cached(&mut in_memory)?;
        for field in in_memory {
            let (values, mut words) =
                (self.values(field).ok_or(IndexError::ColumnLost)?, vec![0; label_end / 32]);
            work::map(words.chunks_mut(TASK_LEN / 32).enumerate(), |(task, words)| {
                let passes = |at: &usize| values.passes((task * TASK_LEN + at) as Label, &field.test);
                (0..32 * words.len()).filter(passes).for_each(|at| bits::set(words, at));
                check_deadline(self.deadline)
            })?;
            let column = Column::of_bits(field, bits::overwrite(Words::default(), &words));
            self.index.keep(self.rows, column, &mut self.found);
        }
        Ok(())
    }
}
