//! The `truenear` command.

mod allocator;
mod commands;
mod driver_env;
mod key_file;
mod options;
mod serve;
mod signals;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use truenear_bench::DeviceSettings;
use truenear_client::one_line;

use crate::commands::{
    backup, cluster, devices, drain, duplicates, export, health, import, search, snapshot, token,
};
use crate::options::DeviceOptions;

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
    /// Load a small collection into a running server, and search it
    Demo(commands::demo::Args),
    /// Exit with 0 if the server that these settings start is ready
    Health(Box<serve::Args>),
    /// List every route and gRPC method, with the key that it takes
    Routes(serve::routes::Args),
    /// List the devices that work on this machine, and why the others do not
    Devices(devices::Args),
    /// Write files of vectors into a running server's collection
    Import(Box<import::Args>),
    /// Write a collection's points to a Parquet, JSON Lines or .npy file
    Export(export::Args),
    /// Search a collection with each row of a file
    Search(Box<search::Args>),
    /// Find every pair of points within a threshold, their groups, or the k-NN graph
    Duplicates(Box<duplicates::Args>),
    /// Save a running server's collection to a file or a bucket, or restore one
    Snapshot(snapshot::Args),
    /// The same for all collections or several, with their aliases and indexes
    Backup(backup::Args),
    /// Make a token that reaches only some collections, or one tenant's points
    Token(Box<token::Args>),
    /// Move a node's shards to the cluster's other nodes
    Drain(drain::Args),
    /// Make a data directory of a cluster as it was at some time
    Restore(cluster::RestoreArgs),
    /// Take a stopped node's data directory out of its cluster
    Detach(cluster::DetachArgs),
    /// Measure the engine or a server, and check its answers
    Bench {
        #[command(flatten, next_help_heading = "What is driven")]
        device: DeviceOptions,
        #[command(flatten, next_help_heading = None)]
        args: Box<truenear_bench::Args>,
    },
    /// Print a script that makes a shell complete these commands and flags
    Completions(commands::completions::Args),
}

fn main() -> ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { driver_env::quieten_mesa() };
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::config::apply(*args).and_then(|args| {
            // SAFETY: reading the settings starts no thread.
            unsafe { driver_env::cache_kernels_in(&args.data_dir) };
            serve::run(args)
        }),
        Command::Demo(args) => commands::demo::run(args),
        Command::Health(args) => health::run(*args),
        Command::Routes(args) => serve::routes::run(&args),
        Command::Devices(args) => devices::run(args),
        Command::Import(args) => {
            allocator::return_huge_blocks_at_once();
            import::run(*args)
        }
        Command::Export(args) => export::run(args),
        Command::Search(args) => search::run(*args),
        Command::Duplicates(args) => duplicates::run(*args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Token(args) => token::run(*args),
        Command::Drain(args) => drain::run(args),
        Command::Restore(args) => cluster::restore(args),
        Command::Detach(args) => cluster::detach(args),
        Command::Bench { device, args } => {
            truenear_bench::run(*args, DeviceSettings { config: device.config(), choices: device.device })
        }
        Command::Completions(args) => commands::completions::run(args, Cli::command()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // With standard error closed, the exit status is all that is left to report.
    let _ = writeln!(std::io::stderr(), "error: {}", one_line(&*error));
    ExitCode::FAILURE
}
