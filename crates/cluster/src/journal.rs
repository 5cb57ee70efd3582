//! The log, as the leader's engine writes to it.

use std::slice;
use std::sync::Arc;

use truenear_cluster_log::{self as log, NewPiece, Node, Uploaded};
use truenear_core::{Mutation, PointBatch};
use truenear_engine::{Beginning, Decision, Journal, Receipt, Result, StagedRestore, Staging, Upload};
use truenear_store::{
    Change, CollectionChange, CollectionId, PartSink, Slices, Snapshot, divide_mutations, encode_mutations,
};

use crate::bucket::Bucket;
use crate::checkpoint::history;
use crate::error::refusal;
use crate::runtime::RUNTIME;
use crate::streams::{upload, upload_parts};

pub(crate) struct LogJournal(pub Arc<Node<Bucket>>);

/// What the ids of the jobs of the node at `address` begin with.
pub(crate) fn job_prefix(address: &str) -> String {
    format!("{:08x}", crc32fast::hash(address.as_bytes()))
}

fn wait_for(committing: impl Future<Output = log::Result<log::Receipt>>) -> Result<Receipt> {
    let receipt = RUNTIME.block_on(committing).map_err(refusal)?;
    Ok(Box::new(|| receipt.applied()))
}

impl LogJournal {
    /// Unless it fits a slot, which every node gets whole, a sharded collection's piece is divided.
    fn piece(&self, mutations: &[Mutation], shards: Option<usize>) -> NewPiece {
        let dense_bytes = |mutation: &Mutation| match mutation {
            Mutation::Upsert(PointBatch { vectors, .. }) | Mutation::SetVectors { vectors, .. } => {
                vectors.iter().map(|field| field.matrix.bytes().len()).sum()
            }
            _ => 0,
        };
        let is_large =
            mutations.iter().map(dense_bytes).sum::<usize>() > self.0.config().inline_bytes_max / 2;
        match shards.filter(|_| is_large) {
            Some(shards) => NewPiece::Parts(divide_mutations(mutations, shards)),
            None => NewPiece::Bytes(encode_mutations(mutations)),
        }
    }

    /// The mutations that went ahead are a piece each, and so is each run of those between them.
    fn pieces(
        &self,
        change: &Change,
        uploaded: Vec<(usize, Uploaded)>,
        shards: Option<usize>,
    ) -> Vec<NewPiece> {
        let Change::Collection { change: CollectionChange::Points { mutations, .. }, .. } = change else {
            return vec![NewPiece::Bytes(change.body())];
        };
        let run = |run: &[Mutation]| (!run.is_empty()).then(|| self.piece(run, shards));
        let (mut pieces, mut next) = (Vec::new(), 0);
        for (at, uploaded) in uploaded {
            pieces.extend(run(&mutations[next..at]).into_iter().chain([NewPiece::Uploaded(uploaded)]));
            next = at + 1;
        }
        pieces.extend(run(&mutations[next..]));
        pieces
    }
}

fn staged(node: Arc<Node<Bucket>>, snapshot: Uploaded) -> StagedRestore {
    Box::new(move |change| wait_for(node.commit(change.label(), vec![NewPiece::Uploaded(snapshot)])))
}

impl Journal for LogJournal {
    fn propose(&self, change: &Change, uploaded: Vec<(usize, Uploaded)>, shards: Option<usize>) -> Decision {
        let (node, label, body) = (self.0.clone(), change.label(), self.pieces(change, uploaded, shards));
        let committing = RUNTIME.spawn(async move { node.commit(label, body).await });
        Box::new(|| wait_for(async { committing.await.expect("a commit panicked") }))
    }

    fn upload(&self, mutation: &Mutation, shards: Option<usize>) -> Option<Upload> {
        let (node, body, upload) =
            (self.0.clone(), self.piece(slice::from_ref(mutation), shards), Upload::default());
        let outcome = upload.clone();
        RUNTIME.spawn(async move { drop(outcome.set(node.upload(body).await.map_err(refusal))) });
        Some(upload)
    }

    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore> {
        let (node, begun) = (self.0.clone(), self.0.begin_upload().map_err(refusal)?);
        let blob = RUNTIME.block_on(upload(node.env(), begun.id, snapshot)).map_err(refusal)?;
        Ok(staged(node, begun.finish(blob)))
    }

    fn stage_parts(&self) -> Result<(PartSink<'static>, Staging)> {
        let (node, begun) = (self.0.clone(), self.0.begin_upload().map_err(refusal)?);
        let (sink, uploading) = upload_parts(node.env().clone(), begun.id);
        let uploading = RUNTIME.spawn(uploading);
        let finish = move || {
            let blob = RUNTIME.block_on(uploading).expect("an upload panicked").map_err(refusal)?;
            Ok(staged(node, begun.finish(blob)))
        };
        Ok((sink, Box::new(finish)))
    }

    fn history(&self, id: CollectionId, slices: Slices) -> Result<Beginning> {
        RUNTIME.block_on(history::open(self.0.env().clone(), id, slices)).map_err(refusal)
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
