//! The log, as the leader's engine writes to it.

use std::slice;
use std::sync::Arc;

use truenear_cluster_log::{self as log, NewPiece, Node, Uploaded};
use truenear_core::Mutation;
use truenear_engine::{Decision, Journal, Receipt, Result, StagedRestore, Upload};
use truenear_store::{Change, CollectionChange, Snapshot, encode_mutations};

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

/// The mutations that went ahead are a piece each, and so is each run of those between them.
fn pieces(change: &Change, uploaded: Vec<(usize, Uploaded)>) -> Vec<NewPiece> {
    let Change::Collection { change: CollectionChange::Points { mutations, .. }, .. } = change else {
        return vec![NewPiece::Bytes(change.body())];
    };
    let run = |run: &[Mutation]| (!run.is_empty()).then(|| NewPiece::Bytes(encode_mutations(run)));
    let (mut pieces, mut next) = (Vec::new(), 0);
    for (at, uploaded) in uploaded {
        pieces.extend(run(&mutations[next..at]).into_iter().chain([NewPiece::Uploaded(uploaded)]));
        next = at + 1;
    }
    pieces.extend(run(&mutations[next..]));
    pieces
}

impl Journal for LogJournal {
    fn propose(&self, change: &Change, uploaded: Vec<(usize, Uploaded)>) -> Decision {
        let (node, label, body) = (self.0.clone(), change.label(), pieces(change, uploaded));
        let committing = RUNTIME.spawn(async move { node.commit(label, body).await });
        Box::new(|| wait_for(async { committing.await.expect("a commit panicked") }))
    }

    fn upload(&self, mutation: &Mutation) -> Option<Upload> {
        let (node, body, upload) =
            (self.0.clone(), encode_mutations(slice::from_ref(mutation)), Upload::default());
        let outcome = upload.clone();
        RUNTIME.spawn(async move { drop(outcome.set(node.upload(body).await.map_err(refusal))) });
        Some(upload)
    }

    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore> {
        let (node, begun) = (self.0.clone(), self.0.begin_upload().map_err(refusal)?);
        let blob = RUNTIME.block_on(upload(node.env(), begun.id, snapshot)).map_err(refusal)?;
        let body = vec![NewPiece::Uploaded(begun.finish(blob))];
        Ok(Box::new(move |change| wait_for(node.commit(change.label(), body))))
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
