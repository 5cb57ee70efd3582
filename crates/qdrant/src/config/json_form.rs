//! Converts between gRPC messages and the JSON that REST uses for the same thing.

use std::collections::HashMap;

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::value::Kind;
use serde::Deserialize;
use serde_json::Value;
use truenear_core::Quoted;

use super::Object;

/// A gRPC message, or a part of one, that can be written as REST's JSON and read back.
pub trait JsonForm: Sized {
    fn to_json(&self) -> Value;
    /// Members that the message lacks are passed over. The error says where and what is wrong.
    fn from_json(json: &Value) -> Result<Self, String>;
}

macro_rules! plain {
    ($($kind:ty),*) => {$(
        impl JsonForm for $kind {
            fn to_json(&self) -> Value {
                serde_json::json!(self)
            }

            fn from_json(json: &Value) -> Result<Self, String> {
                Self::deserialize(json).map_err(|error| error.to_string())
            }
        }
    )*};
}

plain!(bool, i32, u32, u64, f64, String);

impl JsonForm for f32 {
    /// By its shortest digits, so that 0.99 does not come back as 0.9900000095.
    fn to_json(&self) -> Value {
        self.to_string().parse::<f64>().map_or(Value::Null, Value::from)
    }

    fn from_json(json: &Value) -> Result<Self, String> {
        f64::from_json(json).map(|value| value as f32)
    }
}

impl JsonForm for prost_types::Timestamp {
    fn to_json(&self) -> Value {
        self.to_string().into()
    }

    fn from_json(json: &Value) -> Result<Self, String> {
        String::from_json(json)?.parse().map_err(|error: prost_types::TimestampError| error.to_string())
    }
}

impl<T: JsonForm> JsonForm for Option<T> {
    fn to_json(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_json)
    }

    fn from_json(json: &Value) -> Result<Self, String> {
        if json.is_null() { Ok(None) } else { T::from_json(json).map(Some) }
    }
}

impl<T: JsonForm> JsonForm for Vec<T> {
    fn to_json(&self) -> Value {
        self.iter().map(T::to_json).collect()
    }

    fn from_json(json: &Value) -> Result<Self, String> {
        json.as_array().ok_or("expected an array")?.iter().map(T::from_json).collect()
    }
}

impl<T: JsonForm> JsonForm for HashMap<String, T> {
    fn to_json(&self) -> Value {
        self.iter().map(|(name, value)| (name.clone(), value.to_json())).collect()
    }

    fn from_json(json: &Value) -> Result<Self, String> {
        let entry = |(name, value): (&String, _)| Ok((name.clone(), within(name, T::from_json(value))?));
        object(json)?.iter().map(entry).collect()
    }
}

/// Any JSON, as in a payload.
impl JsonForm for pb::Value {
    /// As in Qdrant, a float that is not finite becomes null.
    fn to_json(&self) -> Value {
        match &self.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::DoubleValue(value)) => (*value).into(),
            Some(Kind::IntegerValue(value)) => (*value).into(),
            Some(Kind::StringValue(text)) => text.as_str().into(),
            Some(Kind::BoolValue(value)) => (*value).into(),
            Some(Kind::StructValue(object)) => object.fields.to_json(),
            Some(Kind::ListValue(list)) => list.values.to_json(),
        }
    }

    /// The message has no integer past `i64::MAX`, so one of those becomes a float.
    fn from_json(json: &Value) -> Result<Self, String> {
        let kind = match json {
            Value::Null => Kind::NullValue(0),
            Value::Bool(value) => Kind::BoolValue(*value),
            Value::Number(number) => match number.as_i64() {
                Some(value) => Kind::IntegerValue(value),
                None => Kind::DoubleValue(f64::from_json(json)?),
            },
            Value::String(text) => Kind::StringValue(text.clone()),
            Value::Array(_) => Kind::ListValue(pb::ListValue { values: JsonForm::from_json(json)? }),
            Value::Object(_) => Kind::StructValue(pb::Struct { fields: JsonForm::from_json(json)? }),
        };
        Ok(Self { kind: Some(kind) })
    }
}

pub(super) fn object(json: &Value) -> Result<&Object, String> {
    json.as_object().ok_or_else(|| "expected an object".to_owned())
}

pub(super) fn within<T>(name: &str, read: Result<T, String>) -> Result<T, String> {
    read.map_err(|problem| format!("{}: {problem}", Quoted(name)))
}

/// An enumeration's names in JSON, by their numbers in gRPC. An empty name stands for "not given".
pub(super) type Names = &'static [&'static str];

pub(super) fn write_member(object: &mut Object, name: &str, value: &impl JsonForm, names: Names) {
    let json = value.to_json();
    match json.as_u64().and_then(|number| names.get(number as usize)) {
        Some(&"") => None,
        Some(&known) => object.insert(name.to_owned(), known.into()),
        None if json.is_null() => None,
        None => object.insert(name.to_owned(), json),
    };
}

pub(super) fn read_member<T: JsonForm + Default>(
    object: &Object,
    name: &str,
    names: Names,
) -> Result<T, String> {
    let read = match object.get(name) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(json) if names.is_empty() => T::from_json(json),
        Some(json) => match names.iter().position(|known| !known.is_empty() && json == known) {
            Some(number) => T::from_json(&number.into()),
            None => Err(format!("expected one of {}", names.join(", ").trim_start_matches(", "))),
        },
    };
    within(name, read)
}

/// Gives messages the JSON form of objects. A member may have another name in JSON, and the names of an enumeration.
macro_rules! objects {
    ($($message:ident { $($member:ident $(as $name:literal)? $(in $names:ident)?),* $(,)? })*) => {$(
        #[allow(deprecated, unused_mut, unused_variables, clippy::needless_update, reason = "true of some")]
        impl JsonForm for pb::$message {
            fn to_json(&self) -> Value {
                let mut members = Object::new();
                $(write_member(&mut members, [$($name,)? stringify!($member)][0], &self.$member, [$($names,)? &[]][0]);)*
                members.into()
            }

            fn from_json(json: &Value) -> Result<Self, String> {
                let members = object(json)?;
                Ok(Self {
                    $($member: read_member(members, [$($name,)? stringify!($member)][0], [$($names,)? &[]][0])?,)*
                    ..Self::default()
                })
            }
        }
    )*};
}

pub(super) use objects;
