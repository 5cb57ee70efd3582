//! JSON in and out.

use axum::body::Body;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_path_to_error::{Path, Segment};
use truenear_core::{Code, Quoted, offload};

use crate::{ApiError, Result, reserve_for_json};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A path may hold the user's names, and must leave a message room for the cause.
const PATH_BYTES_SHOWN: usize = 80;

/// Room that a reply starts with, however large it is expected to be.
const RESERVED_BYTES_MAX: usize = 16 << 20;

/// Parses a request's body. No body at all stands for `{}`.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    reserve_for_json(body)?;
    parse_reserved(body)
}

/// The same, once [`reserve_for_json`] has been called for it.
pub fn parse_reserved<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let body = match body.trim_ascii_start() {
        [] => b"{}",
        [b'{', ..] => body,
        _ => return Err(ApiError::malformed("the body", "expected a JSON object")),
    };
    let text = str::from_utf8(body).map_err(|error| ApiError::malformed("the body", error))?;
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path costs time on every value, so only a refused body pays for it.
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)) {
            Err(located) => explain(located.path(), located.inner()),
            Ok(_) => ApiError::malformed("the body", error),
        }
    })
}

fn explain(path: &Path, error: &serde_json::Error) -> ApiError {
    let mut problem = error.to_string();
    if error.is_eof() || matches!(path.iter().next(), None | Some(Segment::Unknown)) {
        return ApiError::malformed("the body", problem);
    }
    let code = if problem.starts_with("unknown field") { Code::InvalidRequest } else { code_of(path) };
    if let Some(position) = problem.strip_prefix("number out of range")
        && code != Code::InvalidId
    {
        problem = format!("the number is too large (a 32-bit float holds up to {:e}){position}", f32::MAX);
    } else if code == Code::InvalidVector && error.is_syntax() {
        problem.push_str("; a vector holds only finite numbers, so NaN and infinity are refused");
    }
    let path = path.to_string();
    let place = &path[..path.floor_char_boundary(PATH_BYTES_SHOWN)];
    ApiError::Decode { code, place: Quoted(place.trim_end_matches(".?")).to_string(), problem }
}

/// The outermost member that has a code of its own decides, since names below it are the user's.
fn code_of(path: &Path) -> Code {
    let code = path.iter().find_map(|segment| match segment {
        Segment::Map { key } => match key.as_str() {
            "id" | "ids" | "exclude" => Some(Code::InvalidId),
            "vector" | "vectors" | "sparse" => Some(Code::InvalidVector),
            "payload" | "set" => Some(Code::InvalidPayload),
            "filter" => Some(Code::InvalidFilter),
            "fields" => Some(Code::InvalidRequest),
            _ => None,
        },
        _ => None,
    });
    code.unwrap_or(Code::InvalidRequest)
}

/// A short reply.
pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        sized_reply(256, &self.0)
    }
}

/// Writes a stored payload, or a projection of one, without parsing it again. So its numbers keep every digit.
///
/// # Safety
///
/// `json` must be one JSON value, with no space around it.
pub unsafe fn write_stored<S: Serializer>(json: &[u8], out: S) -> Result<S::Ok, S::Error> {
    let text = str::from_utf8(json).map_err(S::Error::custom)?;
    // SAFETY: the caller promises just what this needs.
    unsafe { RawValue::from_string_unchecked(text.to_owned()) }.serialize(out)
}

/// A reply of at least about `bytes`, which is also the [cost](offload) of writing it.
pub fn sized_reply(bytes: usize, reply: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(bytes.min(RESERVED_BYTES_MAX) + 32);
    match offload(bytes, || serde_json::to_writer(&mut body, reply)) {
        Ok(()) => json_response(body),
        Err(error) => {
            tracing::error!(%error, "a reply could not be written as JSON");
            ApiError::Bug.into_response()
        }
    }
}

pub fn json_response(mut body: Vec<u8>) -> Response {
    body.push(b'\n');
    json_bytes(body.into())
}

pub fn json_bytes(body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
