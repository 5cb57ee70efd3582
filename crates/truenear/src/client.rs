//! The REST client behind the commands that talk to a running server.

use anyhow::{Context, anyhow};
use axum::body::Body;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::{Method, Request, Response, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use truenear_core::Code;

use crate::dial::{Credentials, Dialer, ServerUrl};
use crate::tls;

const JSON_REPLY_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, clap::Args)]
pub struct ClientOptions {
    /// The server's HTTP address
    #[arg(long, global = true, env = "TRUENEAR_URL", default_value = "http://127.0.0.1:6333")]
    url: ServerUrl,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(Deserialize)]
struct ErrorReply {
    error: Refusal,
}

/// The server's own account of why it did not do something.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn has_code(error: &anyhow::Error, code: Code) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.code == code.as_str())
    }
}

impl ClientOptions {
    pub fn server(&self) -> anyhow::Result<Server> {
        Ok(Server {
            key: self.credentials.authorization()?,
            dialer: self.credentials.dialer(&self.url, tls::HTTP_1)?,
        })
    }
}

/// How to reach a server. Each request has a connection of its own, and a refusal becomes its error.
#[derive(Clone)]
pub struct Server {
    dialer: Dialer,
    key: Option<HeaderValue>,
}

impl Server {
    /// Sends a request to `/v1/collections/{collection}{route}`.
    pub async fn send_to(
        &self,
        method: Method,
        collection: &str,
        route: &str,
        body: Body,
    ) -> anyhow::Result<Response<Incoming>> {
        truenear_core::check_name("collection", collection)?;
        let path = format!("/v1/collections/{}{route}", utf8_percent_encode(collection, NON_ALPHANUMERIC));
        self.send(Request::builder().method(method).uri(path).body(body)?).await
    }

    pub async fn send(&self, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        request.headers_mut().extend(self.key.clone().map(|key| (header::AUTHORIZATION, key)));
        exchange(&self.dialer, request).await
    }
}

/// Sends one request on a connection of its own. A refusal becomes the error.
pub async fn exchange(dialer: &Dialer, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
    let server = &dialer.url;
    request.headers_mut().insert(header::HOST, server.authority().parse()?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(dialer.dial().await?).await?;
    tokio::spawn(connection);
    let response =
        sender.send_request(request).await.with_context(|| format!("the request to {server} failed"))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    Err(match read_json(response).await {
        Ok(ErrorReply { error }) => error.into(),
        Err(_) => anyhow!("{server} answered {status}"),
    })
}

pub async fn read_json<T: DeserializeOwned>(response: Response<Incoming>) -> anyhow::Result<T> {
    let body = Limited::new(response.into_body(), JSON_REPLY_BYTES_MAX).collect().await;
    let body = body.map_err(anyhow::Error::from_boxed).context("cannot read the server's reply")?.to_bytes();
    serde_json::from_slice(&body).context("the reply is not one that Truenear gives")
}
