//! The column behind ranges: each number as a code that keeps its order, in 32 bits where it fits.
//!
//! No one code holds every integer and every float, so there are several scales, each with its own
//! column of codes. A number is stored on a scale that holds it exactly, and a range is the union of a span of each.

use truenear_core::filter::{Number, Range};
use truenear_core::{Label, Predicate};

use super::codes::CodeColumn;
use crate::combine;
use crate::work::WorkLimit;

/// An ascending map from codes to numbers.
#[derive(Debug, Clone, Copy)]
pub(super) enum Scale {
    I32,
    F32,
    /// Whole seconds from 1970 to 2106, as microseconds.
    Seconds,
    I64,
    F64,
    U64,
}

/// In order of preference.
pub(super) const NUMBER_SCALES: &[Scale] = &[Scale::I32, Scale::F32, Scale::I64, Scale::F64, Scale::U64];
pub(super) const DATETIME_SCALES: &[Scale] = &[Scale::Seconds, Scale::I64];

const SIGN_32: u32 = 1 << 31;
const SIGN_64: u64 = 1 << 63;
const MICROS: i128 = 1_000_000;

impl Scale {
    fn is_wide(self) -> bool {
        matches!(self, Self::I64 | Self::F64 | Self::U64)
    }

    /// The first and last code. Zero, infinities and NaNs lie outside.
    fn span(self) -> (u64, u64) {
        match self {
            Self::I32 | Self::Seconds => (1, u32::MAX.into()),
            Self::I64 | Self::U64 => (1, u64::MAX),
            Self::F32 => (f32_code(f32::MIN), f32_code(f32::MAX)),
            Self::F64 => (f64_code(f64::MIN), f64_code(f64::MAX)),
        }
    }

    fn number(self, code: u64) -> Number {
        let narrow = code as u32;
        match self {
            Self::I32 => Number::Int(i128::from(code) - i128::from(SIGN_32)),
            Self::I64 => Number::Int(i128::from(code) - i128::from(SIGN_64)),
            Self::U64 => Number::Int(code.into()),
            Self::Seconds => Number::Int((i128::from(code) - 1) * MICROS),
            Self::F32 => Number::Float(f32::from_bits(narrow.checked_sub(SIGN_32).unwrap_or(!narrow)).into()),
            Self::F64 => Number::Float(f64::from_bits(code.checked_sub(SIGN_64).unwrap_or(!code))),
        }
    }

    /// The code of exactly this number, if there is one.
    fn code(self, number: Number) -> Option<u64> {
        let whole = || match number {
            Number::Int(value) => value,
            Number::Float(value) => value as i128,
        };
        let nearby = match self {
            Self::I32 => whole().checked_add(SIGN_32.into())?.try_into().ok()?,
            Self::I64 => whole().checked_add(SIGN_64.into())?.try_into().ok()?,
            Self::U64 => whole().try_into().ok()?,
            Self::Seconds => (whole() / MICROS + 1).try_into().ok()?,
            Self::F32 => f32_code(number.to_f64() as f32),
            Self::F64 => f64_code(number.to_f64()),
        };
        let (first, last) = self.span();
        ((first..=last).contains(&nearby) && self.number(nearby) == number).then_some(nearby)
    }

    /// The first and last code within `range`. Bisecting with the exact comparison leaves no
    /// rounding to reason about.
    fn codes_within(self, range: &Range<Number>) -> Option<(u64, u64)> {
        let (first, last) = self.span();
        let hint = |bound: Option<Number>| self.code(bound?);
        let starts = |code| !range.starts_above(self.number(code));
        let min = first_where(first, last, hint(range.gte.or(range.gt)), starts)?;
        let has_ended = |code| range.ends_below(self.number(code));
        let max =
            first_where(min, last, hint(range.lt.or(range.lte)), has_ended).map_or(last, |past| past - 1);
        (min <= max).then_some((min, max))
    }
}

fn f32_code(value: f32) -> u64 {
    (if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | SIGN_32 }).into()
}

fn f64_code(value: f64) -> u64 {
    if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | SIGN_64 }
}

/// The first code from `low` to `high` that passes `test`, given that all after it pass too.
/// It looks around `hint` first.
fn first_where(mut low: u64, mut high: u64, hint: Option<u64>, test: impl Fn(u64) -> bool) -> Option<u64> {
    if test(low) {
        return Some(low);
    }
    if !test(high) {
        return None;
    }
    let mut near = hint.into_iter().flat_map(|hint| [hint, hint - 1, hint.saturating_add(1)]);
    while high - low > 1 {
        let middle = near.find(|&code| low < code && code < high).unwrap_or(low.midpoint(high));
        if test(middle) { high = middle } else { low = middle }
    }
    Some(high)
}

#[derive(Clone)]
pub(crate) struct NumberColumn {
    scales: Vec<(Scale, CodeColumn)>,
}

impl NumberColumn {
    /// `scales` must between them hold every number that will be set.
    pub(super) fn new(scales: &[Scale], label_end: usize) -> Self {
        Self {
            scales: scales
                .iter()
                .map(|&scale| (scale, CodeColumn::new(scale.is_wide(), label_end)))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.scales.iter().all(|(_, column)| column.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.scales.iter().map(|(_, column)| size_of::<CodeColumn>() + column.bytes()).sum()
    }

    pub fn set(&mut self, label: Label, numbers: impl Iterator<Item = Number>) {
        let mut placed: Vec<_> = numbers.filter_map(|number| self.place(number)).collect();
        placed.sort_unstable();
        placed.dedup();
        for (at, (_, column)) in self.scales.iter_mut().enumerate() {
            let codes: Vec<u64> =
                placed.iter().filter(|(scale, _)| *scale == at).map(|&(_, code)| code).collect();
            if !codes.is_empty() || !column.is_empty() {
                column.set(label, &codes);
            }
        }
    }

    /// A scale and a code. Scales that already have layers come first, so that the round numbers among
    /// fractions do not open layers of their own.
    fn place(&self, number: Number) -> Option<(usize, u64)> {
        let scales = self.scales.iter().enumerate();
        let open = scales.clone().filter(|(_, (_, column))| column.has_layers());
        open.chain(scales).find_map(|(at, (scale, _))| Some((at, scale.code(number)?)))
    }

    /// Passes labels with a number in `range`.
    pub fn within(&self, range: &Range<Number>, limit: &mut WorkLimit) -> Option<Predicate> {
        let mut parts = Vec::new();
        for (scale, column) in self.scales.iter().filter(|(_, column)| !column.is_empty()) {
            limit.spend(12)?;
            if let Some((min, max)) = scale.codes_within(range) {
                parts.push(column.any_between(min, max, limit)?);
            }
        }
        Some(combine::any(parts))
    }
}
