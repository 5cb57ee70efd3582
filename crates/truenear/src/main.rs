//! The `truenear` command.

mod bench;
mod client;
mod devices;
mod dial;
mod files;
mod health;
mod options;
mod serve;
mod signals;
mod snapshot;
mod tls;
mod unfinished;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The system allocator hands large buffers back at once, and a search then pays to fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A vector-search server that returns the true nearest neighbours.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve REST and gRPC
    Serve(Box<serve::Args>),
    /// Exit with 0 if the server that these settings start is ready
    Health(Box<serve::Args>),
    /// List every route and gRPC method, with the key that it takes
    Routes(serve::routes::Args),
    /// List the devices that work on this machine, and why the others do not
    Devices(devices::Args),
    /// Write files of vectors into a running server's collection
    Import(Box<files::import::Args>),
    /// Write a collection's points to a Parquet, JSON Lines or .npy file
    Export(files::export::Args),
    /// Search a collection with each row of a file
    Search(Box<files::search::Args>),
    /// Save a running server's collection to a file, or restore one
    Snapshot(snapshot::Args),
    /// Measure the engine or a server, and check its answers
    Bench(Box<bench::Args>),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args),
        Command::Health(args) => health::run(*args),
        Command::Routes(args) => serve::routes::run(&args),
        Command::Devices(args) => devices::run(args),
        Command::Import(args) => files::import::run(*args),
        Command::Export(args) => files::export::run(args),
        Command::Search(args) => files::search::run(*args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Bench(args) => bench::run(&args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // With standard error closed, the exit status is all that is left to report.
    let _ = writeln!(std::io::stderr(), "error: {}", one_line(&error));
    ExitCode::FAILURE
}

/// The error and its causes, without those that it already quotes.
fn one_line(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") },
    )
}
