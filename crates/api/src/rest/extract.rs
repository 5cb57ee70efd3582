//! The parts of a request: the name in its path, its query parameters and its body.

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use truenear_core::{Code, Quoted};
use truenear_engine::Collection;
use truenear_guard::rest::{check_escapes, json, parameters, read_body};

use crate::{Api, ApiError, Result, npy, offload};

/// The collection, alias or job that the path names.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        check_escapes(parts.uri.path(), "the path", Code::InvalidName)?;
        let Path(name) = Path::from_request_parts(parts, state).await.map_err(|_| ApiError::Bug)?;
        Ok(Self(name))
    }
}

/// The collection that the path names, and the request's body.
pub struct InCollection<B = JsonBody>(pub Collection, pub B);

impl<B: FromRequest<Api, Rejection = ApiError>> FromRequest<Api> for InCollection<B> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let Name(name) = Name::from_request_parts(&mut parts, api).await?;
        let body = B::from_request(Request::from_parts(parts, body), api).await?;
        Ok(Self(api.engine().collection(&name)?, body))
    }
}

/// Refuses every query parameter.
pub struct NoParameters;

impl<S: Send + Sync> FromRequestParts<S> for NoParameters {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        refuse_parameters(&parts.uri, "this route takes none").map(|()| Self)
    }
}

fn refuse_parameters(uri: &Uri, why: &str) -> Result<()> {
    match form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).next() {
        Some((name, _)) => Err(ApiError::malformed(format!("query parameter {}", Quoted(&name)), why)),
        None => Ok(()),
    }
}

/// The whole body of a route that takes only JSON, unparsed so that the request may borrow from it.
pub struct JsonBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for JsonBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        refuse_parameters(request.uri(), "this route takes none; its options go in the JSON body")?;
        read_body(request.into_body()).await.map(Self)
    }
}

/// Refuses parameters and members alike, so that `DELETE` with `{"ids":[1]}` drops no collection.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "This route takes no options.")]
pub struct NoOptions {}

impl<S: Send + Sync> FromRequest<S> for NoOptions {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        refuse_parameters(request.uri(), "this route takes none")?;
        let body = read_body(request.into_body()).await?;
        offload(body.len(), || json::parse(&body))
    }
}

/// The whole body of a route that also takes a matrix, whose options `P` come as query parameters.
pub enum Upload<P> {
    Json(Bytes),
    Npy(Bytes, P),
}

impl<P> Upload<P> {
    pub fn bytes(&self) -> usize {
        let (Self::Json(body) | Self::Npy(body, _)) = self;
        body.len()
    }
}

impl<S: Send + Sync, P: DeserializeOwned> FromRequest<S> for Upload<P> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let body = read_body(body).await?;
        if declares_npy(&parts.headers) || body.starts_with(npy::MAGIC) {
            return Ok(Self::Npy(body, parameters(&parts.uri)?));
        }
        refuse_parameters(
            &parts.uri,
            "only an .npy body takes parameters; a JSON body holds its own options",
        )?;
        Ok(Self::Json(body))
    }
}

fn declares_npy(headers: &HeaderMap) -> bool {
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(super::npy_hits::MEDIA_TYPE))
}

/// The one member of a `DELETE`. Not every client can send a body with that, so it may be a parameter instead.
pub async fn in_query_or_body<T: DeserializeOwned>(
    request: Request,
    member: &'static str,
    value_of: fn(T) -> Option<String>,
) -> Result<Option<String>> {
    let in_query = value_of(parameters(request.uri())?);
    let body = read_body(request.into_body()).await?;
    match (in_query, value_of(offload(body.len(), || json::parse(&body))?)) {
        (Some(_), Some(_)) => Err(ApiError::rule(member, "goes in the query or in the body, not in both")),
        (in_query, in_body) => Ok(in_query.or(in_body)),
    }
}
