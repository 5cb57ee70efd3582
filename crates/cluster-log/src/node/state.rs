//! What a node's loops and its requests share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::LEASE;
use super::writes::Proposal;
use crate::slot::SealedSlot;
use crate::{BlobId, LogError, Member, Position};

/// Applied slots stay in memory for followers, up to this many and this size.
const RECENT_SLOTS_MAX: usize = 1024;
const RECENT_BYTES_MAX: usize = 64 << 20;
/// One reply takes no further slot past this size.
const REPLY_BYTES_MAX: usize = 8 << 20;
/// A follower that has not asked for this long is no longer listed.
const MEMBER_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct State {
    /// The replica holds this slot and all before it.
    pub applied: Position,
    /// The last slot that is known to be committed.
    pub newest: u64,
    pub term: u64,
    /// The leader, while it is another node and answers.
    pub leader: Option<String>,
    pub members: Vec<Member>,
    pub checkpointed_ms: u64,
    pub lead: Option<Lead>,
    pub fault: Option<LogError>,
    /// The replica holds no whole state.
    pub lacks_checkpoint: bool,
    pub has_caught_up: bool,
    pub is_stopping: bool,
    /// From a takeover until its handover has been logged or given up.
    pub is_in_office: bool,
}

pub(super) struct Lead {
    /// `None` once it takes no more.
    pub proposals: Option<mpsc::UnboundedSender<Proposal>>,
    /// Nobody had taken over at this time.
    pub confirmed_at: Duration,
    /// That of the last committed slot.
    pub time_ms: u64,
    /// Committed slots that the replica has yet to apply wholly, oldest first.
    pub unapplied: VecDeque<Unapplied>,
    /// Blobs that a slot may be about to name.
    pub uploads: Arc<Mutex<BTreeSet<BlobId>>>,
    recent: VecDeque<Arc<SealedSlot>>,
    recent_bytes: usize,
    /// By address: the slot that it has applied, and when it said so.
    followers: BTreeMap<String, (u64, Duration)>,
}

pub(super) struct Unapplied {
    pub sealed: Arc<SealedSlot>,
    /// When its PUT began.
    pub sent_at: Duration,
    /// Entries that are still being applied.
    pub receipts: usize,
    pub has_failed: bool,
}

impl Lead {
    pub fn new(
        proposals: mpsc::UnboundedSender<Proposal>,
        takeover: Arc<SealedSlot>,
        sent_at: Duration,
    ) -> Self {
        Self {
            proposals: Some(proposals),
            confirmed_at: sent_at,
            time_ms: takeover.slot.time_ms,
            unapplied: VecDeque::new(),
            uploads: Arc::default(),
            recent_bytes: takeover.bytes.len(),
            recent: [takeover].into(),
            followers: BTreeMap::new(),
        }
    }

    /// Whether this node's state may answer a read. Another node may apply a slot that it found in the bucket
    /// once a lease has passed, so the lease also ends if a slot takes that long to be applied here.
    pub fn has_lease(&self, now: Duration) -> bool {
        now < self.unapplied.front().map_or(self.confirmed_at, |oldest| oldest.sent_at) + LEASE
    }

    pub fn hear_from(&mut self, Member { address, applied }: Member, now: Duration) {
        self.followers.retain(|_, &mut (_, heard_at)| now < heard_at + MEMBER_TIME);
        self.followers.insert(address, (applied, now));
    }

    pub fn followers(&self, now: Duration) -> impl Iterator<Item = Member> {
        let live = self.followers.iter().filter(move |(_, (_, heard_at))| now < *heard_at + MEMBER_TIME);
        live.map(|(address, &(applied, _))| Member { address: address.clone(), applied })
    }

    /// The objects of the applied slots that follow `after`. None, if the first is no longer in memory.
    pub fn slots_after(&self, after: u64) -> Vec<Bytes> {
        let first = self.recent.front().and_then(|oldest| (after + 1).checked_sub(oldest.slot.number));
        let mut bytes = 0;
        let fits = |sealed: &&Arc<SealedSlot>| {
            let had_room = bytes < REPLY_BYTES_MAX;
            bytes += sealed.bytes.len();
            had_room
        };
        let later = self.recent.iter().skip(first.map_or(usize::MAX, |first| first as usize));
        later.take_while(fits).map(|sealed| sealed.bytes.clone()).collect()
    }
}

impl State {
    /// Counts one entry of a slot as applied. After a failure the leader takes no more proposals, since they
    /// would be made from a state that lacks the entry.
    pub fn finish_entry(&mut self, slot: u64, is_applied: bool) {
        let lead = self.lead.as_mut().expect("a leader outlives its receipts");
        let unapplied = lead.unapplied.iter_mut().find(|one| one.sealed.slot.number == slot);
        let unapplied = unapplied.expect("a slot outlives its receipts");
        unapplied.receipts -= 1;
        if !is_applied {
            (unapplied.has_failed, lead.proposals) = (true, None);
        }
        while let Some(done) = lead.unapplied.pop_front_if(|one| one.receipts == 0 && !one.has_failed) {
            self.applied = done.sealed.position();
            lead.recent_bytes += done.sealed.bytes.len();
            lead.recent.push_back(done.sealed);
        }
        while lead.recent.len() > RECENT_SLOTS_MAX || lead.recent_bytes > RECENT_BYTES_MAX {
            lead.recent_bytes -= lead.recent.pop_front().map_or(0, |oldest| oldest.bytes.len());
        }
    }
}
