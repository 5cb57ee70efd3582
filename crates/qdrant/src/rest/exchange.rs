//! What every route shares: its path, its parameters, its body, and the envelope of its reply.

use std::num::NonZeroU64;
use std::time::Instant;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use truenear_core::limits::{GRPC_MESSAGES_MAX, PAYLOAD_BYTES_MAX};
use truenear_core::{Code, RequestError, Sequence, offload};
use truenear_engine::Engine;
use truenear_guard::ApiError;
use truenear_guard::rest::{check_escapes, json, read_body};

use crate::error::{Error, Result};
use crate::ops::Call;
use crate::request::Lenient;

/// Objects in the body of a query. Each may take a hundred times its length in memory.
const QUERY_OBJECTS_MAX: usize = GRPC_MESSAGES_MAX;

pub struct Exchange {
    pub call: Call,
    pub path: Segments,
    pub uri: Uri,
    pub wait: Option<bool>,
    body: Bytes,
    started: Instant,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Segments {
    pub name: String,
    /// A point's id, an index's key or a vector's name.
    pub item: String,
}

/// One copy of the data satisfies any `consistency` and any `ordering`.
#[derive(Deserialize)]
struct Parameters {
    wait: Option<bool>,
    timeout: Option<u64>,
    consistency: Option<String>,
    #[serde(rename = "ordering")]
    _ordering: Option<Ordering>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Ordering {
    Weak,
    Medium,
    Strong,
}

fn check_consistency(text: &str) -> Result<()> {
    if ["majority", "quorum", "all"].contains(&text) || text.parse::<NonZeroU64>().is_ok() {
        return Ok(());
    }
    Err(Error::malformed("`consistency`", "expected `majority`, `quorum`, `all` or a number from 1"))
}

/// The query parameters. As in Qdrant, those that `T` lacks are passed over.
pub fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    truenear_guard::rest::parameters(uri)
        .map_err(|error| Error::undecodable("Deserialize error in query parameters", error))
}

impl FromRequest<Engine> for Exchange {
    type Rejection = Error;

    async fn from_request(request: Request, engine: &Engine) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        Self::new(&mut parts, read_body(body).await?, engine).await
    }
}

impl Exchange {
    pub async fn new(parts: &mut Parts, body: Bytes, engine: &Engine) -> Result<Self> {
        check_escapes(parts.uri.path(), "the path", Code::InvalidName)?;
        let path = Path::<Segments>::from_request_parts(parts, engine).await.map_err(|_| ApiError::Bug)?.0;
        let Parameters { wait, timeout, consistency, .. } = parameters(&parts.uri)?;
        consistency.as_deref().map_or(Ok(()), check_consistency)?;
        let call = Call::new(engine, path.name.clone(), None, body.len()).with_timeout(timeout)?;
        Ok(Self { call, path, uri: parts.uri.clone(), wait, body, started: Instant::now() })
    }
}

#[derive(Serialize)]
struct Envelope<T> {
    result: T,
    status: &'static str,
    time: f64,
}

#[derive(Serialize)]
pub struct Outcome {
    operation_id: Sequence,
    status: &'static str,
}

impl Exchange {
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.parse_strictly().map(|Lenient(request)| request)
    }

    /// Leaves it to `T` which unknown members are refused.
    pub fn parse_strictly<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        offload(self.body.len(), || json::parse(&self.body))
            .map_err(|error| Error::undecodable("Format error in JSON body", error))
    }

    /// Parses a body whose objects nest, so that no limit on one array bounds them.
    pub fn parse_query<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        if self.body.len() > QUERY_OBJECTS_MAX {
            let objects = offload(self.body.len(), || self.body.iter().filter(|&&byte| byte == b'{').count());
            RequestError::check_limit("the number of objects in the body", objects, QUERY_OBJECTS_MAX)?;
        }
        self.parse()
    }

    /// Parses a configuration, which is held as a tree and stored whole.
    pub fn parse_config<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        RequestError::check_size("the configuration", self.body.len(), PAYLOAD_BYTES_MAX)?;
        self.parse()
    }

    pub fn outcome(&self, operation_id: Sequence) -> Outcome {
        Outcome { operation_id, status: if self.wait == Some(true) { "completed" } else { "acknowledged" } }
    }

    /// What Qdrant says of a snapshot's work when it is asked not to wait.
    pub fn accepted(&self) -> Response {
        let body = serde_json::json!({"status": "accepted", "time": self.started.elapsed().as_secs_f64()});
        (StatusCode::ACCEPTED, json::Json(body)).into_response()
    }

    pub fn reply(&self, result: impl Serialize) -> Result<Response> {
        self.reply_of(256, result)
    }

    /// A reply of about `bytes`.
    pub fn reply_of(&self, bytes: usize, result: impl Serialize) -> Result<Response> {
        Ok(json::sized_reply(
            bytes,
            &Envelope { result, status: "ok", time: self.started.elapsed().as_secs_f64() },
        ))
    }
}
