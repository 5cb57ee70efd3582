//! Every refusal, with the status and the wording that Qdrant's clients look for.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::Status;
use truenear_core::{Class, Code, FilterError, Quoted, RequestError, SparseFault};
use truenear_engine::EngineError;
use truenear_guard::rest::json::json_response;
use truenear_guard::{ApiError, ErrorReport, detailed_status, statuses};

pub type Result<T, E = Error> = std::result::Result<T, E>;

// What the refused calls are for.
pub const CLUSTERS: &str = "Qdrant's calls on peers and shards; see `truenear cluster`";
pub const QUOTAS: &str = "Qdrant's quotas; `--disk-budget` and the memory budgets bound a node";
pub const SHARD_SNAPSHOTS: &str = "snapshots of a shard; take one of the collection";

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
    #[error("Point with id {0} does not exists!")]
    NoPoint(truenear_core::PointId),
    #[error("`{member}` must be {allowed}")]
    OutOfRange { member: &'static str, allowed: &'static str },
    /// A value that has the right type, and that no collection could take.
    #[error("{member}: {problem}")]
    Invalid { member: String, problem: String },
    /// A part of a REST request that does not decode. The text introduces the cause.
    #[error("{0}: {1}")]
    Undecodable(&'static str, ApiError),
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

    pub fn invalid(member: impl Into<String>, problem: impl ToString) -> Self {
        Self::Invalid { member: member.into(), problem: problem.to_string() }
    }

    /// Introduces an error with `text` if it is one of decoding.
    pub fn undecodable(text: &'static str, error: ApiError) -> Self {
        if matches!(error, ApiError::Decode { .. }) { Self::Undecodable(text, error) } else { error.into() }
    }

    pub fn missing(member: &str) -> Self {
        Self::malformed(format!("`{member}`"), "it is needed")
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Api(error) | Self::Undecodable(_, error) => error.code(),
            Self::NoPoint(_) => Code::PointNotFound,
            Self::Invalid { .. } => Code::InvalidRequest,
            Self::NoCollection(_) => Code::CollectionNotFound,
            Self::NameTaken(_) => Code::CollectionExists,
            Self::QuotedInteger(_) => Code::InvalidId,
            Self::OutOfRange { .. } | Self::Unsupported(_) | Self::UnsupportedCall(_) => Code::InvalidRequest,
        }
    }

    fn request_error(&self) -> Option<&RequestError> {
        match self {
            Self::Api(ApiError::Request(error) | ApiError::Engine(EngineError::Request(error))) => {
                Some(error)
            }
            _ => None,
        }
    }

    /// Whether Qdrant finds such a fault in the request alone, before it looks at a collection.
    fn is_of_validation(&self) -> bool {
        use SparseFault::{Lengths, Repeated};
        matches!(self, Self::OutOfRange { .. } | Self::Invalid { .. })
            || matches!(
                self.request_error(),
                Some(
                    RequestError::Name { .. }
                        | RequestError::Sparse { fault: Lengths { .. } | Repeated(_), .. }
                )
            )
    }

    /// Words that applications look for, where the cause has more to say.
    fn headline(&self) -> Option<String> {
        Some(match self.request_error()? {
            RequestError::DimensionMismatch { expected, actual, .. } => {
                format!("Vector dimension error: expected dim: {expected}, got {actual}")
            }
            RequestError::UnknownField { field, .. } => format!("Not existing vector name error: {field}"),
            // No write of this protocol is refused for an id that its own scope has.
            RequestError::PointExists { id, .. } => {
                format!(
                    "Point {id} belongs to another tenant or shard key, and an id names one point in a collection"
                )
            }
            _ => return None,
        })
    }

    /// The cause, behind the prefix that Qdrant gives its kind. `body` is the transport's word for one.
    fn message(&self, body: &str) -> String {
        let cause = match (self, self.request_error()) {
            (Self::Api(ApiError::Engine(EngineError::AliasNotFound(alias))), _) => {
                format!("Alias {alias} does not exists!")
            }
            (_, Some(RequestError::PointNotFound { id, .. })) => format!("No point with id {id} found"),
            (Self::Api(error), _) => error.report().message,
            _ => self.to_string(),
        };
        let prefix = match (self, self.code().class()) {
            (Self::Undecodable(..), _) | (_, Class::Unauthenticated | Class::Unavailable) => "",
            (Self::Api(ApiError::Engine(EngineError::Strict { .. })), _)
            | (Self::Unsupported(_) | Self::UnsupportedCall(_), _)
            | (_, Class::TooLarge) => "Bad request: ",
            (_, Class::BadInput | Class::Conflict) => "Wrong input: ",
            (_, Class::Missing) => "Not found: ",
            (_, Class::Forbidden) => "Forbidden: ",
            (_, Class::Busy) => "Rate limiting exceeded: ",
            (_, Class::Full) => "Insufficient storage: ",
            (_, Class::Deadline) => "Timeout: ",
            (_, Class::DataLoss | Class::Internal) => "Service internal error: ",
        };
        let message = match self.headline() {
            _ if self.is_of_validation() => format!("Validation error in {body}: [{cause}]"),
            Some(headline) => format!("{prefix}{headline} ({cause})"),
            None => format!("{prefix}{cause}"),
        };
        ErrorReport::new(self.code(), &message).message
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
        let body = json!({"status": {"error": self.message("JSON body")}, "time": 0.0});
        let mut response = json_response(body.to_string().into_bytes());
        truenear_guard::set_status(&mut response, self.code());
        if self.is_of_validation() {
            *response.status_mut() = StatusCode::UNPROCESSABLE_ENTITY;
        } else if self.code().class() == Class::Deadline {
            *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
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
        detailed_status(status, error.code(), error.message("body"))
    }
}
