//! `truenear backup save|restore`: the snapshots of many collections in one stream, with their aliases and indexes.

mod format;
mod restore;
mod save;

use std::time::SystemTime;

use anyhow::Result;
use serde::Deserialize;
use truenear_client::{Method, Servers};

use self::format::Index;
pub use self::format::MAGIC;
use super::{ClientOptions, until_stopped};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write collections, with their aliases and indexes, to one self-checking file, while writes go on
    Save(save::Args),
    /// Create the collections of such a file, with their aliases and indexes
    Restore(restore::Args),
}

pub fn run(Args { action, client }: Args) -> Result<()> {
    let servers = client.servers()?;
    super::run(async |signals| match action {
        Action::Save(args) => save::run(&servers, args, signals).await,
        Action::Restore(args) => until_stopped(signals, restore::run(&servers, args)).await.map(Some),
    })
}

/// The name of a backup under a prefix, such as `20270131T093000Z.backup`. Later ones sort later.
fn dated_name(time: SystemTime) -> String {
    format!("{}.backup", humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], ""))
}

fn is_dated_name(name: &str) -> bool {
    name.replace(|c: char| c.is_ascii_digit(), "0") == "00000000T000000Z.backup"
}

/// What a server holds.
#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    collections: Vec<Collection>,
    #[serde(default)]
    aliases: Vec<Alias>,
}

#[derive(Deserialize)]
struct Collection {
    name: String,
    disk_bytes: u64,
    #[serde(default)]
    indexes: Vec<Index>,
}

#[derive(Deserialize)]
struct Alias {
    alias: String,
    collection: String,
}

impl Listing {
    async fn of(servers: &Servers) -> Result<Self> {
        let Self { collections, .. } = servers.ask(Method::GET, &["collections"], "").await?;
        Ok(Self { collections, ..servers.ask(Method::GET, &["aliases"], "").await? })
    }
}
