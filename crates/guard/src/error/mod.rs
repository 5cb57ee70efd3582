//! Every refusal, and the status that it has on each transport.

mod refusal;

use std::time::Duration;

use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};
use truenear_core::limits::{BODY_BYTES_MAX, SNAPSHOTS_MAX};
use truenear_core::npy::NpyError;
use truenear_core::work::Stop;
use truenear_core::{Class, Code, FilterError, Item, Quoted, RequestError};
use truenear_engine::EngineError;
use truenear_proto::{ERROR_DOMAIN, v1 as pb};

pub(crate) use self::refusal::BYTES_PER_SECOND_MIN;
pub use self::refusal::Refusal;
use crate::request_id::current_request_id;

/// By default, a peer that neither sends nor takes a byte for this long is given up on.
pub const STALL_LIMIT: Duration = Duration::from_secs(60);

pub(crate) const RETRY_DELAY: Duration = Duration::from_secs(1);

/// gRPC carries a message twice, escaped, in headers that clients limit to 8 KiB.
const MESSAGE_BYTES_MAX: usize = 1024;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error(transparent)]
    Npy(#[from] NpyError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{item}: {source}")]
    Within { item: Item, source: Box<ApiError> },
    /// Bytes that do not decode to the request's type. `place` says where in them.
    #[error("{place}: {problem}")]
    Decode { code: Code, place: String, problem: String },
    #[error("the request is larger than the limit of {BODY_BYTES_MAX} bytes; send it in parts")]
    BodyTooLarge,
    #[error("the request's body broke off: {0}")]
    BodyBroken(#[source] axum::Error),
    #[error("the transfer made no progress for {} seconds", STALL_LIMIT.as_secs())]
    Stalled,
    #[error("{SNAPSHOTS_MAX} snapshots are being saved or restored already, which is the limit")]
    SnapshotsBusy,
    #[error("device input is served only on the Unix socket that the server's --unix-socket names")]
    NotLocal,
    #[error("the deadline passed; a write may still have committed, and is safe to repeat")]
    Deadline,
    #[error("there is no route {}", Quoted(.0))]
    NoRoute(String),
    #[error("{} does not take {method}; the Allow header lists what it takes", Quoted(path))]
    WrongMethod { method: Method, path: String },
    #[error("the server failed while handling the request; its log has the cause")]
    Bug,
}

impl ApiError {
    pub fn code(&self) -> Code {
        match self {
            Self::Engine(error) => error.code(),
            Self::Request(error) => error.code(),
            Self::Filter(error) => error.code(),
            Self::Npy(error) => error.code(),
            Self::Refused(refusal) => refusal.code(),
            Self::Within { source, .. } => source.code(),
            Self::Decode { code, .. } => *code,
            Self::BodyTooLarge => Code::TooLarge,
            Self::BodyBroken(_) => Code::InvalidRequest,
            Self::Stalled | Self::Deadline => Code::DeadlineExceeded,
            Self::SnapshotsBusy => Code::QueueFull,
            Self::NotLocal => Code::NoDeviceInput,
            Self::NoRoute(_) => Code::RouteNotFound,
            Self::WrongMethod { .. } => Code::MethodNotAllowed,
            Self::Bug => Code::Internal,
        }
    }

    /// Refuses a member of the request for breaking a rule of its message type.
    pub fn rule(member: &'static str, rule: &'static str) -> Self {
        RequestError::rule(member, rule).into()
    }

    pub fn malformed(place: impl Into<String>, problem: impl ToString) -> Self {
        Self::Decode { code: Code::InvalidRequest, place: place.into(), problem: problem.to_string() }
    }

    pub fn within(self, item: Item) -> Self {
        Self::Within { item, source: Box::new(self) }
    }

    /// What the client is told. A fault of the server's own is also logged.
    pub fn report(&self) -> ErrorReport {
        let report = ErrorReport::new(self.code(), self);
        if matches!(self.code().class(), Class::Internal | Class::DataLoss) {
            tracing::error!(
                request_id = current_request_id(),
                code = report.code,
                "a request failed: {}",
                report.message
            );
        }
        report
    }
}

impl From<Stop> for ApiError {
    fn from(stop: Stop) -> Self {
        Self::Engine(stop.into())
    }
}

/// An error as a client sees it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorReport {
    #[schemars(with = "ErrorCode")]
    pub code: &'static str,
    pub message: String,
}

struct ErrorCode;

impl JsonSchema for ErrorCode {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "ErrorCode".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Vec::from_iter(Code::ALL.iter().map(|code| code.as_str()))})
    }
}

impl ErrorReport {
    pub fn new(code: Code, error: &impl ToString) -> Self {
        Self { code: code.as_str(), message: shortened(error.to_string()) }
    }
}

