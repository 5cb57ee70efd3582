//! The member `with_payload`, which both protocols write alike.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use truenear_core::filter::Key;
use truenear_core::limits::PROJECTED_KEYS_MAX;
use truenear_core::{Points, Projection};

use super::lists::Capped;
use crate::{ApiError, Result, by_kind};

/// How much of each payload a request asks for.
#[derive(Debug, Clone)]
pub enum WithPayload {
    All(bool),
    Part(Projection),
}

impl WithPayload {
    /// Only these keys, or with `include` false, all but these.
    pub fn keys(keys: &[String], include: bool) -> Result<Self> {
        let keys = keys.iter().take(PROJECTED_KEYS_MAX + 1).map(|key| Key::parse(key));
        Ok(Self::Part(Projection::new(keys.collect::<Result<_, _>>()?, include)?))
    }

    /// Whether payloads must be read at all.
    pub fn is_wanted(&self) -> bool {
        !matches!(self, Self::All(false))
    }

    /// Cuts the payloads of points that were read whole.
    pub fn cut(&self, points: &mut Points) {
        if let Self::Part(projection) = self {
            projection.apply(&mut points.payloads);
        }
    }

    pub fn projection(&self) -> Option<Projection> {
        if let Self::Part(projection) = self { Some(projection.clone()) } else { None }
    }
}

type Keys = Capped<String, PROJECTED_KEYS_MAX>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyLists {
    include: Option<Keys>,
    exclude: Option<Keys>,
}

fn listed(keys: Keys, include: bool) -> Result<WithPayload> {
    WithPayload::keys(&keys.checked("the number of keys")?, include)
}

by_kind! {
    WithPayload, "true, false, an array of keys, or an object with `include` or `exclude`",
    visit_bool(all: bool) => Ok(WithPayload::All(all)),
    array(keys: Keys) => listed(keys, true),
    object(lists: KeyLists) => match (lists.include, lists.exclude) {
        (Some(keys), None) => listed(keys, true),
        (None, Some(keys)) => listed(keys, false),
        _ => Err(ApiError::malformed("the selection", "it needs exactly one of `include` and `exclude`")),
    },
}

impl JsonSchema for WithPayload {
    fn schema_name() -> Cow<'static, str> {
        "WithPayload".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let keys = generator.subschema_for::<Keys>();
        let only = |member: &str| {
            json_schema!({
                "type": "object",
                "properties": {member: keys},
                "required": [member],
                "additionalProperties": false,
            })
        };
        json_schema!({
            "description": "All of each payload, none of it, some keys, or all but some keys.",
            "anyOf": [{"type": "boolean"}, keys, only("include"), only("exclude")],
        })
    }
}
