//! `truenear health`: a readiness probe for images that have no HTTP client. It reads the server's own
//! settings, so that it follows a changed port or TLS.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use hyper::Request;

use crate::client::exchange;
use crate::dial::{Dialer, ServerUrl};
use crate::{serve, tls};

const PATIENCE: Duration = Duration::from_secs(5);

pub fn run(args: serve::Args) -> anyhow::Result<()> {
    let args = serve::config::apply(args)?;
    let host = match args.http {
        SocketAddr::V4(address) if address.ip().is_unspecified() => "127.0.0.1".to_owned(),
        SocketAddr::V6(address) if address.ip().is_unspecified() => "[::1]".to_owned(),
        SocketAddr::V4(address) => address.ip().to_string(),
        SocketAddr::V6(address) => format!("[{}]", address.ip()),
    };
    let url = ServerUrl { secure: args.access.tls_cert.is_some(), host, port: args.http.port() };
    let dialer = Dialer { tls: url.secure.then(tls::probing_connector).transpose()?, url };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let probe = exchange(&dialer, Request::get("/readyz").body(Body::empty())?);
        tokio::time::timeout(PATIENCE, probe).await.context("the server did not answer")?.map(drop)
    })
}
