//! Reads the log's slots in order, and checks that each follows the one before.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::slot::SealedSlot;
use crate::{Env, Head, Key, LogError, Position, Result, Rule};

/// The most slots that are asked for at once.
const WINDOW_MAX: u64 = 32;

pub(crate) struct Reader {
    pub last: Arc<SealedSlot>,
    /// Doubles while there are slots, so that a poll of an idle log asks for one.
    window: u64,
}

pub(crate) struct Batch {
    pub slots: Vec<Arc<SealedSlot>>,
    /// No slot followed these when the read began.
    pub is_end: bool,
}

impl Reader {
    /// A reader of the slots after `position`.
    pub async fn open(env: &impl Env, position: Position) -> Result<Self> {
        if position.slot == 0 {
            return Ok(Self { last: Arc::new(SealedSlot::beginning()), window: 1 });
        }
        let key = Key::Slot(position.slot);
        let found = env.get(key).await?.map(|object| SealedSlot::read(position.slot, object.bytes));
        match found.transpose()?.filter(|last| last.position() == position) {
            Some(last) => Ok(Self { last: Arc::new(last), window: 1 }),
            None => {
                Head::check_kept(env, position.slot).await?;
                Err(LogError::Forked(key))
            }
        }
    }

    pub fn number(&self) -> u64 {
        self.last.slot.number
    }

    /// Takes the next slot from the leader.
    pub fn accept(&mut self, bytes: Bytes) -> Result<Arc<SealedSlot>> {
        let next = SealedSlot::read(self.number() + 1, bytes)?;
        check_follows(&self.last, &next)?;
        self.last = Arc::new(next);
        Ok(self.last.clone())
    }

    /// Reads some slots from the bucket, up to `last` at most.
    pub async fn read(&mut self, env: &impl Env, last: u64) -> Result<Batch> {
        let numbers = self.number() + 1..=last.min(self.number() + self.window);
        let objects = try_join_all(numbers.clone().map(|number| env.get(Key::Slot(number)))).await?;
        let (mut slots, mut missing) = (Vec::new(), None);
        for (number, object) in numbers.zip(objects) {
            let Some(object) = object else {
                missing = Some(number);
                break;
            };
            slots.push(Arc::new(SealedSlot::read(number, object.bytes)?));
        }
        // Below the floor, a slot may have been deleted, and a takeover may be one that came too late.
        let takeover = slots.iter().find(|sealed| sealed.slot.is_takeover()).map(|sealed| sealed.slot.number);
        if let Some(number) = takeover.or(missing).filter(|_| env.keeps(Rule::CheckWhatIsRead)) {
            Head::check_kept(env, number).await?;
        }
        let last =
            slots.iter().try_fold(&self.last, |last, next| check_follows(last, next).map(|()| next))?;
        self.last = last.clone();
        self.window = if missing.is_some() { 1 } else { WINDOW_MAX.min(2 * self.window) };
        Ok(Batch { slots, is_end: missing.is_some() })
    }

    /// Reads some of the slots up to `last`, which is known to exist. Gives none once it has read that.
    pub async fn read_known(&mut self, env: &impl Env, last: u64) -> Result<Vec<Arc<SealedSlot>>> {
        match self.read(env, last).await? {
            Batch { is_end: true, .. } => {
                Err(LogError::damaged(Key::Slot(self.number() + 1), "it is missing"))
            }
            Batch { slots, .. } => Ok(slots),
        }
    }
}

impl Position {
    /// Whether the kept log still has this very slot.
    pub async fn is_in_log(self, env: &impl Env) -> Result<bool> {
        match Reader::open(env, self).await {
            Err(error @ LogError::Bucket(_)) => Err(error),
            opened => Ok(opened.is_ok()),
        }
    }
}

fn check_follows(last: &SealedSlot, next: &SealedSlot) -> Result<()> {
    if next.slot.previous == last.position().checksum {
        return Ok(());
    }
    Err(LogError::Forked(Key::Slot(last.slot.number)))
}

/// The number of the log's last slot, at some moment during the call. `known` is that of any slot.
pub(crate) async fn find_end(env: &impl Env, mut known: u64) -> Result<u64> {
    loop {
        while env.get(Key::Slot(known + 1)).await?.is_some() {
            known += 1;
        }
        let head = Head::read(env).await?;
        if head.floor() <= known + 1 || !env.keeps(Rule::CheckWhatIsRead) {
            return Ok(known);
        }
        known = head.latest().position.slot;
    }
}
