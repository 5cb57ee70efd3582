//! SIGHUP reads the key files and the TLS files again.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tracing::{error, info};
use truenear_client::one_line;
use truenear_guard::Guard;

use super::args::Args;
use super::connection::Protocols;
use super::{access, tls};

/// Keys and the certificate are replaced separately, and each only if all of its files are good.
/// New keys apply from the next request on, and a new certificate from the next connection on.
pub async fn on_each(
    mut hangups: Signal,
    args: Arc<Args>,
    guard: Guard,
    protocols: Arc<Protocols>,
) -> Infallible {
    loop {
        hangups.recv().await;
        info!(signal = "SIGHUP", "reloading the key and certificate files");
        let (args, guard, protocols) = (args.clone(), guard.clone(), protocols.clone());
        // A panic has been printed, and leaves the old settings in place.
        let _ = spawn_blocking(move || reload(&args, &guard, &protocols)).await;
    }
}

fn reload(Args { access, .. }: &Args, guard: &Guard, protocols: &Protocols) {
    if access.api_key_file.is_some() || access.read_only_api_key_file.is_some() {
        match access::read_keys(access) {
            Ok(keys) => {
                let (read_write, read_only) = (keys.read_write.len(), keys.read_only.len());
                *guard.config().keys.write() = keys;
                info!(read_write, read_only, "reloaded the keys");
            }
            Err(cause) => error!(cause = one_line(&*cause), "kept the old keys"),
        }
    }
    match tls::acceptor(access.tls_cert.as_deref(), access.tls_key.as_deref()) {
        Ok(None) => {}
        Ok(acceptor) => {
            *protocols.tls.write() = acceptor;
            info!("reloaded the certificate");
        }
        Err(cause) => error!(cause = one_line(&*cause), "kept the old certificate"),
    }
}
