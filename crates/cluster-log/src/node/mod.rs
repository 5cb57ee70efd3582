//! One member of a cluster. It follows the log, leads when nobody else does, and follows again.

mod create;
mod follow;
mod history;
mod lead;
mod reads;
mod state;
mod writes;

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use self::state::State;
pub use self::writes::{NewPiece, Receipt, Route, Upload, Uploaded};
use crate::env::within;
use crate::{Env, LogError, Member, Position, Replica, Result};

/// A leader answers reads for this long after it last found that nobody had taken over.
const LEASE: Duration = Duration::from_secs(2);
/// Outlasts any lease, unless one clock runs a quarter faster than another.
const LEASE_WAIT: Duration = Duration::from_millis(2500);
/// How often an idle leader looks for a takeover, and a follower hears from its leader or reads the bucket.
const POLL: Duration = Duration::from_millis(500);
/// How often a leader shows in the bucket that it lives.
const BEAT: Duration = Duration::from_millis(1500);
/// A follower that has lost its leader takes over once it has seen no beat for this long.
const SILENCE: Duration = Duration::from_secs(3);
/// The longest that a request waits for a leader, or for this node to catch up. It outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Config {
    /// Where peers reach this node. It is also the node's name.
    pub address: String,
    /// How far back the state can be restored.
    pub history: Duration,
    /// A checkpoint is due after this time, or after this many slots.
    pub checkpoint_after: Duration,
    pub checkpoint_slots: u64,
    /// A larger body goes into a blob.
    pub inline_bytes_max: usize,
}

impl Config {
    pub fn new(address: String) -> Self {
        Self {
            address,
            history: Duration::from_hours(7 * 24),
            checkpoint_after: Duration::from_hours(1),
            checkpoint_slots: 10_000,
            inline_bytes_max: 1 << 20,
        }
    }
}

/// The cluster as one node sees it.
#[derive(Debug, Clone)]
pub struct Status {
    /// `None` unless this node leads, or is in touch with the one that does.
    pub leader: Option<String>,
    pub term: u64,
    pub applied: Position,
    /// The last slot that this node knows of.
    pub newest: u64,
    /// The nodes that are in touch with the leader, and this one.
    pub members: Vec<Member>,
    /// When the checkpoints were last brought up to date, or 0 if this node has yet to hear.
    pub checkpointed_ms: u64,
    /// Why this node cannot follow the log at present.
    pub fault: Option<LogError>,
}

pub struct Node<E> {
    env: E,
    config: Config,
    state: watch::Sender<State>,
    /// Reads that wait to hear which slot they must see.
    questions: Mutex<Vec<oneshot::Sender<Result<u64>>>>,
    has_questions: Notify,
}

impl<E: Env> Node<E> {
    /// It does nothing until [`Self::run`] and [`Self::ask_for_reads`] are polled.
    pub fn new(env: E, config: Config) -> Self {
        let state = watch::Sender::new(State::default());
        Self { env, config, state, questions: Mutex::default(), has_questions: Notify::new() }
    }

    pub fn env(&self) -> &E {
        &self.env
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn address(&self) -> &str {
        &self.config.address
    }

    /// Keeps `replica` up with the log. It holds all up to `applied`, or with `None` must load a checkpoint.
    /// The node's status says so as soon as this is called.
    pub fn run(
        &self,
        replica: &impl Replica,
        applied: Option<Position>,
    ) -> impl Future<Output = Infallible> + Send {
        self.state.send_modify(|state| {
            (state.applied, state.lacks_checkpoint) = (applied.unwrap_or_default(), applied.is_none());
            state.newest = state.applied.slot;
        });
        async move {
            let mut own_term = None;
            loop {
                let takeover = self.follow(replica, &mut own_term).await;
                self.lead(replica, takeover).await;
            }
        }
    }

    pub fn status(&self) -> Status {
        let state = self.state.borrow();
        let own = Member { address: self.address().to_owned(), applied: state.applied.slot };
        let mut members = self.members(&state);
        members.retain(|member| member.address != own.address);
        members.push(own);
        members.sort_by(|a, b| a.address.cmp(&b.address));
        Status {
            leader: state.lead.as_ref().map(|_| self.address().to_owned()).or_else(|| state.leader.clone()),
            term: state.term,
            applied: state.applied,
            newest: state.newest,
            members,
            checkpointed_ms: state.checkpointed_ms,
            fault: state.fault.clone(),
        }
    }

    fn members(&self, state: &State) -> Vec<Member> {
        let Some(lead) = &state.lead else { return state.members.clone() };
        let own = Member { address: self.address().to_owned(), applied: state.applied.slot };
        lead.followers(self.env.now()).chain([own]).collect()
    }

    /// Fails until this node has first caught up, and while its replica cannot take what the log holds. A bucket
    /// that goes down later changes nothing, since local reads go on.
    pub fn ready(&self) -> Result<()> {
        let state = self.state.borrow();
        match &state.fault {
            None | Some(LogError::Bucket(_)) if state.has_caught_up && !state.lacks_checkpoint => Ok(()),
            fault => Err(fault.clone().unwrap_or(LogError::Behind)),
        }
    }

    /// Never leads again. If it leads, it finishes the queued writes and lets another node take over at once.
    /// It goes on following.
    pub async fn hand_over(&self) {
        self.state.send_modify(|state| {
            state.is_stopping = true;
            state.lead.iter_mut().for_each(|lead| lead.proposals = None);
        });
        self.wait(PATIENCE, |state| (!state.is_in_office).then_some(())).await;
    }

    /// The first answer that `test` gives, as the state changes, within `limit`.
    async fn wait<T>(&self, limit: Duration, mut test: impl FnMut(&State) -> Option<T>) -> Option<T> {
        if let Some(found) = test(&self.state.borrow()) {
            return Some(found);
        }
        let (mut changes, mut found) = (self.state.subscribe(), None);
        let waiting = async {
            let is_found = |state: &State| {
                found = test(state);
                found.is_some()
            };
            drop(changes.wait_for(is_found).await);
        };
        within(&self.env, limit, waiting).await;
        found
    }
}
