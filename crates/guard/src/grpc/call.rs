//! What surrounds every call: its deadline, and the details of failures that tonic reports itself.

use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use tonic::Status;
use truenear_core::Code;
use truenear_engine::Deadline;

use crate::error::detailed_status;
use crate::{ApiError, Result};

#[derive(Clone, Copy)]
struct CallDeadline(Instant);

/// When the caller stops waiting.
pub fn deadline_of<T>(request: &tonic::Request<T>) -> Deadline {
    request.extensions().get().map(|&CallDeadline(deadline)| deadline)
}

pub async fn deadline_and_details(request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    match run_until_deadline(request, next).await {
        Ok(response) => add_details(response, &uri),
        Err(error) => refusal(error),
    }
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

async fn run_until_deadline(mut request: Request, next: Next) -> Result<Response> {
    let timeout = request.headers().get("grpc-timeout").map(parse_timeout).transpose()?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    if let Some(deadline) = deadline {
        request.extensions_mut().insert(CallDeadline(deadline));
    }
    let call = next.run(request);
    match deadline {
        Some(deadline) => {
            tokio::time::timeout_at(deadline.into(), call).await.map_err(|_| ApiError::Deadline)
        }
        None => Ok(call.await),
    }
}

fn parse_timeout(value: &HeaderValue) -> Result<Duration> {
    let parsed = value.as_bytes().split_last().and_then(|(unit, digits)| {
        let unit = match unit {
            b'H' => Duration::from_secs(3600),
            b'M' => Duration::from_secs(60),
            b'S' => Duration::from_secs(1),
            b'm' => Duration::from_millis(1),
            b'u' => Duration::from_micros(1),
            b'n' => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
    });
    parsed.ok_or_else(|| {
        ApiError::malformed("grpc-timeout", "expected digits and one of the units H, M, S, m, u, n")
    })
}

/// A failure without details comes from tonic, which refused the call before it reached a handler.
fn add_details(response: Response, uri: &Uri) -> Response {
    let bare = Status::from_header_map(response.headers()).filter(|status| status.details().is_empty());
    let Some(status) = bare.filter(|status| status.code() != tonic::Code::Ok) else { return response };
    let detailed = match status.code() {
        tonic::Code::OutOfRange => ApiError::BodyTooLarge.into(),
        tonic::Code::Unimplemented if status.message().is_empty() => {
            ApiError::NoRoute(uri.path().into()).into()
        }
        // The gRPC protocol fixes these statuses.
        other => detailed_status(other, Code::InvalidRequest, status.message()),
    };
    let (mut parts, body) = response.into_parts();
    parts.headers.extend(Status::into_http::<()>(detailed).into_parts().0.headers);
    Response::from_parts(parts, body)
}

/// An error as a gRPC status.
pub fn refusal(error: ApiError) -> Response {
    Status::from(error).into_http()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_its_unit_or_refused() {
        let nanos = |text| parse_timeout(&HeaderValue::from_static(text)).ok().map(|time| time.as_nanos());
        let units =
            [("n", 1), ("u", 1e3 as u128), ("m", 1e6 as u128), ("S", 1e9 as u128), ("M", 6e10 as u128)];
        for (unit, scale) in units.into_iter().chain([("H", 36e11 as u128)]) {
            assert_eq!(nanos(format!("99999999{unit}").leak()), Some(99_999_999 * scale));
        }
        for bad in ["", "S", "5", "5s", "-5S", "1.5S", "99999999999999999999H"] {
            assert_eq!(nanos(bad), None, "{bad}");
        }
    }
}
