//! The kinds of column: how each takes in a payload, and how it answers.

mod codes;
mod dictionary;
mod numbers;
mod objects;
mod order;
mod places;
mod spec;
mod terms;

use std::sync::Arc;

use truenear_core::filter::{Datetime, FieldCondition, Json, Key, Number, Range, Term, Test};
use truenear_core::{Label, PointId, Predicate, Words};
use truenear_text::Pattern;

use self::numbers::{DATETIME_SCALES, NUMBER_SCALES, NumberColumn};
use self::objects::ObjectColumn;
use self::order::OrderColumn;
pub use self::order::order_value;
use self::places::PlaceColumn;
pub use self::spec::Kind;
pub(crate) use self::spec::Spec;
use self::terms::TermColumn;
use crate::bits::LabelSet;
use crate::combine;
use crate::text::TextColumn;
use crate::work::WorkLimit;

/// Entries in a chunk of a copy-on-write map, which an edit copies whole.
const CHUNK_LEN: usize = 64;

/// A clone shares nearly everything. A label that was never set is like one with an empty payload.
#[derive(Clone)]
pub(crate) struct Column {
    pub spec: Spec,
    /// The size of an empty column with this spec.
    fixed_bytes: usize,
    pub data: Data,
}

#[derive(Clone)]
pub(crate) enum Data {
    Terms(TermColumn),
    Numbers(NumberColumn),
    Order(OrderColumn),
    Texts(TextColumn),
    Places(PlaceColumn),
    Objects(ObjectColumn),
    /// A bit is set where the answer differs from an empty payload's, which is `blank`.
    Bitmap {
        condition: Arc<FieldCondition>,
        bits: Words,
        blank: bool,
    },
}

impl Column {
    pub fn new(spec: Spec, label_end: usize) -> Self {
        let bitmap = |condition: Arc<FieldCondition>| Data::Bitmap {
            blank: condition.matches(&Json::Null),
            bits: Words::default(),
            condition,
        };
        let data = match &spec {
            Spec::Values(Kind::Terms | Kind::Uuids, _) => Data::Terms(TermColumn::new(label_end)),
            Spec::Values(Kind::Numbers | Kind::Counts, _) => {
                Data::Numbers(NumberColumn::new(NUMBER_SCALES, label_end))
            }
            Spec::Values(Kind::Datetimes, _) => Data::Numbers(NumberColumn::new(DATETIME_SCALES, label_end)),
            Spec::Values(Kind::Order, _) => Data::Order(OrderColumn::default()),
            Spec::Values(Kind::Places, _) => Data::Places(PlaceColumn::default()),
            Spec::Values(Kind::Objects, _) => Data::Objects(ObjectColumn::default()),
            Spec::Values(kind, key) => {
                let test = kind.test().expect("texts have a spec of their own");
                bitmap(Arc::new(FieldCondition { key: key.clone(), test }))
            }
            Spec::Texts(_, analyzer) => Data::Texts(TextColumn::new(analyzer.clone())),
            Spec::Bitmap(condition) => bitmap(condition.clone()),
        };
        let name_bytes =
            if let Spec::Bitmap(condition) = &spec { condition.bytes() } else { spec.key().bytes() };
        Self { spec, fixed_bytes: 512 + name_bytes, data }
    }

    /// The bitmap of a condition that an empty payload fails.
    pub fn of_bits(condition: &FieldCondition, passing: Words) -> Self {
        let mut column = Self::new(Spec::bitmap(condition), 0);
        if let Data::Bitmap { bits, .. } = &mut column.data {
            *bits = passing;
        }
        column
    }

    pub fn bytes(&self) -> usize {
        self.fixed_bytes
            + match &self.data {
                Data::Terms(terms) => terms.bytes(),
                Data::Numbers(numbers) => numbers.bytes(),
                Data::Order(order) => order.bytes(),
                Data::Texts(texts) => texts.bytes(),
                Data::Places(places) => places.bytes(),
                Data::Objects(objects) => objects.bytes(),
                Data::Bitmap { bits, .. } => bits.capacity() * size_of::<u32>(),
            }
    }

