//! From the settings to the rules that the guard enforces.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use truenear_client::credentials::{check_key, read_small_file};
use truenear_guard::{GuardConfig, Hosts, Keys};

use super::args::{AccessArgs, Args};

/// The keys of the flags, and those that the key files hold now.
pub fn read_keys(access: &AccessArgs) -> anyhow::Result<Keys> {
    let keys = Keys {
        read_write: keys("api-key", &access.api_key, access.api_key_file.as_deref())?,
        read_only: keys(
            "read-only-api-key",
            &access.read_only_api_key,
            access.read_only_api_key_file.as_deref(),
        )?,
    };
    let overlap = keys.read_only.iter().any(|key| keys.read_write.contains(key));
    ensure!(!overlap, "a key given as --read-only-api-key is also an --api-key, so it could write");
    Ok(keys)
}

pub fn guard_config(Args { access, limits, log, http, grpc, .. }: &Args) -> anyhow::Result<GuardConfig> {
    let keys = read_keys(access)?;
    let exposed = [http, grpc].into_iter().find(|address| !address.ip().to_canonical().is_loopback());
    if let Some(address) = exposed {
        ensure!(
            access.allow_anonymous || !keys.is_empty(),
            "anyone who can reach {address} could read and write; give --api-key, or else --allow-anonymous"
        );
    }
    Ok(GuardConfig {
        keys: keys.into(),
        open_metrics: access.open_metrics,
        hosts: Hosts { private: exposed.is_some(), listed: access.allow_host.clone() },
        requests_max: limits.requests_max,
        bytes_max: limits.body_bytes(),
        work_bytes_max: limits.work_bytes(),
        client_timeout: Duration::from_secs(limits.client_timeout_seconds),
        access_log: log.access_log,
    })
}

/// An empty key or file is an error, so that a secret that failed to arrive cannot leave the server open.
fn keys(flag: &str, given: &[String], file: Option<&Path>) -> anyhow::Result<Vec<String>> {
    given.iter().try_for_each(|key| check_key(key)).with_context(|| format!("--{flag}"))?;
    let read = |path| key_file(path).with_context(|| format!("in {} (--{flag}-file)", path.display()));
    Ok([given.to_vec(), file.map(read).transpose()?.unwrap_or_default()].concat())
}

fn key_file(path: &Path) -> anyhow::Result<Vec<String>> {
    let bytes = read_small_file(path)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let checked = |(number, key): (usize, &str)| {
        check_key(key).map(|()| key.to_owned()).context(format!("line {number}"))
    };
    let keys = lines.map(checked).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), "it holds no key");
    Ok(keys)
}
