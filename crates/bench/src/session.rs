//! What the workloads of one run share. Each part is set up when it is first needed.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::args::{Args, CaseArgs};
use super::data::Dataset;
use super::loading::{Loader, Scratch};
use super::reference::Reference;
use super::searches::Searcher;
use super::target::{Cells, Target};

/// The time between two looks at a collection's cells, and the longest wait for them.
const SEALING_PAUSE: Duration = Duration::from_millis(20);
const SEALING_TIME_MAX: Duration = Duration::from_secs(1800);

pub struct Session<'a> {
    pub args: &'a Args,
    pub cases: &'a CaseArgs,
    pub data: &'a Dataset,
    pub target: &'a dyn Target,
    pub loader: Loader<'a>,
    reference: OnceCell<Reference<'a>>,
    loaded: OnceCell<Scratch<'a>>,
    /// How long it has waited for rows to be sealed in cells.
    pub sealing_time: Cell<Duration>,
}

impl<'a> Session<'a> {
    pub fn new(args: &'a Args, data: &'a Dataset, target: &'a dyn Target) -> Self {
        let loader = Loader::new(data, args.cases.write_batch);
        Self {
            args,
            cases: &args.cases,
            data,
            target,
            loader,
            reference: OnceCell::new(),
            loaded: OnceCell::new(),
            sealing_time: Cell::default(),
        }
    }

    /// The name of a collection that holds all the rows, for workloads that only read.
    pub fn loaded(&self) -> Result<&str> {
        let rows = self.data.rows();
        if let Some(name) = &self.args.target.collection {
            match self.target.size(name)?.map(|size| size.points) {
                Some(0) => drop(self.loader.load(self.target, name, 0..rows)?),
                Some(count) => {
                    ensure!(count == rows, "{name:?} has {count} points, and the data has {rows} rows")
                }
                None => {
                    self.target.create(name, self.data.field)?;
                    self.loader.load(self.target, name, 0..rows)?;
                }
            }
            return self.sealed(name).map(|_| &name[..]);
        }
        if let Some(scratch) = self.loaded.get() {
            return Ok(&scratch.name);
        }
        let scratch = self.load_scratch()?;
        self.sealed(&scratch.name)?;
        Ok(&self.loaded.get_or_init(|| scratch).name)
    }

    /// Waits until no work on a collection's cells is left, so that searches have their full speed.
    pub fn sealed(&self, name: &str) -> Result<Option<Cells>> {
        loop {
            let (start, cells) = (Instant::now(), self.target.size(name)?.and_then(|size| size.cells));
            if !cells.is_some_and(|cells| cells.is_sealing) {
                return Ok(cells);
            }
            ensure!(self.sealing_time.get() < SEALING_TIME_MAX, "the rows of {name:?} are still not sealed");
            std::thread::sleep(SEALING_PAUSE);
            self.sealing_time.set(self.sealing_time.get() + start.elapsed());
        }
    }

    /// A new collection that holds all the rows.
    pub fn load_scratch(&self) -> Result<Scratch<'a>> {
        let scratch = Scratch::create(self.target, self.data)?;
        self.loader.load(self.target, &scratch.name, 0..self.data.rows())?;
        Ok(scratch)
    }

    pub fn reference(&self) -> &Reference<'a> {
        self.reference.get_or_init(|| Reference::new(self.data, self.cases.check))
    }

    /// Searches the collection that holds all the rows.
    pub fn loaded_searcher(&self) -> Result<Searcher<'_>> {
        Ok(self.searcher(self.target, self.loaded()?, 0..self.data.rows()))
    }

    /// Searches a collection that holds these points, written in order.
    pub fn searcher<'s>(
        &'s self,
        target: &'s dyn Target,
        name: &'s str,
        present: Range<usize>,
    ) -> Searcher<'s> {
        Searcher {
            target,
            collection: name,
            data: self.data,
            reference: self.reference(),
            seed: self.args.data.seed,
            arriving_end: present.end,
            present,
            in_id_order: true,
            as_qdrant: false,
            by_tenant: false,
            recall: None,
        }
    }
}
