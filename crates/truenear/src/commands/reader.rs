//! Reads files into batches on a thread of its own, and prints progress, notes and skipped rows.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use truenear_core::Schema;
use truenear_files::{BadRow, Batch, Batches, Event, Input, Plan, Progress, ReadError};

use super::counted;

/// The most notes, and the most skipped rows, that are printed. The summary counts all skipped rows.
const SHOWN_MAX: u64 = 10;

pub struct BatchReader<T> {
    /// `None` marks the end, so that a reader that died is not taken for one that finished.
    events: mpsc::Receiver<Option<Result<Event<T>, ReadError>>>,
    progress: Progress,
    bar: ProgressBar,
    notes: u64,
    pub skipped: u64,
    /// The fields that were found, if the plan had none.
    pub schema: Option<Schema>,
}

impl<T: Send + 'static> BatchReader<T> {
    /// `prepare` runs on the reading thread.
    pub fn start(
        input: Input,
        plan: Plan,
        bar: ProgressBar,
        prepare: impl Fn(Batch) -> T + Send + 'static,
    ) -> Self {
        let (progress, (sender, events)) = (input.progress(), mpsc::channel(1));
        let prepared = move |event| match event {
            Event::Batch(batch) => Event::Batch(prepare(batch)),
            Event::Schema(schema) => Event::Schema(schema),
            Event::Skipped(row) => Event::Skipped(row),
            Event::Note(note) => Event::Note(note),
        };
        std::thread::spawn(move || {
            let events = Batches::new(input, plan).map(|event| Some(event.map(&prepared)));
            // It fails only when the command has stopped listening.
            let _ = events.chain([None]).try_for_each(|event| sender.blocking_send(event).map_err(drop));
        });
        Self { events, progress, bar, notes: 0, skipped: 0, schema: None }
    }

    /// Must not be called again after the end or an error.
    pub async fn next(&mut self) -> Result<Option<T>> {
        loop {
            let event =
                self.events.recv().await.ok_or_else(|| anyhow!("reading failed, by a bug in Truenear"))?;
            self.bar.set_position(self.progress.bytes());
            match event.transpose()? {
                None => return Ok(None),
                Some(Event::Batch(batch)) => return Ok(Some(batch)),
                Some(Event::Schema(schema)) => self.schema = Some(schema),
                Some(Event::Skipped(row)) => self.skip(&row),
                Some(Event::Note(note)) => {
                    self.notes += 1;
                    self.print(self.notes, "note", &note);
                }
            }
        }
    }

    pub fn skip(&mut self, row: &BadRow) {
        self.skipped += 1;
        self.print(self.skipped, "skipped", &row.to_string());
    }

    fn print(&self, number: u64, label: &str, text: &str) {
        if number <= SHOWN_MAX + 1 {
            let text = if number <= SHOWN_MAX { text } else { "and more, which are not shown" };
            // The work goes on even if nobody reads this.
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "{label}: {text}"));
        }
    }

    pub fn show_done(&self, count: u64, noun: &str) {
        self.bar.set_message(counted(count, noun));
    }
}

/// Whether `--skip-bad` would get past the error.
pub fn is_bad_row(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ReadError::Row(_)))
}
