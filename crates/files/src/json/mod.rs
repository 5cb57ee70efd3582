//! JSON Lines and JSON arrays. A row is an object, whose keys are its columns, or a bare vector.

mod scan;

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess};
use serde_json::value::RawValue;

use self::scan::Scanner;
pub use self::scan::{begins_json, without_non_finite};
use crate::error::excerpt;
use crate::layout::{Layout, NAMED_PREFIX, SPARSE_PREFIX};
use crate::reader::{Entry, Reader, Row};
use crate::record::{PAYLOAD_COLUMN, Record, one_row};
use crate::vector_text::parse_vector;
use crate::window::Window;
use crate::{FileFault, ReadOptions, RowFault};

/// Keys in one row.
const KEYS_MAX: usize = 65_536;

pub struct Json {
    scanner: Scanner,
    parser: Parser,
}

impl Json {
    pub fn new(window: Window, options: &ReadOptions) -> Self {
        Self { scanner: Scanner::new(window), parser: Parser { options: options.clone(), last: None } }
    }
}

impl Reader for Json {
    fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        Ok(self.scanner.next()?.map(|(line, text)| Entry::Row {
            line: Some(line),
            row: text.and_then(|text| self.parser.row(text)),
        }))
    }
}

struct Parser {
    options: ReadOptions,
    /// The last row's layout, which most rows share, and whether it had an object of named vectors.
    last: Option<(Layout, bool)>,
}

impl Parser {
    fn row(&mut self, text: &[u8]) -> Result<Row, RowFault> {
        let text = str::from_utf8(text).map_err(|_| RowFault::InvalidText)?;
        if text.starts_with('[') {
            let mut values = Vec::new();
            parse_json_vector(text, &mut values)?;
            let vector = one_row(values)?.ok_or(RowFault::NoVector)?;
            return Ok(Row { vectors: vec![(self.options.field.clone(), vector)], ..Row::default() });
        }
        if !text.starts_with('{') {
            return Err(RowFault::NotARow);
        }
        match serde_json::from_str(text) {
            Ok(members) => self.object(members),
            Err(_) => {
                let (finite, lost_infinity) = without_non_finite(text);
                Ok(Row { lost_infinity, ..self.object(serde_json::from_str(&finite).map_err(syntax)?)? })
            }
        }
    }

    fn object(&mut self, mut members: Members) -> Result<Row, RowFault> {
        members.drop_empty_qdrant_members();
        let has_named = members.flatten(NAMED_PREFIX, |json| json.starts_with('['));
        let is_sparse = |json: &str| json.starts_with('{') && json.contains("\"indices\"");
        if self.options.vector_column.is_none() && members.values.iter().any(|value| is_sparse(value.get())) {
            members.flatten(SPARSE_PREFIX, is_sparse);
        }
        let fits =
            |(layout, had_named): &(Layout, bool)| *had_named == has_named && layout.names == members.names;
        let last = match self.last.take().filter(fits) {
            Some(last) => last,
            None => (Layout::find(std::mem::take(&mut members.names), &self.options, has_named)?, has_named),
        };
        self.last.insert(last).0.row(&mut members)
    }
}

/// The message without its line, which counts from the row's.
fn syntax(error: serde_json::Error) -> RowFault {
    let message = error.to_string();
    RowFault::Json(message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem).to_owned())
}

#[derive(Default)]
struct Members<'a> {
    names: Vec<String>,
    values: Vec<&'a RawValue>,
}

impl Members<'_> {
    /// A record of Qdrant's client has these beside its `payload`, which they would otherwise push one level down.
    fn drop_empty_qdrant_members(&mut self) {
        for name in ["shard_key", "order_value"] {
            if let Some(at) = self.names.iter().position(|found| found == name)
                && self.values[at].get() == "null"
                && self.names.iter().any(|name| name == PAYLOAD_COLUMN)
            {
                self.names.remove(at);
                self.values.remove(at);
            }
        }
    }

    /// Makes a column of each member of the object that `prefix` names, if they are all vectors or null. `false` if
    /// there is no such object.
    fn flatten(&mut self, prefix: &str, is_vector: impl Fn(&str) -> bool) -> bool {
        let Some(at) = self.names.iter().position(|name| name == prefix.trim_end_matches('.')) else {
            return false;
        };
        let fits = |value: &&RawValue| is_vector(value.get()) || value.get() == "null";
        let named = serde_json::from_str::<Self>(self.values[at].get()).ok();
        let Some(named) = named.filter(|named| named.values.iter().all(fits)) else { return false };
        self.names.splice(at..=at, named.names.iter().map(|field| format!("{prefix}{field}")));
        self.values.splice(at..=at, named.values);
        true
    }
}

impl Record for Members<'_> {
    fn json(&mut self, column: usize, out: &mut String) -> Result<(), RowFault> {
        out.push_str(self.values[column].get());
        Ok(())
    }

    fn vector(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        parse_json_vector(self.values[column].get(), out)
    }
}

/// Appends a vector that is a JSON list, or a string that spells one.
pub fn parse_json_vector(json: &str, out: &mut Vec<f32>) -> Result<(), RowFault> {
    match json.as_bytes().first() {
        Some(b'"') => parse_vector(&serde_json::from_str::<String>(json).map_err(syntax)?, false, out),
        Some(b'{' | b't' | b'f') => Err(RowFault::NotAVector(excerpt(json))),
        _ => parse_vector(json, false, out),
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members::default())
    }
}

impl<'de> de::Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            if self.names.len() == KEYS_MAX {
                return Err(de::Error::custom(format_args!("an object has more than {KEYS_MAX} keys")));
            }
            self.names.push(name);
            self.values.push(value);
        }
        Ok(self)
    }
}
