//! Arrow's values as JSON, and as vectors.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, StructArray, downcast_integer_array};
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat, Utc};
use parquet_variant::Variant;
use parquet_variant_json::VariantToJson;
use serde_json::value::RawValue;

use crate::context::Context;
use crate::json_text::{items, to_json};
use crate::vector::Spelling;

/// The names of extension types. Arrow has none for Parquet's interval of months, days and milliseconds.
pub const JSON: &str = "arrow.json";
pub const UUID: &str = "arrow.uuid";
pub const INTERVAL: &str = "parquet.interval";

/// Gives the JSON of one row of an array.
pub type Encoder<'a> = Box<dyn Fn(usize) -> String + 'a>;

/// `None` if the type, or one within it, has no JSON.
pub fn encoder<'a>(field: &'a Field, array: &'a dyn Array, context: &'a Context) -> Option<Encoder<'a>> {
    let float = move |is_infinite: bool, json: String| {
        is_infinite.then(|| context.note_infinity());
        json
    };
    // Of a dictionary, the field stands for its values too.
    let is_dictionary = matches!(field.data_type(), DataType::Dictionary(..));
    let valid: Encoder = match if is_dictionary { array.data_type() } else { field.data_type() } {
        DataType::Null => Box::new(|_| "null".to_owned()),
        DataType::Boolean => Box::new(|row| array.as_boolean().value(row).to_string()),
        DataType::Float64 => {
            let values = array.as_primitive::<Float64Type>().values();
            Box::new(move |row| float(values[row].is_infinite(), to_json(values[row])))
        }
        DataType::Float16 | DataType::Float32 => Box::new(move |row| {
            let value = floats(array, row..row + 1).map_or(f32::NAN, |values| values[0]);
            float(value.is_infinite(), to_json(value))
        }),
        DataType::Decimal32(..) => decimal::<Decimal32Type>(array),
        DataType::Decimal64(..) => decimal::<Decimal64Type>(array),
        DataType::Decimal128(..) => decimal::<Decimal128Type>(array),
        DataType::Decimal256(..) => decimal::<Decimal256Type>(array),
        DataType::Interval(IntervalUnit::MonthDayNano) => Box::new(|row| {
            let span = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            duration(span.months.into(), span.days.into(), span.nanoseconds as f64 / 1e9)
        }),
        DataType::Interval(_) => return None,
        kind if kind.is_temporal() => {
            let (data, is_wide) = (array.to_data(), kind.primitive_width() == Some(8));
            Box::new(move |row| {
                calendar(kind, if is_wide { data.buffer(0)[row] } else { data.buffer::<i32>(0)[row].into() })
            })
        }
        kind if kind.is_string() || kind.is_binary() => {
            Box::new(|row| text(field.extension_type_name(), bytes(array, row).unwrap_or_default()))
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let item = encoder(item, list(array, 0..0)?.0, context)?;
            Box::new(move |row| {
                joined('[', list(array, row..row + 1).into_iter().flat_map(|it| it.1).map(&item), ']')
            })
        }
        DataType::Struct(fields) => {
            let (group, mut members) = (array.as_struct(), Vec::new());
            for (field, array) in fields.iter().zip(group.columns()) {
                members.push((to_json(field.name()), encoder(field, array, context)?));
            }
            let metadata = group.column_by_name("metadata").filter(|it| it.data_type().is_binary());
            Box::new(move |row| {
                let members = members.iter().map(|(key, value)| format!("{key}:{}", value(row)));
                let variant = metadata.and_then(|it| variant(group, row, bytes(it, row)?, context));
                variant.unwrap_or_else(|| joined('{', members, '}'))
            })
        }
        DataType::Map(entry, _) => {
            let (map, DataType::Struct(pair)) = (array.as_map(), entry.data_type()) else { return None };
            let (key, value) =
                (encoder(&pair[0], map.keys(), context)?, encoder(&pair[1], map.values(), context)?);
            let member = move |at: i32| {
                let key = key(at as usize);
                format!("{}:{}", if key.starts_with('"') { key } else { to_json(key) }, value(at as usize))
            };
            Box::new(move |row| joined('{', (map.offsets()[row]..map.offsets()[row + 1]).map(&member), '}'))
        }
        DataType::Dictionary(..) => {
            let (dictionary, values) = (array.as_any_dictionary(), array.as_any_dictionary().values());
            let keys = if values.is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            let value = encoder(field, values, context)?;
            Box::new(move |row| value(keys[row]))
        }
        _ => downcast_integer_array!(array => Box::new(|row| array.value(row).to_string()), _ => return None),
    };
    Some(Box::new(move |row| if array.is_null(row) { "null".to_owned() } else { valid(row) }))
}

