//! The REST client behind the commands that talk to a running server.

use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::body::Body;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const JSON_REPLY_BYTES_MAX: usize = 1 << 20;

#[derive(Debug, Clone, clap::Args)]
pub struct ClientOptions {
    /// The server's HTTP address
    #[arg(long, global = true, env = "TRUENEAR_URL", default_value = "http://127.0.0.1:6333")]
    #[arg(value_name = "URL", value_parser = parse_url)]
    url: HostAndPort,
}

#[derive(Debug, Clone)]
struct HostAndPort(String);

fn parse_url(text: &str) -> Result<HostAndPort, &'static str> {
    let url = text.parse::<Uri>().ok();
    let url =
        url.filter(|url| url.scheme_str() == Some("http") && url.path() == "/" && url.query().is_none());
    let authority = url.as_ref().and_then(Uri::authority).ok_or("expected http://host:port")?;
    let port = if authority.as_str() == authority.host() { ":80" } else { "" };
    Ok(HostAndPort(format!("{authority}{port}")))
}

#[derive(Deserialize)]
struct ErrorReply {
    error: Refusal,
}

#[derive(Deserialize)]
struct Refusal {
    code: String,
    message: String,
}

impl ClientOptions {
    /// Sends one request to `/v1/collections/{collection}{route}`. A refusal becomes the error.
    pub async fn send(
        &self,
        method: Method,
        collection: &str,
        route: &str,
        body: Body,
    ) -> anyhow::Result<Response<Incoming>> {
        truenear_core::check_name("collection", collection)?;
        let HostAndPort(server) = &self.url;
        let request = Request::builder()
            .method(method)
            .uri(format!("/v1/collections/{}{route}", utf8_percent_encode(collection, NON_ALPHANUMERIC)))
            .header(header::HOST, server)
            .body(body)?;
        let connecting = async { timeout(CONNECT_TIMEOUT, TcpStream::connect(server)).await? };
        let stream = connecting.await.with_context(|| format!("cannot reach a server at http://{server}"))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = sender
            .send_request(request)
            .await
            .with_context(|| format!("the request to http://{server} failed"))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match read_json(response).await {
            Ok(ErrorReply { error: Refusal { code, message } }) => anyhow!("{message} ({code})"),
            Err(_) => anyhow!("http://{server} answered {status}"),
        })
    }
}

pub async fn read_json<T: DeserializeOwned>(response: Response<Incoming>) -> anyhow::Result<T> {
    let body = Limited::new(response.into_body(), JSON_REPLY_BYTES_MAX).collect().await;
    let body = body.map_err(anyhow::Error::from_boxed).context("cannot read the server's reply")?.to_bytes();
    serde_json::from_slice(&body).context("the reply is not one that Truenear gives")
}
