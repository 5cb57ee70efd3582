//! The log, as the leader's engine writes to it.

use std::sync::Arc;

use truenear_cluster_log::{self as log, Node};
use truenear_engine::{Journal, Receipt, Result, StagedRestore};
use truenear_store::{Change, Snapshot};

use crate::bucket::Bucket;
use crate::error::refusal;
use crate::runtime::RUNTIME;
use crate::streams::upload;

pub(crate) struct LogJournal(pub Arc<Node<Bucket>>);

/// What the ids of the jobs of the node at `address` begin with.
pub(crate) fn job_prefix(address: &str) -> String {
    format!("{:08x}", crc32fast::hash(address.as_bytes()))
}

fn wait_for(committing: impl Future<Output = log::Result<log::Receipt>>) -> Result<Receipt> {
    let receipt = RUNTIME.block_on(committing).map_err(refusal)?;
    Ok(Box::new(|| receipt.applied()))
}

impl Journal for LogJournal {
    fn commit(&self, change: &Change) -> Result<Receipt> {
        wait_for(self.0.commit(change.label(), change.body()))
    }

    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore> {
        let (node, begun) = (self.0.clone(), self.0.begin_upload().map_err(refusal)?);
        let blob = RUNTIME.block_on(upload(node.env(), begun.id, snapshot)).map_err(refusal)?;
        Ok(Box::new(move |change| wait_for(node.commit_uploaded(change.label(), blob, begun))))
    }

    fn confirm(&self) -> Result<()> {
        RUNTIME.block_on(self.0.confirm()).map_err(refusal)
    }

    fn ready(&self) -> Result<()> {
        self.0.ready().map_err(refusal)
    }

    fn job_prefix(&self) -> String {
        job_prefix(self.0.address())
    }
}