fn decimal<T: DecimalType>(array: &dyn Array) -> Encoder<'_> {
    Box::new(|row| array.as_primitive::<T>().value_as_string(row))
}

fn joined(open: char, parts: impl Iterator<Item = String>, close: char) -> String {
    format!("{open}{}{close}", parts.collect::<Vec<_>>().join(","))
}

fn text(extension: Option<&str>, bytes: &[u8]) -> String {
    match (extension, bytes.as_chunks().0) {
        (Some(UUID), _) => {
            let hyphen = |at| if [4, 6, 8, 10].contains(&at) { "-" } else { "" };
            to_json(
                bytes
                    .iter()
                    .enumerate()
                    .map(|(at, byte)| format!("{}{byte:02x}", hyphen(at)))
                    .collect::<String>(),
            )
        }
        (Some(INTERVAL), &[months, days, millis]) => {
            let [months, days, millis] = [months, days, millis].map(u32::from_le_bytes);
            duration(months.into(), days.into(), f64::from(millis) / 1e3)
        }
        (Some(JSON), _) if let Ok(json) = serde_json::from_slice::<&RawValue>(bytes) => json.get().to_owned(),
        // Older writers mark no text as such.
        _ => str::from_utf8(bytes).map_or_else(|_| to_json(BASE64_STANDARD.encode(bytes)), to_json),
    }
}

fn duration(months: i64, days: i64, seconds: f64) -> String {
    to_json(format!("P{months}M{days}DT{seconds}S"))
}

/// Dates and times in the forms of RFC 3339, which filters compare. A duration stays a number of its units.
fn calendar(kind: &DataType, ticks: i64) -> String {
    let instant = |unit: &TimeUnit| match unit {
        TimeUnit::Second => DateTime::<Utc>::from_timestamp(ticks, 0),
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(ticks),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(ticks),
        TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(ticks)),
    };
    let text = match kind {
        DataType::Date32 => DateTime::from_timestamp(ticks * 86_400, 0).map(|it| it.date_naive().to_string()),
        DataType::Date64 => instant(&TimeUnit::Millisecond).map(|it| it.date_naive().to_string()),
        DataType::Time32(unit) | DataType::Time64(unit) => instant(unit).map(|it| it.time().to_string()),
        DataType::Timestamp(unit, _) => {
            instant(unit).map(|it| it.to_rfc3339_opts(SecondsFormat::AutoSi, true))
        }
        _ => None,
    };
    text.map_or_else(|| ticks.to_string(), to_json)
}

/// Parquet's Variant: an encoded `value`, parts of which may be shredded into the columns of `typed_value`.
fn variant(group: &StructArray, row: usize, metadata: &[u8], context: &Context) -> Option<String> {
    let part = |name| {
        group.fields().find(name).map(|(at, field)| (field, group.column(at))).filter(|it| it.1.is_valid(row))
    };
    let rest = part("value")
        .and_then(|(_, value)| Variant::try_new(metadata, bytes(value, row)?).ok()?.to_json_string().ok());
    let Some((field, typed)) = part("typed_value") else { return rest };
    let inner = |array: &ArrayRef, row| variant(array.as_struct_opt()?, row, metadata, context);
    Some(if let Some(object) = typed.as_struct_opt() {
        let shredded = object.fields().iter().zip(object.columns());
        let shredded = shredded
            .filter_map(|(field, array)| Some(format!("{}:{}", to_json(field.name()), inner(array, row)?)));
        let rest = items(rest.as_deref().unwrap_or_default())
            .filter_map(|(key, value)| Some(format!("{}:{value}", key?)));
        joined('{', shredded.chain(rest), '}')
    } else if let Some((values, rows)) = list(typed, row..row + 1) {
        joined('[', rows.map(|row| inner(values, row).unwrap_or("null".to_owned())), ']')
    } else {
        encoder(field, typed, context)?(row)
    })
}

