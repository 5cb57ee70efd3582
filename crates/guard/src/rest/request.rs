//! A request's path, query parameters and body.

use axum::http::Uri;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, TryStreamExt};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use truenear_core::limits::BODY_BYTES_MAX;
use truenear_core::{Code, Quoted};

use crate::{ApiError, Result};

/// Decoders pass over bad escapes or replace them, which would quietly name something else.
pub fn check_escapes(text: &str, place: &str, code: Code) -> Result<()> {
    let is_hex = |rest: &str| rest.get(..2).is_some_and(|pair| pair.bytes().all(|b| b.is_ascii_hexdigit()));
    let problem = if !text.split('%').skip(1).all(is_hex) {
        "has a % without two hex digits after it; write a percent sign as %25"
    } else if percent_decode_str(text).decode_utf8().is_err() {
        "does not decode to UTF-8"
    } else {
        return Ok(());
    };
    Err(ApiError::Decode { code, place: place.to_owned(), problem: format!("{} {problem}", Quoted(text)) })
}

/// The query parameters, as a `T`.
pub fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    let query = uri.query().unwrap_or_default();
    check_escapes(query, "the query", Code::InvalidRequest)?;
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| match error.path().iter().next() {
        Some(name) => {
            ApiError::malformed(format!("query parameter {}", Quoted(&name.to_string())), error.inner())
        }
        None => ApiError::malformed("the query", error.inner()),
    })
}

/// A body piece by piece, of any size.
pub fn body_chunks(body: axum::body::Body) -> impl Stream<Item = Result<Bytes>> + Send {
    body.into_data_stream().map_err(ApiError::BodyBroken)
}

/// A whole body, within the limit.
pub async fn read_body(body: axum::body::Body) -> Result<Bytes> {
    let declared = usize::try_from(axum::body::HttpBody::size_hint(&body).lower()).unwrap_or(usize::MAX);
    if declared > BODY_BYTES_MAX {
        return Err(ApiError::BodyTooLarge);
    }
    let mut chunks = body_chunks(body);
    let mut whole = BytesMut::new();
    while let Some(chunk) = chunks.try_next().await? {
        if whole.len() + chunk.len() > BODY_BYTES_MAX {
            return Err(ApiError::BodyTooLarge);
        }
        if whole.is_empty() && chunk.len() == declared && declared > 0 {
            return Ok(chunk);
        }
        whole.reserve(declared.saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.freeze())
}
