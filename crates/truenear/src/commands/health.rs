//! `truenear health`: a readiness probe for images that have no HTTP client. It reads the server's own
//! settings, so that it follows a changed port or TLS.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::Context;
use truenear_client::Rest;

use crate::serve;

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(args: serve::Args) -> anyhow::Result<()> {
    let serve::Args { http: mut address, access, .. } = serve::config::apply(args)?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let scheme = if access.tls_cert.is_some() { "https" } else { "http" };
    let server = Rest::unverified(&format!("{scheme}://{address}").parse().map_err(anyhow::Error::msg)?)?;
    super::run(async |_| {
        tokio::time::timeout(TIMEOUT, server.ready()).await.context("the server did not answer")??;
        Ok(None)
    })
}