    /// Whether it is as if every payload were empty.
    pub fn is_blank(&self) -> bool {
        match &self.data {
            Data::Terms(terms) => terms.is_empty(),
            Data::Numbers(numbers) => numbers.is_empty(),
            Data::Order(order) => order.is_empty(),
            Data::Texts(texts) => texts.is_empty(),
            Data::Places(places) => places.is_empty(),
            Data::Objects(objects) => objects.is_empty(),
            Data::Bitmap { bits, .. } => bits.iter().all(|&word| word == 0),
        }
    }

    /// A column of texts takes no single payload, but whole segments.
    pub fn set(&mut self, label: Label, payload: &Json, id: impl Fn() -> PointId) {
        let key = self.spec.key();
        let values = || {
            let mut values = Vec::new();
            key.each_element(payload, |value| values.push(value));
            values
        };
        match (&mut self.data, &self.spec) {
            (Data::Bitmap { condition, bits, blank }, _) => {
                bits.set_bit(label as usize, condition.matches(payload) != *blank);
            }
            (Data::Terms(terms), Spec::Values(Kind::Uuids, _)) => {
                terms.set(label, &values(), Term::with_usual_uuid)
            }
            (Data::Terms(terms), _) => terms.set(label, &values(), std::convert::identity),
            (Data::Numbers(numbers), Spec::Values(Kind::Counts, _)) => {
                numbers.set(label, counts(key, payload).into_iter());
            }
            (Data::Numbers(numbers), Spec::Values(Kind::Datetimes, _)) => {
                numbers.set(label, values().into_iter().filter_map(Json::as_datetime).map(micros));
            }
            (Data::Numbers(numbers), _) => {
                numbers.set(label, values().into_iter().filter_map(Json::as_number))
            }
            (Data::Order(order), _) => order.set(label, &values(), id),
            (Data::Places(places), _) => places.set(label, &values()),
            (Data::Objects(objects), _) => objects.set(label, key, payload),
            (Data::Texts(_), _) => unreachable!("texts are indexed a segment at a time"),
        }
    }

    /// Whether it can answer `test` without a pass over all labels.
    pub fn answers(&self, test: &Test) -> bool {
        match (&self.data, test) {
            (Data::Places(places), Test::Geo(shape)) => {
                places.candidates(shape, &mut WorkLimit::until(None)).is_some()
            }
            (Data::Objects(_), _) => false,
            _ => true,
        }
    }

    /// Whether [`Column::matching`] answers `test`, rather than [`Column::lower`].
    pub fn is_asked_on_host(&self, test: &Test) -> bool {
        match (&self.data, test) {
            (Data::Terms(terms), Test::Prefix(_) | Test::Substring(_)) => !terms.has_few_strings(),
            _ => matches!(test, Test::Text(_) | Test::Geo(_) | Test::Nested(_)),
        }
    }

    /// Tests one label, if this is a column of places or of objects.
    pub fn passes(&self, label: Label, test: &Test) -> bool {
        match (&self.data, test) {
            (Data::Places(places), Test::Geo(shape)) => places.passes(label, shape),
            (Data::Objects(objects), Test::Nested(filter)) => objects.passes(label, filter),
            _ => false,
        }
    }

    /// The labels that pass, from an index on the host. `None` as for [`Column::lower`].
    pub fn matching(&self, test: &Test, limit: &mut WorkLimit) -> Option<LabelSet> {
        match (&self.data, test) {
            (Data::Texts(texts), Test::Text(query)) => texts.matching(query.pattern::<Pattern>()?, limit),
            (Data::Places(places), Test::Geo(shape)) => places.matching(shape, limit),
            (Data::Terms(terms), Test::Prefix(_) | Test::Substring(_)) => terms.labels_with_part(test, limit),
            _ => None,
        }
    }

    /// A test for a device. `None` if that takes more work than `limit` allows, or if this column does not serve `test`.
    pub fn lower(&self, test: &Test, limit: &mut WorkLimit) -> Option<Predicate> {
        match (&self.data, test) {
            (Data::Bitmap { bits, blank, .. }, _) => {
                let unusual =
                    if bits.capacity() == 0 { Predicate::Const(false) } else { Predicate::Bit(bits.clone()) };
                Some(if *blank { combine::not(unusual) } else { unusual })
            }
            (Data::Terms(column), Test::AnyOf(terms)) => column.any_of(terms, limit),
            (Data::Terms(column), Test::Except(terms)) => column.except(terms, limit),
            (Data::Terms(column), Test::Prefix(_) | Test::Substring(_)) => column.with_part(test, limit),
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
