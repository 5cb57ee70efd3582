//! Reads the key files and the TLS files again, when they change and at SIGHUP.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tracing::{error, info};
use truenear_client::credentials::read_small_file;
use truenear_client::one_line;
use truenear_guard::Guard;

use super::args::{AccessArgs, Args};
use super::connection::Protocols;
use super::{access, tls};

/// Contents are compared, since Kubernetes swaps a link above a mounted Secret, and some mounts report no events.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// What a pair of files holds. One that is not given, or cannot be read, holds nothing.
type Contents = [Option<Vec<u8>>; 2];

fn contents(files: [&Option<PathBuf>; 2]) -> Contents {
    // A pipe, as from `<(command)`, can be read only once.
    files.map(|path| read_small_file(path.as_deref().filter(|path| path.is_file())?).ok())
}

/// The contents of the key files, and of the TLS files.
#[derive(Clone, PartialEq)]
pub struct Files {
    keys: Contents,
    tls: Contents,
}

impl Files {
    /// Read these before the files are first used, so that no change falls between.
    pub fn read(access: &AccessArgs) -> Self {
        Self {
            keys: contents([&access.api_key_file, &access.read_only_api_key_file]),
            tls: contents([&access.tls_cert, &access.tls_key]),
        }
    }
}

/// Keys and the certificate are replaced separately, and each only if all of its files are good.
/// New keys apply from the next request on, and a new certificate from the next connection on.
pub async fn watch(
    mut in_use: Files,
    mut hangups: Signal,
    args: Arc<Args>,
    guard: Guard,
    protocols: Arc<Protocols>,
) -> Infallible {
    let mut last_seen = in_use.clone();
    loop {
        let is_asked = tokio::time::timeout(CHECK_EVERY, hangups.recv()).await.is_ok();
        if is_asked {
            info!(signal = "SIGHUP", "reloading the key and certificate files");
        }
        let reading = args.clone();
        let Ok(seen) = spawn_blocking(move || Files::read(&reading.access)).await else { continue };
        // A change must last for two checks, so that half a file is not taken for a shorter key.
        if std::mem::replace(&mut last_seen, seen.clone()) != seen && !is_asked {
            continue;
        }
        let (keys, tls) = (is_asked || seen.keys != in_use.keys, is_asked || seen.tls != in_use.tls);
        in_use = seen;
        // A panic has been printed, and leaves the old settings in place.
        if keys {
            let (args, guard) = (args.clone(), guard.clone());
            let _ = spawn_blocking(move || reload_keys(&args.access, &guard)).await;
        }
        if tls {
            let (args, protocols) = (args.clone(), protocols.clone());
            let _ = spawn_blocking(move || reload_certificate(&args.access, &protocols)).await;
        }
    }
}

fn reload_keys(access: &AccessArgs, guard: &Guard) {
    if access.api_key_file.is_none() && access.read_only_api_key_file.is_none() {
        return;
    }
    match access::read_keys(access) {
        Ok(keys) => {
            let (read_write, read_only) = (keys.read_write.len(), keys.read_only.len());
            *guard.config().keys.write() = keys;
            info!(read_write, read_only, "reloaded the keys");
        }
        Err(cause) => error!(cause = one_line(&*cause), "kept the old keys"),
    }
}

fn reload_certificate(access: &AccessArgs, protocols: &Protocols) {
    match tls::acceptor(access.tls_cert.as_deref(), access.tls_key.as_deref()) {
        Ok(None) => {}
        Ok(acceptor) => {
            *protocols.tls.write() = acceptor;
            info!("reloaded the certificate");
        }
        Err(cause) => error!(cause = one_line(&*cause), "kept the old certificate"),
    }
}
