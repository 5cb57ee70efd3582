//! Which column serves which condition, how it takes in a payload, and how it answers.

mod codes;
mod dictionary;
mod host;
mod numbers;
mod terms;

use std::sync::Arc;

use truenear_core::filter::{Datetime, FieldCondition, Json, Key, Number, Range, Test};
use truenear_core::{Label, Predicate, Words};

pub(crate) use self::host::HostColumn;
use self::host::HostValue;
use self::numbers::{DATETIME_SCALES, NUMBER_SCALES, NumberColumn};
use self::terms::TermColumn;
use crate::combine;
use crate::work::WorkLimit;

/// Names a column.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Spec {
    /// One kind of the values under a key. It serves any constant.
    Values(Kind, Key),
    /// The answers to one condition.
    Bitmap(Arc<FieldCondition>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Terms,
    Numbers,
    Datetimes,
    Counts,
    Texts,
    Places,
    Objects,
}

impl Spec {
    /// The values that `condition` tests, unless it has no constant to vary.
    pub fn values(condition: &FieldCondition) -> Option<Self> {
        let kind = match condition.test {
            Test::AnyOf(_) | Test::Except(_) => Kind::Terms,
            Test::Range(_) => Kind::Numbers,
            Test::DatetimeRange(_) => Kind::Datetimes,
            Test::ValuesCount(_) => Kind::Counts,
            Test::Text(_) => Kind::Texts,
            Test::Geo(_) => Kind::Places,
            Test::Nested(_) => Kind::Objects,
            Test::IsEmpty | Test::IsNull | Test::IsNotNull => return None,
        };
        Some(Self::Values(kind, condition.key.clone()))
    }

    /// The same, if a device can test them.
    pub fn device_values(condition: &FieldCondition) -> Option<Self> {
        let on_host = matches!(condition.test, Test::Text(_) | Test::Geo(_) | Test::Nested(_));
        if on_host { None } else { Self::values(condition) }
    }

    pub fn bitmap(condition: &FieldCondition) -> Self {
        Self::Bitmap(Arc::new(condition.clone()))
    }

    pub fn is_bitmap(&self) -> bool {
        matches!(self, Self::Bitmap(_))
    }

    pub fn key(&self) -> &Key {
        match self {
            Self::Values(_, key) => key,
            Self::Bitmap(condition) => &condition.key,
        }
    }
}

/// A clone shares nearly everything. A label that was never set is like one with an empty payload.
#[derive(Clone)]
pub(crate) struct Column {
    pub spec: Spec,
    /// The size of an empty column with this spec.
    fixed_bytes: usize,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Terms(TermColumn),
    Numbers(NumberColumn),
    Host(HostColumn),
    /// A bit is set where the answer differs from an empty payload's, which is `blank`.
    Bitmap {
        bits: Words,
        blank: bool,
    },
}

impl Column {
    pub fn new(spec: Spec, label_end: usize) -> Self {
        let data = match &spec {
            Spec::Values(Kind::Terms, _) => Data::Terms(TermColumn::new(label_end)),
            Spec::Values(Kind::Numbers | Kind::Counts, _) => {
                Data::Numbers(NumberColumn::new(NUMBER_SCALES, label_end))
            }
            Spec::Values(Kind::Datetimes, _) => Data::Numbers(NumberColumn::new(DATETIME_SCALES, label_end)),
            Spec::Values(Kind::Texts | Kind::Places | Kind::Objects, _) => Data::Host(HostColumn::default()),
            Spec::Bitmap(condition) => {
                Data::Bitmap { bits: Words::default(), blank: condition.matches(&Json::Null) }
            }
        };
        let name_bytes = match &spec {
            Spec::Values(_, key) => key.bytes(),
            Spec::Bitmap(condition) => condition.bytes(),
        };
        Self { spec, fixed_bytes: 512 + name_bytes, data }
    }

    /// The bitmap of a condition that an empty payload fails.
    pub fn of_bits(spec: Spec, bits: Words) -> Self {
        Self { data: Data::Bitmap { bits, blank: false }, ..Self::new(spec, 0) }
    }

    pub fn bytes(&self) -> usize {
        self.fixed_bytes
            + match &self.data {
                Data::Terms(terms) => terms.bytes(),
                Data::Numbers(numbers) => numbers.bytes(),
                Data::Host(host) => host.bytes(),
                Data::Bitmap { bits, .. } => bits.capacity() * size_of::<u32>(),
            }
    }

    pub fn host(&self) -> Option<&HostColumn> {
        if let Data::Host(host) = &self.data { Some(host) } else { None }
    }

    pub fn set(&mut self, label: Label, payload: &Json) {
        let key = self.spec.key();
        let values = || {
            let mut values = Vec::new();
            key.each_element(payload, |value| values.push(value));
            values
        };
        match (&mut self.data, &self.spec) {
            (Data::Bitmap { bits, blank }, spec) => {
                let passes = matches!(spec, Spec::Bitmap(condition) if condition.matches(payload));
                bits.set_bit(label as usize, passes != *blank);
            }
            (Data::Terms(terms), _) => terms.set(label, &values()),
            (Data::Numbers(numbers), Spec::Values(Kind::Counts, _)) => {
                numbers.set(label, counts(key, payload).into_iter());
            }
            (Data::Numbers(numbers), Spec::Values(Kind::Datetimes, _)) => {
                numbers.set(label, values().into_iter().filter_map(Json::as_datetime).map(micros));
            }
            (Data::Numbers(numbers), _) => {
                numbers.set(label, values().into_iter().filter_map(Json::as_number))
            }
            (Data::Host(host), Spec::Values(Kind::Texts, _)) => host.set(label, HostValue::texts(&values())),
            (Data::Host(host), Spec::Values(Kind::Places, _)) => {
                host.set(label, HostValue::places(&values()))
            }
            (Data::Host(host), _) => host.set(label, HostValue::objects(key, payload)),
        }
    }

    /// `None` if that takes more work than `limit` allows, or if this column does not serve `test`.
    pub fn lower(&self, test: &Test, limit: &mut WorkLimit) -> Option<Predicate> {
        match (&self.data, test) {
            (Data::Bitmap { bits, blank }, _) => {
                let unusual =
                    if bits.capacity() == 0 { Predicate::Const(false) } else { Predicate::Bit(bits.clone()) };
                Some(if *blank { combine::not(unusual) } else { unusual })
            }
            (Data::Terms(column), Test::AnyOf(terms)) => column.any_of(terms, limit),
            (Data::Terms(column), Test::Except(terms)) => column.except(terms, limit),
            (Data::Numbers(column), Test::DatetimeRange(range)) => column.within(&range.map(micros), limit),
            (Data::Numbers(column), Test::ValuesCount(range)) if range.contains(Number::Int(0)) => {
                let counted = column.within(&Range { gt: None, gte: None, lt: None, lte: None }, limit)?;
                Some(combine::any([column.within(range, limit)?, combine::not(counted)]))
            }
            (Data::Numbers(column), Test::Range(range) | Test::ValuesCount(range)) => {
                column.within(range, limit)
            }
            _ => None,
        }
    }
}

fn micros(datetime: Datetime) -> Number {
    Number::Int(datetime.0.into())
}

/// Nothing if all are zero, as for an empty payload.
fn counts(key: &Key, payload: &Json) -> Vec<Number> {
    let mut counts = Vec::new();
    key.each_count(payload, |count| counts.push(Number::Int(count as i128)));
    if counts.iter().all(|&count| count == Number::Int(0)) { Vec::new() } else { counts }
}
