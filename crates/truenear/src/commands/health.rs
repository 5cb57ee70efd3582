//! `truenear health`: a readiness probe for images that have no HTTP client. It reads the server's own
//! settings, so that it follows a changed port or TLS.

use std::time::Duration;

use anyhow::Context;
use truenear_client::Rest;

use crate::serve;

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(args: serve::Args) -> anyhow::Result<()> {
    let serve::Args { http, access, .. } = serve::config::apply(args)?;
    let server = Rest::unverified(&access.local_url(http).parse().map_err(anyhow::Error::msg)?)?;
    super::run(async |_| {
        tokio::time::timeout(TIMEOUT, server.ready()).await.context("the server did not answer")??;
        Ok(None)
    })
}
