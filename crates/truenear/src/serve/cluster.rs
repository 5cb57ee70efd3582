//! From the settings to those of a cluster's node.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Context;
use truenear_client::credentials::{parse_certificates, read_small_file};
use truenear_cluster::ClusterConfig;

use super::Args;

/// `None` for a lone server. `grpc` is the address that the gRPC port got.
pub fn config(
    Args { cluster, access, .. }: &Args,
    grpc: SocketAddr,
) -> anyhow::Result<Option<ClusterConfig>> {
    let Some(bucket) = cluster.bucket.clone() else { return Ok(None) };
    let trusted = access.tls_cert.as_ref().map(|own| {
        let path = cluster.peer_ca_cert.as_ref().unwrap_or(own);
        let pem = read_small_file(path).and_then(|pem| parse_certificates(&pem).map(|_| pem));
        pem.with_context(|| format!("in {} (--peer-ca-cert)", path.display()))
    });
    Ok(Some(ClusterConfig {
        bucket,
        address: cluster.advertise.clone().unwrap_or_else(|| own_address(grpc)),
        history: cluster.history,
        checkpoint_after: cluster.checkpoint_after,
        trusted: trusted.transpose()?,
    }))
}

/// A port on all addresses is reached at the one that the host's name has. A container's name is often known only to
/// itself, so the name is used only if it leads to nothing but loopback.
fn own_address(grpc: SocketAddr) -> String {
    if !grpc.ip().is_unspecified() {
        return grpc.to_string();
    }
    let name = format!("{}:{}", sysinfo::System::host_name().unwrap_or_default(), grpc.port());
    let mut addresses = name.to_socket_addrs().into_iter().flatten();
    let found =
        addresses.find(|address| !address.ip().is_loopback() && (grpc.is_ipv6() || address.is_ipv4()));
    found.map_or(name, |address| address.to_string())
}
