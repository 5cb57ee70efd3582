//! JSON as filters read it: borrowed from its text, with exact integers.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::{Datetime, FilterError, GeoPoint, Number, Term};
use crate::limits::{FILTER_CONDITIONS_MAX, FILTER_VALUES_MAX, NESTING_MAX};

#[derive(Debug, Clone, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// In the order written, repeats included.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

/// A level of filter takes at most four of JSON, and a polygon's corner lies seven inside a filter.
const FILTER_JSON_DEPTH_MAX: usize = 4 * NESTING_MAX + 8;
/// Generous, since it only keeps an oversized filter from being read whole before it is refused.
const FILTER_JSON_NODES_MAX: usize = FILTER_VALUES_MAX + 64 * FILTER_CONDITIONS_MAX;

impl<'a> Json<'a> {
    /// Reads text that was checked when it was stored, as a payload's is. Of an object at the top, only
    /// the fields whose names are `wanted` are kept.
    pub fn of_stored(text: &'a [u8], wanted: &dyn Fn(&str) -> bool) -> Self {
        let allowance = Allowance::new(usize::MAX);
        let reader = Reader { depth_left: 2 * NESTING_MAX, allowance: &allowance, wanted: Some(wanted) };
        reader.read(text).unwrap_or(Self::Null)
    }

    pub(crate) fn of_filter(text: &'a [u8]) -> Result<Self, FilterError> {
        let allowance = Allowance::new(FILTER_JSON_NODES_MAX);
        let reader = Reader { depth_left: FILTER_JSON_DEPTH_MAX, allowance: &allowance, wanted: None };
        reader.read(text).map_err(|cause| {
            allowance.refusal.take().unwrap_or_else(|| FilterError::Syntax(cause.to_string()))
        })
    }

    /// An object's field. The last of a repeated name counts.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().rev().find(|(field, _)| field == name).map(|(_, value)| value)
    }

    /// An array's elements, or else the value alone.
    pub fn elements(&self) -> &[Self] {
        match self {
            Self::Array(elements) => elements,
            single => std::slice::from_ref(single),
        }
    }

    /// What `values_count` counts.
    pub fn count(&self) -> usize {
        if self.is_null() { 0 } else { self.elements().len() }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_number(&self) -> Option<Number> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn as_term(&self) -> Option<Term> {
        match self {
            Self::Bool(value) => Some(Term::Bool(*value)),
            Self::Number(Number::Int(value)) => Some(Term::Int(*value)),
            Self::Text(text) => Some(Term::Keyword(text.as_ref().into())),
            _ => None,
        }
    }

    pub fn as_datetime(&self) -> Option<Datetime> {
        Datetime::parse(self.as_text()?)
    }

    pub fn as_geo_point(&self) -> Option<GeoPoint> {
        Some(GeoPoint {
            lat: self.get("lat")?.as_number()?.to_f64(),
            lon: self.get("lon")?.as_number()?.to_f64(),
        })
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(value) => out.serialize_bool(*value),
            Self::Number(number) => number.serialize(out),
            Self::Text(text) => out.serialize_str(text),
            Self::Array(elements) => out.collect_seq(elements),
            Self::Object(fields) => out.collect_map(fields.iter().map(|(name, value)| (name, value))),
        }
    }
}

struct Allowance {
    nodes_left: Cell<usize>,
    /// Which limit stopped the reading, since serde's errors carry only text.
    refusal: Cell<Option<FilterError>>,
}

impl Allowance {
    fn new(nodes: usize) -> Self {
        Self { nodes_left: Cell::new(nodes), refusal: Cell::new(None) }
    }

    fn refuse<E: de::Error>(&self, refusal: FilterError) -> E {
        self.refusal.set(Some(refusal));
        E::custom("past a limit")
    }
}

#[derive(Clone, Copy)]
struct Reader<'r> {
    depth_left: usize,
    allowance: &'r Allowance,
    wanted: Option<&'r dyn Fn(&str) -> bool>,
}

impl Reader<'_> {
    fn read(self, text: &[u8]) -> serde_json::Result<Json<'_>> {
        let mut source = serde_json::Deserializer::from_slice(text);
        // `depth_left` bounds the recursion instead, a little past where serde_json would.
        source.disable_recursion_limit();
        let json = self.deserialize(&mut source)?;
        source.end().map(|()| json)
    }

    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        match self.depth_left.checked_sub(1) {
            Some(depth_left) => Ok(Self { depth_left, wanted: None, ..self }),
            None => Err(self.allowance.refuse(FilterError::TooDeep)),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Json<'de>;

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<Json<'de>, D::Error> {
        let Some(left) = self.allowance.nodes_left.get().checked_sub(1) else {
            return Err(self
                .allowance
                .refuse(FilterError::TooMany { what: "values", max: FILTER_VALUES_MAX }));
        };
        self.allowance.nodes_left.set(left);
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Json<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'de>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'de>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'de>, E> {
        Ok(Json::Number(Number::Int(value.into())))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'de>, E> {
        Ok(Json::Number(Number::Int(value.into())))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json<'de>, E> {
        Ok(Json::Number(Number::Float(value)))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Json<'de>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'de>, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Json<'de>, A::Error> {
        let (inner, mut elements) = (self.deeper()?, Vec::new());
        while let Some(element) = source.next_element_seed(inner)? {
            elements.push(element);
        }
        Ok(Json::Array(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Json<'de>, A::Error> {
        let (inner, mut fields) = (self.deeper()?, Vec::new());
        while let Some(Json::Text(name)) = source.next_key_seed(inner)? {
            if self.wanted.is_none_or(|wanted| wanted(&name)) {
                fields.push((name, source.next_value_seed(inner)?));
            } else {
                source.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Json::Object(fields))
    }
}
