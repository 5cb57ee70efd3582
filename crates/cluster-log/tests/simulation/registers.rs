//! The replica: registers that keep every value written to them, as collections keep their mutations.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use truenear_cluster_log::{Blob, BlobId, Entry, LogError, Position, Replica, Result, Saved};

use crate::world::Host;

pub const REGISTERS: usize = 2;
/// Each machine holds one, and reads only the parts with its tag.
pub const SHARDS: u32 = 2;

/// What survives a crash.
#[derive(Default)]
pub struct Disk {
    pub values: [Vec<u8>; REGISTERS],
    /// It may lag behind the values.
    pub position: Option<Position>,
}

pub struct Registers {
    pub host: Host,
    pub disk: Arc<Mutex<Disk>>,
    pub writers: [tokio::sync::Mutex<()>; REGISTERS],
}

/// A label says which register gets a value, and how many it had. It also holds the value, for the checks alone.
pub fn label(register: usize, count: usize, value: u8) -> Bytes {
    vec![register as u8, count as u8, value].into()
}

pub fn shard_part(value: u8, tag: u32) -> Bytes {
    vec![value, value, tag as u8].into()
}

impl Registers {
    /// The disk may be slow, or fail.
    pub async fn reach_disk(&self) -> Result<()> {
        let world = &self.host.world;
        if world.strikes(8) {
            world.clock.sleep(world.below(3500)).await;
        }
        if world.strikes(40) { Err(LogError::Replica("the disk failed".into())) } else { Ok(()) }
    }
}

/// A checkpoint's state is a blob of all the values at some time, and the entries since.
#[derive(prost::Message)]
struct State {
    #[prost(message, optional, tag = 1)]
    snapshot: Option<Blob>,
    #[prost(message, repeated, tag = 2)]
    later: Vec<Entry>,
}

impl Replica for Registers {
    async fn load(&self, state: Bytes, position: Position) -> Result<()> {
        let State { snapshot, later } = prost::Message::decode(state).unwrap();
        *self.disk.lock() = Disk::default();
        if let Some(snapshot) = snapshot {
            let bytes = snapshot.read(&self.host).await?;
            let mut lists = bytes.split(|&value| value == 0);
            self.disk.lock().values = std::array::from_fn(|_| lists.next().unwrap().to_vec());
        }
        self.apply(later).await?;
        self.disk.lock().position = Some(position);
        Ok(())
    }

    async fn apply(&self, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            let (register, count) = (entry.label[0] as usize, entry.label[1] as usize);
            let _writer = self.writers[register].lock().await;
            if self.disk.lock().values[register].len() <= count {
                let own = self.host.index as u32 % SHARDS + 1;
                let body = entry.body[0].read(&self.host, |tag| tag == 0 || tag == own).await?;
                let value = body[0];
                assert!(body.len() <= 2 || body == shard_part(value, own), "{body:?} is not the part {own}");
                self.reach_disk().await?;
                self.disk.lock().values[register].push(value);
            }
        }
        Ok(())
    }

    async fn checkpoint(&self, term: u64, previous: Bytes, entries: Vec<Entry>) -> Result<Option<Saved>> {
        if entries.is_empty() {
            return Ok(None);
        }
        let mut state: State = prost::Message::decode(previous).unwrap();
        state.later.extend(entries);
        if state.later.len() > 3 {
            let values = self.disk.lock().values.join(&0).into();
            let snapshot = Blob::write(&self.host, BlobId::new(&self.host, term), values).await?;
            state = State { snapshot: Some(snapshot), later: Vec::new() };
        }
        let blobs = state.later.iter().flat_map(Entry::blobs).chain(&state.snapshot).map(|blob| blob.id);
        Ok(Some(Saved { blobs: blobs.collect(), state: prost::Message::encode_to_vec(&state).into() }))
    }
}
