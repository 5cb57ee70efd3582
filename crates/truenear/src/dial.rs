//! Reaching a running server, in the clear or over TLS.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::options::check_key;
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct ServerUrl {
    pub secure: bool,
    /// An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
}

impl ServerUrl {
    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |url: Uri| {
            let secure =
                [false, true][["http", "https"].iter().position(|&it| Some(it) == url.scheme_str())?];
            let (authority, host) = (url.authority()?.as_str(), url.host()?);
            let port = match authority.strip_prefix(host)? {
                "" if secure => 443,
                "" => 80,
                _ => url.port_u16()?,
            };
            (url.path() == "/" && url.query().is_none()).then(|| Self { secure, host: host.to_owned(), port })
        };
        text.parse().ok().and_then(read).ok_or("expected http://host:port or https://host:port")
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.secure { "https" } else { "http" }, self.authority())
    }
}

#[derive(Clone, Default, clap::Args)]
pub struct Credentials {
    /// The server's API key
    #[arg(long, global = true, env = "TRUENEAR_API_KEY", value_name = "KEY")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    api_key: Option<String>,
    /// For https: the PEM certificates to trust, in place of the system's
    #[arg(long, global = true, env = "TRUENEAR_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("ca_cert", &self.ca_cert).finish_non_exhaustive()
    }
}

impl Credentials {
    /// The value of the `Authorization` header.
    pub fn authorization(&self) -> anyhow::Result<Option<HeaderValue>> {
        let Some(key) = &self.api_key else { return Ok(None) };
        check_key(key).context("--api-key")?;
        let mut value = HeaderValue::try_from(format!("Bearer {key}"))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    /// `protocol` is the one to ask for over TLS.
    pub fn dialer(&self, url: &ServerUrl, protocol: &[u8]) -> anyhow::Result<Dialer> {
        let tls = url.secure.then(|| tls::connector(self.ca_cert.as_deref(), protocol)).transpose()?;
        Ok(Dialer { url: url.clone(), tls })
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

#[derive(Clone)]
pub struct Dialer {
    pub url: ServerUrl,
    pub tls: Option<TlsConnector>,
}

impl Dialer {
    pub async fn dial(&self) -> anyhow::Result<TokioIo<Box<dyn Stream>>> {
        let connected = async { timeout(CONNECT_TIMEOUT, self.connect()).await? }.await;
        connected.map(TokioIo::new).with_context(|| format!("cannot reach a server at {}", self.url))
    }

    async fn connect(&self) -> anyhow::Result<Box<dyn Stream>> {
        let host = self.url.host.trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, self.url.port)).await?;
        stream.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(host.to_owned().try_into()?, stream).await?),
            None => Box::new(stream),
        })
    }
}
