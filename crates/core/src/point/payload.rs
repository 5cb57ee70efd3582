//! JSON payloads.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, de};

use crate::PayloadFault;
use crate::limits::{NESTING_MAX, PAYLOAD_BYTES_MAX};

/// A point's payload: the text of a JSON object, so that numbers keep every digit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Payload(Bytes);

impl Payload {
    /// Checks a JSON object and drops the white space between its tokens. No bytes at all, and `null`,
    /// stand for the empty payload. Every number in a payload is finite and every string is Unicode.
    pub fn parse(json: &[u8]) -> Result<Self, PayloadFault> {
        if matches!(json.trim_ascii(), b"" | b"null") {
            return Ok(Self::default());
        }
        let compact = compact(json)?;
        if compact.len() > PAYLOAD_BYTES_MAX {
            return Err(PayloadFault::TooLarge(compact.len()));
        }
        serde_json::from_slice::<Decoded>(json).map_err(|error| PayloadFault::Syntax(error.to_string()))?;
        match compact.as_slice() {
            b"{}" => Ok(Self::default()),
            [b'{', ..] => Ok(Self(compact.into())),
            _ => Err(PayloadFault::NotAnObject),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Wraps bytes that [`Payload::stored`] once gave.
    pub fn from_stored(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// The bytes to store: none for an empty payload.
    pub fn stored(&self) -> &[u8] {
        &self.0
    }

    /// The text of the object.
    pub fn json(&self) -> &[u8] {
        if self.0.is_empty() { b"{}" } else { &self.0 }
    }

    /// The text of the object, uncopied.
    pub fn into_json(self) -> Bytes {
        if self.0.is_empty() { Bytes::from_static(b"{}") } else { self.0 }
    }
}

/// Copies `json` without white space outside strings, and checks its depth.
fn compact(json: &[u8]) -> Result<Vec<u8>, PayloadFault> {
    let mut kept = Vec::with_capacity(json.len());
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for &byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b' ' | b'\t' | b'\n' | b'\r' => continue,
            b'{' | b'[' if depth == NESTING_MAX => return Err(PayloadFault::TooDeep),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        kept.push(byte);
    }
    Ok(kept)
}

/// Any JSON value. Unlike `IgnoredAny` it decodes each token, so it refuses `1e999` and lone surrogates.
struct Decoded;

impl<'de> Deserialize<'de> for Decoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Decoded)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E: de::Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for Decoded {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while entries.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}