impl From<ErrorReport> for pb::Error {
    fn from(ErrorReport { code, message }: ErrorReport) -> Self {
        Self { code: code.to_owned(), message }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorReply {
    pub error: ErrorReport,
}

/// Bounds a message that may quote any amount of the request, keeping both ends, and escapes controls.
fn shortened(mut message: String) -> String {
    if message.len() > MESSAGE_BYTES_MAX {
        let head = message.floor_char_boundary(MESSAGE_BYTES_MAX / 2);
        let tail = message.ceil_char_boundary(message.len() - MESSAGE_BYTES_MAX / 2);
        message = format!("{}…{}", &message[..head], &message[tail..]);
    }
    if !message.contains(char::is_control) {
        return message;
    }
    message.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// The HTTP and gRPC statuses of a code.
pub fn statuses(code: Code) -> (StatusCode, tonic::Code) {
    use tonic::Code as Grpc;
    match (code, code.class()) {
        (Code::RouteNotFound, _) => (StatusCode::NOT_FOUND, Grpc::Unimplemented),
        (Code::MethodNotAllowed, _) => (StatusCode::METHOD_NOT_ALLOWED, Grpc::Unimplemented),
        (_, Class::BadInput) => (StatusCode::BAD_REQUEST, Grpc::InvalidArgument),
        (_, Class::TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, Grpc::OutOfRange),
        (_, Class::Unauthenticated) => (StatusCode::UNAUTHORIZED, Grpc::Unauthenticated),
        (_, Class::Forbidden) => (StatusCode::FORBIDDEN, Grpc::PermissionDenied),
        (_, Class::Missing) => (StatusCode::NOT_FOUND, Grpc::NotFound),
        (_, Class::Conflict) => (StatusCode::CONFLICT, Grpc::AlreadyExists),
        (_, Class::Busy) => (StatusCode::TOO_MANY_REQUESTS, Grpc::ResourceExhausted),
        (_, Class::Full) => (StatusCode::INSUFFICIENT_STORAGE, Grpc::ResourceExhausted),
        (_, Class::Unavailable) => (StatusCode::SERVICE_UNAVAILABLE, Grpc::Unavailable),
        (_, Class::Deadline) => (StatusCode::GATEWAY_TIMEOUT, Grpc::DeadlineExceeded),
        (_, Class::DataLoss) => (StatusCode::INTERNAL_SERVER_ERROR, Grpc::DataLoss),
        (_, Class::Internal) => (StatusCode::INTERNAL_SERVER_ERROR, Grpc::Internal),
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let code = self.code();
        let body =
            serde_json::to_string(&ErrorReply { error: self.report() }).expect("two strings serialise");
        let mut response = ([(header::CONTENT_TYPE, "application/json")], body + "\n").into_response();
        set_status(&mut response, code);
        response
    }
}

/// Gives a reply the status of `code`, and a delay if that is retryable.
pub fn set_status(response: &mut Response, code: Code) {
    *response.status_mut() = statuses(code).0;
    if code.is_retryable() {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(RETRY_DELAY.as_secs()));
    }
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        detailed_status(statuses(error.code()).1, error.code(), error.report().message)
    }
}

/// A gRPC status whose details carry `code`, and a delay if that is retryable.
pub fn detailed_status(status: tonic::Code, code: Code, message: impl Into<String>) -> Status {
    let mut details = ErrorDetails::with_error_info(code.as_str(), ERROR_DOMAIN, []);
    if code.is_retryable() {
        details.set_retry_info(Some(RETRY_DELAY));
    }
    let mut status = Status::with_error_details(status, message, details);
    if code.is_retryable() {
        // Qdrant's clients read this, and not the details.
        status.metadata_mut().insert("retry-after", RETRY_DELAY.as_secs().into());
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_code_with_its_statuses_and_whether_to_retry() {
        let manual = include_str!("../../../../docs/api.md").split_once("\n## Errors\n").unwrap().1;
        let listed: Vec<Vec<String>> = manual
            .lines()
            .filter(|line| line.starts_with("| `"))
            .map(|line| line.split('|').skip(1).take(4).map(|cell| cell.trim().replace('`', "")).collect())
            .collect();
        let shout = |c: char| if c.is_uppercase() { format!("_{c}") } else { c.to_uppercase().to_string() };
        let actual = Code::ALL.iter().map(|&code| {
            let (http, grpc) = statuses(code);
            let grpc: String = format!("{grpc:?}").chars().map(shout).collect();
            let retry = if code.is_retryable() { "yes" } else { "no" };
            [code.as_str(), http.as_str(), &grpc[1..], retry].map(String::from).to_vec()
        });
        assert_eq!(listed, actual.collect::<Vec<_>>());
    }

    #[test]
    fn only_a_retryable_error_carries_a_delay() {
        let busy = ApiError::SnapshotsBusy.into_response();
        assert_eq!((busy.status().as_u16(), &busy.headers()["retry-after"]), (429, &1.into()));
        let delay = Status::from(ApiError::SnapshotsBusy).get_details_retry_info().unwrap().retry_delay;
        assert_eq!(delay, Some(RETRY_DELAY));
        assert_eq!(Status::from(ApiError::SnapshotsBusy).metadata().get("retry-after").unwrap(), "1");

        assert!(!ApiError::BodyTooLarge.into_response().headers().contains_key("retry-after"));
        assert!(Status::from(ApiError::BodyTooLarge).get_details_retry_info().is_none());
    }
}
