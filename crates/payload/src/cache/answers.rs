//! The latest answers of the text and geo indexes, for those that were large or slow.
//!
//! No write touches them. A request on a later view asks the index again, and writes the new bitmap over the old one.
//! That keeps its lineage, so a device needs no new memory for it and is sent only the pages that differ.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use truenear_core::filter::FieldCondition;
use truenear_core::{Charge, Predicate, Sequence, Words};

use super::ColumnBudget;
use crate::bits::LabelSet;

/// Enough for the words that are so common in a language that their answers are bitmaps.
const ANSWERS_MAX: usize = 2048;
/// One collection's answers take at most this share of the budget.
const BUDGET_SHARE: usize = 8;

struct Answer {
    sequence: Sequence,
    predicate: Predicate,
    used: Instant,
    bytes: usize,
    _charge: Charge,
}

#[derive(Default)]
pub(crate) struct Answers(Mutex<HashMap<FieldCondition, Answer>>);

impl Answers {
    pub fn at(&self, condition: &FieldCondition, sequence: Sequence) -> Option<Predicate> {
        let mut answers = self.0.lock();
        let answer = answers.get_mut(condition)?;
        answer.used = Instant::now();
        (answer.sequence == sequence).then(|| answer.predicate.clone())
    }

    /// Keeps these labels as the answer, unless there is a later one.
    pub fn keep(
        &self,
        budget: &ColumnBudget,
        condition: &FieldCondition,
        sequence: Sequence,
        labels: LabelSet,
    ) -> Predicate {
        let earlier = match self.0.lock().get(condition) {
            Some(Answer { predicate: Predicate::Bit(words), .. }) => words.clone(),
            _ => Words::default(),
        };
        let bytes = size_of::<Answer>() + condition.bytes() + labels.bytes();
        let predicate = labels.into_predicate(earlier);
        let mut answers = self.0.lock();
        if answers.get(condition).is_some_and(|held| held.sequence >= sequence) {
            return predicate;
        }
        let (used, _charge) = (Instant::now(), budget.charge(bytes));
        let answer = Answer { sequence, predicate: predicate.clone(), used, bytes, _charge };
        if answers.insert(condition.clone(), answer).is_none() {
            let is_full = |answers: &HashMap<_, Answer>| {
                answers.len() > ANSWERS_MAX
                    || answers.values().map(|it| it.bytes).sum::<usize>() > budget.bytes_max() / BUDGET_SHARE
            };
            while is_full(&answers) {
                drop_oldest(&mut answers);
            }
        }
        drop(answers);
        budget.enforce();
        predicate
    }

    pub fn oldest_use(&self) -> Option<Instant> {
        self.0.lock().values().map(|answer| answer.used).min()
    }

    /// Returns whether there was one.
    pub fn evict_oldest(&self) -> bool {
        drop_oldest(&mut self.0.lock())
    }

    pub fn drop_before(&self, sequence: Sequence) {
        self.0.lock().retain(|_, answer| answer.sequence >= sequence);
    }
}

fn drop_oldest(answers: &mut HashMap<FieldCondition, Answer>) -> bool {
    let oldest = answers.iter().min_by_key(|(_, answer)| answer.used).map(|(condition, _)| condition.clone());
    oldest.is_some_and(|condition| answers.remove(&condition).is_some())
}
