//! Requests to the HTTP port.

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Body, Certificate, ClientBuilder, Method, Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::credentials::install_tls_provider;
use crate::{CONNECT_TIMEOUT, Credentials, Error, Refusal, Result, ServerUrl};

/// Enough for a list of a few hundred thousand collections.
const JSON_REPLY_BYTES_MAX: usize = 256 << 20;

/// Clones share a pool of connections. A refusal becomes the request's error.
#[derive(Clone)]
pub struct Rest {
    client: reqwest::Client,
    url: ServerUrl,
}

#[derive(Deserialize)]
struct ErrorReply {
    error: Refusal,
}

impl Rest {
    pub fn new(url: &ServerUrl, credentials: &Credentials) -> Result<Self> {
        let key = credentials.authorization()?.map(|text| {
            let mut value = HeaderValue::try_from(text).expect("the key was checked");
            value.set_sensitive(true);
            (AUTHORIZATION, value)
        });
        let builder = ClientBuilder::new().default_headers(key.into_iter().collect());
        // Plain HTTP trusts no certificate, so that it also works on a system that has none.
        let trusted = if url.is_secure() { credentials.trusted_pem()? } else { Some(Vec::new()) };
        match trusted.map(|pem| Certificate::from_pem_bundle(&pem)).transpose().map_err(transport)? {
            Some(certificates) => Self::build(url, builder.tls_certs_only(certificates)),
            None => Self::build(url, builder),
        }
    }

    /// For a probe of this machine's own server, under a name that its certificate need not have. It accepts
    /// any certificate, and so sends no key.
    pub fn unverified(url: &ServerUrl) -> Result<Self> {
        Self::build(url, ClientBuilder::new().tls_danger_accept_invalid_certs(true))
    }

    fn build(url: &ServerUrl, builder: ClientBuilder) -> Result<Self> {
        install_tls_provider();
        let builder = builder.no_proxy().redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        Ok(Self { client: builder.build().map_err(transport)?, url: url.clone() })
    }

    /// Succeeds if the server is ready to serve.
    pub async fn ready(&self) -> Result<()> {
        let response = self.request(Method::GET, self.url.join(["readyz"]), Body::default()).await?;
        response.bytes().await.map(drop).map_err(transport)
    }

    /// Sends a request to `/v1/collections/{collection}`, followed by the segments of `route`.
    pub async fn send(
        &self,
        method: Method,
        collection: &str,
        route: &[&str],
        body: impl Into<Body>,
    ) -> Result<Response> {
        self.request(method, self.url.of_collection(collection, route)?, body.into()).await
    }

    /// Sends a request to the path that has these segments.
    pub async fn send_to(
        &self,
        method: Method,
        path: impl IntoIterator<Item = &str>,
        body: impl Into<Body>,
    ) -> Result<Response> {
        self.request(method, self.url.join(path), body.into()).await
    }

    async fn request(&self, method: Method, url: Url, body: Body) -> Result<Response> {
        // A body in memory is JSON, and a streamed one is a file.
        let kind = if body.as_bytes().is_some() { "application/json" } else { "application/octet-stream" };
        let request = self.client.request(method, url).header(CONTENT_TYPE, HeaderValue::from_static(kind));
        let response = request.body(body).send().await.map_err(|error| match error.is_connect() {
            true => Error::Unreachable { url: self.url.to_string(), source: error.without_url().into() },
            false => transport(error),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match read_json(response).await {
            Ok(ErrorReply { error }) => error.into(),
            Err(_) => Error::Transport(format!("{} answered {status}", self.url).into()),
        })
    }
}

fn transport(error: reqwest::Error) -> Error {
    Error::Transport(error.into())
}

pub async fn read_json<T: DeserializeOwned>(mut response: Response) -> Result<T> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(transport)? {
        body.extend_from_slice(&chunk);
        if body.len() > JSON_REPLY_BYTES_MAX {
            return Err(Error::BadReply("it is too long".into()));
        }
    }
    serde_json::from_slice(&body).map_err(|error| Error::BadReply(error.into()))
}
