//! A batch's hits as an `.npy` array of records, for a client that asks for that.

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{Detail, Hits, Ids, PointId, RequestError, cost_of_copy, work};
use truenear_engine::EngineError;

use crate::{ApiError, Result, npy, offload};

pub const MEDIA_TYPE: &str = "application/x-npy";

pub fn is_wanted(headers: &HeaderMap) -> bool {
    headers
        .get(header::ACCEPT)
        .is_some_and(|wanted| wanted.as_bytes().eq_ignore_ascii_case(MEDIA_TYPE.as_bytes()))
}

fn refusal(problem: &str) -> ApiError {
    ApiError::malformed("a request for an .npy reply", problem)
}

/// The length of the longest id if they are strings, or `None` if they are integers.
fn text_width(ids: &Ids) -> Result<Option<usize>> {
    let Ids::Mixed(ids) = ids else { return Ok(None) };
    let width = ids.iter().map(PointId::text_bytes).max().filter(|&width| width > 0);
    // NumPy drops the zeros that end a string.
    let fits = |id: &PointId| matches!(id, PointId::Text(text) if !text.ends_with('\0'));
    match width.is_none() || ids.iter().all(fits) {
        true => Ok(width),
        false => {
            Err(refusal("its ids must be all integers, or all strings that do not end in NUL; ask for JSON"))
        }
    }
}

/// It has no room for one query's error, so that refuses them all.
pub fn reply(Hits { points, scores, queries }: &Hits, explains: bool) -> Result<Response> {
    for (number, outcome) in queries.iter().enumerate() {
        if let Some(error) = &outcome.error {
            let (place, problem) = (format!("query {number}"), error.to_string());
            return Err(ApiError::Decode { code: error.code(), place, problem });
        }
        if explains || outcome.detail != Detail::default() {
            return Err(refusal(
                "it holds only ids and scores, so `with_payload`, `with_vector` and `explain` must be false",
            ));
        }
    }
    let width = text_width(&points.ids)?;
    let (id_type, id_bytes) = width.map_or(("<u8".to_owned(), 8), |width| (format!("S{width}"), width));
    let bytes = scores.len() * (id_bytes + 8);
    RequestError::check_size("the .npy reply", bytes, REPLY_BYTES_MAX).map_err(EngineError::from)?;
    let _held = work::hold(bytes).map_err(EngineError::from)?;
    let descr = format!("[('query','<u4'),('id','{id_type}'),('score','<f4')]");
    let mut body = npy::write_header(&descr, &format!("({},)", scores.len()));
    body.reserve_exact(bytes);
    offload(cost_of_copy(bytes), || {
        for (outcome, number) in queries.iter().zip(0_u32..) {
            for at in outcome.hits.clone() {
                body.extend(number.to_le_bytes());
                let id_end = body.len() + id_bytes;
                match points.ids.at(at) {
                    PointId::Int(id) => body.extend(id.to_le_bytes()),
                    PointId::Text(id) => body.extend_from_slice(id.as_bytes()),
                }
                body.resize(id_end, 0);
                body.extend(scores[at].to_le_bytes());
            }
        }
    });
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], body).into_response())
}
