//! The cluster as this node sees it, and its requests to the bucket.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use truenear_cluster::{Cluster, ClusterStatus, Operation};

use super::scrape::Scrape;

#[rustfmt::skip]
pub fn write(scrape: &mut Scrape, cluster: &Cluster) {
    let (Ok(ClusterStatus { node, log, error }), Ok(after)) = (cluster.status(), cluster.checkpoint_after()) else { return };
    let mut it = scrape.labelled(&[]);
    it.gauge("truenear_cluster_is_leader", "1 while this node leads.", (log.leader == Some(node)).into());
    it.gauge("truenear_cluster_has_leader", "1 while this node leads, or is in touch with the leader.", log.leader.is_some().into());
    it.gauge("truenear_cluster_term", "The slot at which the latest leader took over.", log.term as f64);
    it.gauge("truenear_cluster_nodes", "Nodes that are in touch with the leader.", log.members.len() as f64);
    it.gauge("truenear_cluster_applied_slot", "The last slot of the log that this node has applied.", log.applied.slot as f64);
    it.gauge("truenear_cluster_lag_slots", "Slots that this node knows of and has yet to apply.", log.newest.saturating_sub(log.applied.slot) as f64);
    it.gauge("truenear_cluster_stalled", "1 while this node cannot follow the log.", error.is_some().into());
    it.gauge("truenear_cluster_checkpoint_after_seconds", "The age at which the checkpoints are brought up to date.", after.as_secs_f64());
    if log.checkpointed_ms > 0 {
        let age = (SystemTime::UNIX_EPOCH + Duration::from_millis(log.checkpointed_ms)).elapsed().unwrap_or_default();
        it.gauge("truenear_cluster_checkpoint_age_seconds", "Time since the checkpoints were brought up to date.", age.as_secs_f64());
    }
    for (operation, name) in Operation::ALL {
        let Ok(counts) = cluster.request_counts(operation) else { return };
        let mut it = scrape.labelled(&[("operation", name)]);
        it.counter("truenear_bucket_requests_total", "Requests to the cluster's bucket.", counts.requests.load(Relaxed) as f64);
        it.counter("truenear_bucket_errors_total", "Those that failed, after any retries.", counts.errors.load(Relaxed) as f64);
        it.counter("truenear_bucket_bytes_total", "Bytes that they carried.", counts.bytes.load(Relaxed) as f64);
    }
}