fn bytes(array: &dyn Array, row: usize) -> Option<&[u8]> {
    Some(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
        DataType::Utf8View => array.as_string_view().value(row).as_bytes(),
        DataType::Binary => array.as_binary::<i32>().value(row),
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        _ => array.as_fixed_size_binary_opt()?.value(row),
    })
}

/// The values of an array of lists, and which of them belong to `rows`.
fn list(array: &dyn Array, rows: Range<usize>) -> Option<(&ArrayRef, Range<usize>)> {
    let (values, [start, end]) = if let Some(lists) = array.as_list_opt::<i32>() {
        (lists.values(), [rows.start, rows.end].map(|row| lists.offsets()[row] as usize))
    } else if let Some(lists) = array.as_list_opt::<i64>() {
        (lists.values(), [rows.start, rows.end].map(|row| lists.offsets()[row] as usize))
    } else {
        let lists = array.as_fixed_size_list_opt()?;
        (lists.values(), [rows.start, rows.end].map(|row| row * lists.value_length() as usize))
    };
    Some((values, start..end))
}

/// `None` unless they are all numbers.
pub fn floats(array: &dyn Array, rows: Range<usize>) -> Option<Vec<f32>> {
    Some(match array.data_type() {
        _ if array.null_count() > 0 && rows.clone().any(|row| array.is_null(row)) => return None,
        DataType::Float16 => {
            array.as_primitive::<Float16Type>().values()[rows].iter().map(|it| it.to_f32()).collect()
        }
        DataType::Float32 => array.as_primitive::<Float32Type>().values()[rows].to_vec(),
        DataType::Float64 => {
            array.as_primitive::<Float64Type>().values()[rows].iter().map(|&it| it as f32).collect()
        }
        _ => {
            downcast_integer_array!(array => array.values()[rows].iter().map(|&it| it as f32).collect(), _ => return None)
        }
    })
}

/// A list of numbers, a list of such lists, or bytes. `None` for any other value, whose JSON then tells what it is.
pub fn spelling(array: &dyn Array, row: usize, is_packed: bool) -> Option<Spelling<'static>> {
    if array.is_null(row) {
        return None;
    }
    let Some((values, rows)) = list(array, row..row + 1) else {
        let is_text =
            |bytes: &[u8]| bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        let packed =
            bytes(array, row).filter(|bytes| array.data_type().is_binary() && (is_packed || !is_text(bytes)));
        return packed.map(|bytes| Spelling::Bytes(bytes.to_vec()));
    };
    if !is_packed && list(values, 0..0).is_some() {
        let vector = |row| {
            list(values, row..row + 1)
                .filter(|_| values.is_valid(row))
                .and_then(|(all, own)| floats(all, own))
        };
        return rows.map(vector).collect::<Option<_>>().map(Spelling::Rows);
    }
    let numbers = floats(values, rows.clone())?;
    // Milvus keeps float16 as a list of bytes, which an odd number of them cannot be.
    Some(
        match values
            .as_primitive_opt::<UInt8Type>()
            .filter(|_| !rows.is_empty() && rows.len().is_multiple_of(2))
        {
            Some(bytes) => Spelling::Bytes(bytes.values()[rows].to_vec()),
            None => Spelling::Values(numbers),
        },
    )
}
