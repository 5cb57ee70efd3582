//! Every command but `serve` and `bench`, and what those that talk to a running server share.

mod atomic_file;
pub mod backup;
pub mod cluster;
mod collection;
pub mod completions;
pub mod demo;
pub mod devices;
pub mod drain;
pub mod duplicates;
pub mod export;
pub mod health;
pub mod import;
mod location;
mod read_args;
mod reader;
pub mod search;
pub mod snapshot;
pub mod token;

use std::io::{self, Write};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressStyle};
use truenear_client::{Credentials, ServerUrl, Servers};

use crate::signals::StopSignals;

#[derive(clap::Args)]
struct ClientOptions {
    /// The server's HTTP address, or those of a cluster's nodes with commas between them
    #[arg(long, global = true, env = "TRUENEAR_URL", default_value = "http://127.0.0.1:6333")]
    #[arg(value_delimiter = ',')]
    url: Vec<ServerUrl>,
    #[command(flatten)]
    credentials: Credentials,
}

impl ClientOptions {
    fn servers(&self) -> truenear_client::Result<Servers> {
        Servers::new(&self.url, &self.credentials)
    }
}

/// Runs a command, and prints the summary that it gives. The command may block its own thread, since
/// its connections run on others.
fn run(command: impl AsyncFnOnce(&mut StopSignals) -> anyhow::Result<Option<String>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let summary = runtime.block_on(async { command(&mut StopSignals::catch()?).await });
    runtime.shutdown_background();
    let is_broken_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    match summary {
        Ok(Some(summary)) => Ok(writeln!(io::stdout(), "{summary}")?),
        // The reader of standard output has gone, as under `| head`.
        Err(error) if is_broken_pipe(&error) && error.chain().count() == 1 => Ok(()),
        other => other.map(drop),
    }
}

/// Drops the work at a signal, which removes any file that it has not committed.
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
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}

/// As in "1 row" and "2 rows".
fn counted(count: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        _ if noun.ends_with(['s', 'x']) => format!("{count} {noun}es"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}
