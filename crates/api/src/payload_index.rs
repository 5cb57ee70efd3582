//! Declared payload indexes, as both transports write them.

use serde_json::{Map, Value};
use truenear_core::limits::SETTINGS_BYTES_MAX;
use truenear_core::{Quoted, RequestError};
use truenear_engine::text::TextOptions;
use truenear_engine::{IndexKind, PayloadIndex};

use crate::{ApiError, Result};

const TEXT_OPTIONS: [&str; 7] =
    ["tokenizer", "lowercase", "ascii_folding", "min_token_len", "max_token_len", "stopwords", "stemmer"];

/// An object of options, without those that are null.
pub fn parse_options(member: &str, json: &str) -> Result<Map<String, Value>> {
    RequestError::check_size("the options", json.len(), SETTINGS_BYTES_MAX)?;
    let mut options: Map<_, _> =
        serde_json::from_str(json).map_err(|error| ApiError::malformed(format!("`{member}`"), error))?;
    options.retain(|_, value| !value.is_null());
    Ok(options)
}

/// `text` is the text of a JSON object.
pub fn read_index(kind: IndexKind, is_tenant: bool, text: Option<&str>) -> Result<PayloadIndex> {
    let options = parse_options("text", text.unwrap_or("{}"))?;
    if let Some(name) = options.keys().find(|name| !TEXT_OPTIONS.contains(&name.as_str())) {
        let problem = format_args!("{} is none of {}", Quoted(name), TEXT_OPTIONS.join(", "));
        return Err(ApiError::malformed("`text`", problem));
    }
    if kind != IndexKind::Text && !options.is_empty() {
        return Err(ApiError::rule("text", "goes only with the kind `text`"));
    }
    let text =
        serde_json::from_value(options.into()).map_err(|error| ApiError::malformed("`text`", error))?;
    Ok(PayloadIndex { kind, is_tenant, text })
}

/// The options of an index of text.
pub fn text_options(index: &PayloadIndex) -> Option<TextOptions> {
    (index.kind == IndexKind::Text).then(|| index.text.clone())
}
