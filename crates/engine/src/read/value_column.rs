//! What each of many points holds under one payload key, with each distinct value listed once.

use std::cmp::Reverse;

use hashbrown::HashMap;
use parking_lot::Mutex;
use truenear_core::filter::{Json, Key};
use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{Ids, Label, RequestError, work};

use super::values;
use crate::error::check_deadline;
use crate::ids::NO_LABEL;
use crate::view::View;
use crate::{Collection, Deadline, EngineError, Result};

/// The code of a point that is missing, or has no string, number or boolean under the key.
const NO_VALUE: i32 = -1;
/// The code of a point whose string is past the limit.
const LEFT_OUT: i32 = -2;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ValueColumn {
    /// As JSON text: the commonest first, and of equally common ones the first in the order of the ids.
    pub values: Vec<String>,
    /// For each id, its place in `values`; -1 if it has no value, and -2 if its string was left out.
    pub codes: Vec<i32>,
}

impl ValueColumn {
    /// Roughly the bytes of its JSON.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.codes) + self.values.iter().map(String::len).sum::<usize>()
    }
}

impl Collection {
    /// A point's value is the first string, number or boolean that the key leads to. Of the distinct
    /// strings, only the commonest `strings_max` are given.
    pub async fn values(
        &self,
        ids: Ids,
        key: Key,
        strings_max: Option<u64>,
        deadline: Deadline,
    ) -> Result<ValueColumn> {
        check_deadline(deadline)?;
        let (view, labels) = self.labels_of(ids).await?;
        let column = work::run(move || -> Result<_> {
            let column = read(&view, &labels, &key, deadline)?;
            Ok(commonest_first(column, strings_max.and_then(|max| max.try_into().ok()).unwrap_or(usize::MAX)))
        });
        let column = column.await?;
        work::reserve_reply(column.bytes())?;
        Ok(column)
    }
}

#[derive(Default)]
struct Dictionary {
    codes: HashMap<String, i32>,
    bytes: usize,
}

impl Dictionary {
    fn code(&mut self, text: String) -> Result<i32> {
        let (next, bytes) = (self.codes.len() as i32, text.len());
        let code = *self.codes.entry(text).or_insert(next);
        if code == next {
            self.bytes += bytes;
            work::reserve(bytes + 4 * size_of::<String>())?;
        }
        RequestError::check_size("the distinct values under the key", self.bytes, REPLY_BYTES_MAX)?;
        Ok(code)
    }
}

/// Reads each payload once, however often its point is named. The values are in no order.
fn read(view: &View, labels: &[Label], key: &Key, deadline: Deadline) -> Result<ValueColumn> {
    work::reserve(3 * size_of_val(labels))?;
    let mut distinct: Vec<_> = labels.iter().copied().filter(|&label| label != NO_LABEL).collect();
    distinct.sort_unstable();
    distinct.dedup();
    let (dictionary, mut found) = (Mutex::new(Dictionary::default()), vec![NO_VALUE; distinct.len()]);
    let steps = distinct.chunks(values::STEP).zip(found.chunks_mut(values::STEP));
    work::map(steps, |(labels, codes)| {
        check_deadline(deadline)?;
        values::each(view, labels, key, |at, values| {
            let is_plain = |value: &&&Json| matches!(value, Json::Bool(_) | Json::Number(_) | Json::Text(_));
            let Some(value) = values.iter().find(is_plain) else { return Ok(()) };
            let text =
                serde_json::to_string(value).map_err(|_| EngineError::Internal("a value has no text"))?;
            codes[at] = dictionary.lock().code(text)?;
            Ok(())
        })
    })?;
    let dictionary = dictionary.into_inner().codes;
    let mut values = vec![String::new(); dictionary.len()];
    dictionary.into_iter().for_each(|(text, code)| values[code as usize] = text);
    let codes = labels.iter().map(|label| distinct.binary_search(label).map_or(NO_VALUE, |at| found[at]));
    Ok(ValueColumn { values, codes: codes.collect() })
}

fn commonest_first(ValueColumn { mut values, mut codes }: ValueColumn, strings_max: usize) -> ValueColumn {
    let (mut counts, mut order) = (vec![0u32; values.len()], Vec::with_capacity(values.len()));
    for code in codes.iter().filter_map(|&code| usize::try_from(code).ok()) {
        if counts[code] == 0 {
            order.push(code);
        }
        counts[code] += 1;
    }
    order.sort_by_key(|&code| Reverse(counts[code]));
    let (mut recoded, mut kept, mut strings) = (vec![LEFT_OUT; values.len()], Vec::new(), 0);
    for code in order {
        let is_string = values[code].starts_with('"');
        strings += usize::from(is_string);
        if !is_string || strings <= strings_max {
            recoded[code] = kept.len() as i32;
            kept.push(std::mem::take(&mut values[code]));
        }
    }
    codes.iter_mut().filter(|code| **code != NO_VALUE).for_each(|code| *code = recoded[*code as usize]);
    ValueColumn { values: kept, codes }
}
