//! Filling collections, and removing them afterwards.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rayon::prelude::*;

use super::data::Dataset;
use super::target::{Points, Target};
use super::timing::{Call, Pace, drive};

const WRITE_POINTS_MAX: usize = 8192;
const WRITE_BYTES_MAX: usize = 16 << 20;

/// Turns the data into writes.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    data: &'a Dataset,
    /// Points in one write.
    pub batch: usize,
}

impl<'a> Loader<'a> {
    pub fn new(data: &'a Dataset, batch: Option<usize>) -> Self {
        let by_size = WRITE_BYTES_MAX / (data.dimension() * size_of::<f32>());
        Self { data, batch: batch.unwrap_or(by_size.clamp(1, WRITE_POINTS_MAX)) }
    }

    pub fn points(&self, ids: Range<usize>) -> Points {
        let payloads = ids.clone().map(|id| self.data.attributes.payload(self.data.row_of(id))).collect();
        Points { first_id: ids.start as u64, vectors: self.data.vectors(ids), payloads }
    }

    /// The writes of these points, in order.
    pub fn writes(&self, target: &dyn Target, collection: &str, ids: Range<usize>) -> Result<Vec<Call<()>>> {
        let write =
            |first: usize| target.upsert(collection, self.points(first..(first + self.batch).min(ids.end)));
        ids.clone().into_par_iter().step_by(self.batch).map(write).collect()
    }

    /// Writes these points from one writer, so in the order of their ids, and gives the time taken.
    pub fn load(&self, target: &dyn Target, collection: &str, ids: Range<usize>) -> Result<Duration> {
        Ok(drive(self.writes(target, collection, ids)?, Pace::new(1, Duration::MAX), 0)?.wall)
    }
}

/// A collection that is removed when dropped, under a name that no other has.
pub struct Scratch<'a> {
    target: &'a dyn Target,
    pub name: String,
}

impl<'a> Scratch<'a> {
    pub fn create(target: &'a dyn Target, data: &Dataset) -> Result<Self> {
        Self::numbered(target, data, 0)
    }

    /// Those that are made at one time need different numbers.
    pub fn numbered(target: &'a dyn Target, data: &Dataset, number: usize) -> Result<Self> {
        let name =
            format!("bench-{}-{}-{number}", std::process::id(), SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
        target.create(&name, data.field)?;
        Ok(Self { target, name })
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.target.remove(&self.name) {
            eprintln!("cannot remove the collection {}: {error:#}", self.name);
        }
    }
}
