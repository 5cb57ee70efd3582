//! A simulated file: what reads see, what is on the disk, and the writes in between.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};

/// Bytes followed by zeros, so that a large reserve costs no memory.
#[derive(Clone, Default)]
pub(super) struct Content {
    bytes: Vec<u8>,
    pub size: usize,
}

impl Content {
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(self.size.saturating_sub(offset));
        let stored = self.bytes.get(offset..).unwrap_or_default();
        let (front, zeros) = buffer[..count].split_at_mut(count.min(stored.len()));
        front.copy_from_slice(&stored[..front.len()]);
        zeros.fill(0);
        count
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(bytes);
        self.size = self.size.max(end);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { offset, bytes } => self.write(*offset, bytes),
            Change::Resize(size) => {
                self.bytes.truncate(*size);
                self.size = *size;
            }
        }
    }

    /// Applies any pieces of a write. The file may have grown all the same, over garbage.
    fn tear(&mut self, offset: usize, bytes: &[u8], rng: &mut StdRng) {
        let end = offset + bytes.len();
        if end > self.size && rng.random() {
            let mut garbage = vec![0; end - self.size];
            rng.fill_bytes(&mut garbage);
            self.write(self.size, &garbage);
        }
        let mut start = 0;
        while start < bytes.len() {
            let stop = rng.random_range(start + 1..=bytes.len());
            if rng.random() {
                self.write(offset + start, &bytes[start..stop]);
            }
            start = stop;
        }
    }
}

#[derive(Clone)]
pub(super) enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

#[derive(Clone, Default)]
pub(super) struct SimContent {
    pub cached: Content,
    durable: Content,
    unsynced: Vec<Change>,
}

impl SimContent {
    pub fn change(&mut self, change: Change) {
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
        self.durable.apply(&Change::Resize(self.cached.size));
    }

    /// Keeps, tears or loses each unsynced change, in any order. Reads go on seeing them all, and no later
    /// sync writes them, as after a failed sync on Linux.
    pub fn abandon_unsynced(&mut self, rng: &mut StdRng) {
        self.unsynced.shuffle(rng);
        for change in self.unsynced.drain(..) {
            match (rng.random_range(0..3), &change) {
                (0, _) => {}
                (1, Change::Write { offset, bytes }) => self.durable.tear(*offset, bytes, rng),
                _ => self.durable.apply(&change),
            }
        }
    }

    pub fn cut_power(&mut self, rng: &mut StdRng) {
        self.abandon_unsynced(rng);
        self.cached = self.durable.clone();
    }
}
