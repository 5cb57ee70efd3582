//! `truenear import`, `export` and `search`: files on one side, and a running server on the other.

mod args;
mod calls;
pub mod export;
mod feed;
pub mod import;
mod remote;
pub mod search;

use std::io::{self, Write};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressStyle};

use crate::signals::StopSignals;

/// Runs a command, and prints the summary that it gives. Its own task may block, since others carry its calls.
fn run(command: impl AsyncFnOnce(&mut StopSignals) -> anyhow::Result<Option<String>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let summary = runtime.block_on(async { command(&mut StopSignals::catch()?).await });
    runtime.shutdown_background();
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    match summary {
        Ok(Some(summary)) => Ok(writeln!(io::stdout(), "{summary}")?),
        // As under `| head`.
        Err(error) if is_unread(&error) && error.chain().count() == 1 => Ok(()),
        other => other.map(drop),
    }
}

/// Drops the work at a signal, which removes any file that it has not finished.
async fn until_stopped<T>(
    signals: &mut StopSignals,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    tokio::select! {
        biased;
        signal = signals.next() => Err(anyhow!("stopped by {signal}")),
        done = work => done,
    }
}

/// Drawn on standard error if that is a terminal, and cleared when dropped.
fn progress_bar(length: Option<u64>) -> ProgressBar {
    let template =
        if length.is_some() { "{wide_bar} {percent}% {msg}, {eta} left" } else { "{spinner} {msg}" };
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are sound"))
}

/// As in "1 row" and "2 rows".
fn counted(count: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}
