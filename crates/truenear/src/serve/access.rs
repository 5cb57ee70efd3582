//! From the settings to the rules that the guard enforces.

use std::time::Duration;

use anyhow::ensure;
use truenear_api::Api;
use truenear_guard::{GuardConfig, Hosts, Keys};

use super::args::{AccessArgs, Args};
use crate::key_file;

/// The keys of the flags, and those that the key files hold now.
pub fn read_keys(access: &AccessArgs) -> anyhow::Result<Keys> {
    let keys = Keys {
        read_write: key_file::read_keys("api-key", &access.api_key, access.api_key_file.as_deref())?,
        read_only: key_file::read_keys(
            "read-only-api-key",
            &access.read_only_api_key,
            access.read_only_api_key_file.as_deref(),
        )?,
    };
    let overlap =
        keys.read_only.iter().any(|key| keys.read_write.iter().any(|other| other.secret == key.secret));
    ensure!(!overlap, "a key given as --read-only-api-key is also an --api-key, so it could write");
    Ok(keys)
}

pub fn guard_config(
    Args { access, limits, log, http, grpc, .. }: &Args,
    api: &Api,
) -> anyhow::Result<GuardConfig> {
    let keys = read_keys(access)?;
    let exposed = [http, grpc].into_iter().find(|address| !address.ip().to_canonical().is_loopback());
    if let Some(address) = exposed {
        ensure!(
            access.allow_anonymous || !keys.is_empty(),
            "anyone who can reach {address} could read and write; give --api-key, or else --allow-anonymous"
        );
    }
    ensure!(
        !keys.is_empty() || !access.allow_origin.iter().any(|origin| origin == "*"),
        "with --allow-origin '*' any web page could read and write; give --api-key, or list the origins"
    );
    Ok(GuardConfig {
        keys: keys.into(),
        engine: api.unrestricted_engine().clone(),
        cluster: api.cluster().cloned(),
        requests_per_second: limits.requests_per_second,
        open_metrics: access.open_metrics,
        hosts: Hosts { private: exposed.is_some(), listed: access.allow_host.clone() },
        origins: access.allow_origin.clone(),
        requests_max: limits.requests_max,
        bytes_max: limits.body_bytes(),
        work_bytes_max: limits.work_bytes(),
        client_timeout: Duration::from_secs(limits.client_timeout_seconds),
        access_log: log.access_log,
    })
}
