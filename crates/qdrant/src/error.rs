//! Every refusal, with the status and the wording that Qdrant's clients look for.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::Status;
use truenear_core::{Code, FilterError, Quoted, RequestError};
use truenear_engine::EngineError;
use truenear_guard::rest::json::json_response;
use truenear_guard::{ApiError, ErrorReport, detailed_status, statuses};

pub type Result<T, E = Error> = std::result::Result<T, E>;

// What the refused calls are for.
pub const CLUSTERS: &str = "clusters, shards or shard keys";
pub const DISCOVERY: &str = "discovery";
pub const MATRICES: &str = "distance matrices";
pub const SNAPSHOTS: &str = "Qdrant's snapshots; `truenear snapshot` saves and restores its own";
pub const VECTOR_NAMES: &str = "adding or removing a collection's vector names";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(ApiError),
    #[error("Collection {} doesn't exist!", Quoted(.0))]
    NoCollection(String),
    #[error("Collection {} already exists!", Quoted(.0))]
    NameTaken(String),
    #[error("the string \"{0}\" is not a point id in this collection, but the integer {0} is")]
    QuotedInteger(u64),
    #[error("`{member}` must be {allowed}")]
    OutOfRange { member: &'static str, allowed: &'static str },
    /// An option that would change results.
    #[error("Truenear does not support {0}")]
    Unsupported(String),
    /// A whole route or method.
    #[error("Truenear does not support {0}")]
    UnsupportedCall(&'static str),
}

impl Error {
    pub fn unsupported(what: impl Into<String>) -> Self {
        Self::Unsupported(what.into())
    }

    pub fn malformed(place: impl Into<String>, problem: impl ToString) -> Self {
        ApiError::malformed(place, problem).into()
    }

    pub fn missing(member: &str) -> Self {
        Self::malformed(format!("`{member}`"), "it is needed")
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Api(error) => error.code(),
            Self::NoCollection(_) => Code::CollectionNotFound,
            Self::NameTaken(_) => Code::CollectionExists,
            Self::QuotedInteger(_) => Code::InvalidId,
            Self::OutOfRange { .. } | Self::Unsupported(_) | Self::UnsupportedCall(_) => Code::InvalidRequest,
        }
    }

    fn message(&self) -> String {
        match self {
            Self::Api(error) => error.report().message,
            _ => ErrorReport::new(self.code(), self).message,
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Engine(EngineError::CollectionNotFound(name)) => Self::NoCollection(name),
            ApiError::Engine(EngineError::NameTaken(name)) => Self::NameTaken(name),
            error => Self::Api(error),
        }
    }
}

macro_rules! through_api_error {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Error {
            fn from(error: $kind) -> Self {
                ApiError::from(error).into()
            }
        }
    )*};
}

through_api_error!(EngineError, RequestError, FilterError);

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let body = json!({"status": {"error": self.message()}, "time": 0.0});
        let mut response = json_response(body.to_string().into_bytes());
        truenear_guard::set_status(&mut response, self.code());
        if matches!(self, Self::OutOfRange { .. }) {
            *response.status_mut() = StatusCode::UNPROCESSABLE_ENTITY;
        }
        response
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::UnsupportedCall(_) => tonic::Code::Unimplemented,
            _ => statuses(error.code()).1,
        };
        detailed_status(status, error.code(), error.message())
    }
}
