//! Parquet's single values as JSON, and as a vector's components.

use std::fmt::Write;

use base64::Engine;
use chrono::{DateTime, NaiveTime, SecondsFormat};
use half::f16;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::schema::types::ColumnDescriptor;
use serde::de::IgnoredAny;

use crate::RowFault;
use crate::record::push_json_string;

#[derive(Debug, Clone, Copy)]
pub enum Scalar<'a> {
    Boolean(bool),
    Int32(i32),
    Int64(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

/// What a column's annotations say that its values are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Plain,
    Unsigned,
    Half,
    Decimal {
        scale: i32,
    },
    Text,
    Json,
    Uuid,
    Date,
    Interval,
    /// Each with its ticks in a second.
    Time(i64),
    Instant(i64),
}

const MILLIS: i64 = 1_000;
const MICROS: i64 = 1_000_000;
const NANOS: i64 = 1_000_000_000;

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as Old;
        let ticks = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => MILLIS,
            TimeUnit::MICROS => MICROS,
            TimeUnit::NANOS => NANOS,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Float16), _) => Self::Half,
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Time(time)), _) => Self::Time(ticks(&time.unit)),
            (Some(LogicalType::Timestamp(time)), _) => Self::Instant(ticks(&time.unit)),
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            (_, Old::DECIMAL) => Self::Decimal { scale: column.type_scale() },
            (_, Old::UTF8 | Old::ENUM) => Self::Text,
            (_, Old::JSON) => Self::Json,
            (_, Old::INTERVAL) => Self::Interval,
            (_, Old::DATE) => Self::Date,
            (_, Old::TIME_MILLIS) => Self::Time(MILLIS),
            (_, Old::TIME_MICROS) => Self::Time(MICROS),
            (_, Old::TIMESTAMP_MILLIS) => Self::Instant(MILLIS),
            (_, Old::TIMESTAMP_MICROS) => Self::Instant(MICROS),
            _ if column.physical_type() == Type::INT96 => Self::Instant(MICROS),
            _ => Self::Plain,
        }
    }

    pub fn write_json(self, value: Scalar, out: &mut String) -> Result<(), RowFault> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| RowFault::InvalidText);
        match (self, value) {
            (_, Scalar::Boolean(truth)) => out.push_str(if truth { "true" } else { "false" }),
            (_, Scalar::Float(number)) => write_float(number, out),
            (_, Scalar::Double(number)) => write_float(number, out),
            (Self::Unsigned, Scalar::Int32(number)) => self.write_integer(number.cast_unsigned().into(), out),
            (Self::Unsigned, Scalar::Int64(number)) => self.write_integer(number.cast_unsigned().into(), out),
            (_, Scalar::Int32(number)) => self.write_integer(number.into(), out),
            (_, Scalar::Int64(number)) => self.write_integer(number.into(), out),
            (Self::Half, Scalar::Bytes(&[low, high])) => {
                write_float(f16::from_le_bytes([low, high]).to_f32(), out)
            }
            (Self::Decimal { .. }, Scalar::Bytes(bytes)) => {
                self.write_integer(big_endian(bytes).ok_or(RowFault::LongDecimal)?, out)
            }
            (Self::Uuid, Scalar::Bytes(bytes)) => push_json_string(&uuid(bytes), out),
            (Self::Interval, Scalar::Bytes(bytes)) if bytes.len() == 12 => {
                let [months, days, millis] = [0, 1, 2].map(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
                push_json_string(&format!("P{months}M{days}DT{}S", f64::from(millis) / 1e3), out);
            }
            (Self::Text, Scalar::Bytes(bytes)) => push_json_string(text(bytes)?, out),
            (Self::Json, Scalar::Bytes(bytes)) => {
                let json = text(bytes)?.trim();
                serde_json::from_str::<IgnoredAny>(json)
                    .map_err(|error| RowFault::Json(error.to_string()))?;
                out.push_str(json);
            }
            // Older writers mark no text as such.
            (_, Scalar::Bytes(bytes)) => match text(bytes) {
                Ok(text) => push_json_string(text, out),
                Err(_) => push_json_string(&base64::prelude::BASE64_STANDARD.encode(bytes), out),
            },
        }
        Ok(())
    }

    fn write_integer(self, number: i128, out: &mut String) {
        match (self, i64::try_from(number).ok().and_then(|ticks| self.calendar(ticks))) {
            (_, Some(text)) => push_json_string(&text, out),
            (Self::Decimal { scale: scale @ 1..=76 }, _) => {
                let digits = format!("{:0>1$}", number.unsigned_abs(), scale as usize + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
                out.extend([if number < 0 { "-" } else { "" }, whole, ".", fraction]);
            }
            _ => write!(out, "{number}").expect("a string takes any text"),
        }
    }

    /// Dates and times in the forms of RFC 3339, which filters compare.
    fn calendar(self, ticks: i64) -> Option<String> {
        const DAY_SECONDS: i64 = 86_400;
        let split = |rate: i64| (ticks.div_euclid(rate), (ticks.rem_euclid(rate) * (NANOS / rate)) as u32);
        match self {
            Self::Date => {
                Some(DateTime::from_timestamp(ticks.checked_mul(DAY_SECONDS)?, 0)?.date_naive().to_string())
            }
            Self::Time(rate) => {
                let (seconds, nanos) = split(rate);
                Some(
                    NaiveTime::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanos)?
                        .to_string(),
                )
            }
            Self::Instant(rate) => {
                let (seconds, nanos) = split(rate);
                Some(DateTime::from_timestamp(seconds, nanos)?.to_rfc3339_opts(SecondsFormat::AutoSi, true))
            }
            _ => None,
        }
    }

    /// `None` if only its JSON can tell.
    pub fn component(self, value: Scalar) -> Option<f32> {
        match (self, value) {
            (_, Scalar::Float(number)) => Some(number),
            (_, Scalar::Double(number)) => Some(number as f32),
            (Self::Plain, Scalar::Int32(number)) => Some(number as f32),
            (Self::Unsigned, Scalar::Int32(number)) => Some(number.cast_unsigned() as f32),
            (Self::Plain, Scalar::Int64(number)) => Some(number as f32),
            (Self::Half, Scalar::Bytes(&[low, high])) => Some(f16::from_le_bytes([low, high]).to_f32()),
            _ => None,
        }
    }
}

/// NaN becomes null. An infinity is spelt as Python spells it, so that the caller can find it and say that it is lost.
fn write_float(number: impl serde::Serialize + Into<f64> + Copy, out: &mut String) {
    match number.into() {
        f64::INFINITY => out.push_str("Infinity"),
        f64::NEG_INFINITY => out.push_str("-Infinity"),
        _ => out.push_str(&serde_json::to_string(&number).expect("a float is always JSON")),
    }
}

/// Two's complement, or `None` beyond 128 bits.
fn big_endian(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
    bytes.iter().try_fold(sign, |value, &byte| value.checked_mul(256)?.checked_add(byte.into()))
}

fn uuid(bytes: &[u8]) -> String {
    let hyphen = |at| if [4, 6, 8, 10].contains(&at) { "-" } else { "" };
    bytes.iter().enumerate().map(|(at, byte)| format!("{}{byte:02x}", hyphen(at))).collect()
}
