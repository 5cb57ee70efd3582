//! `truenear snapshot save|restore`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytes::BytesMut;
use clap::builder::{PathBufValueParser, TypedValueParser};
use futures_util::stream;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use truenear_client::{Body, Method, read_json};
use truenear_core::Quoted;
use truenear_guard::STALL_LIMIT;

use super::atomic_file::{AtomicFile, cannot_write};
use super::collection::Counted;
use super::{ClientOptions, until_stopped};
use crate::options::format_bytes;

const CHUNK_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a collection to one self-checking file, while writes to it go on
    Save {
        /// A collection or an alias
        collection: String,
        /// Made or replaced only once the whole snapshot has arrived
        #[arg(value_parser = PathBufValueParser::new().try_map(named_file))]
        file: PathBuf,
    },
    /// Create a collection from such a file
    Restore {
        /// A name that is free; it need not be the one saved
        collection: String,
        #[arg(value_parser = PathBufValueParser::new().try_map(named_file))]
        file: PathBuf,
    },
}

/// Other commands take `-` for a standard stream, so it must not pass for a file here.
fn named_file(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path == Path::new("-") {
        Err("a snapshot needs a file; write ./- for one of that name")
    } else {
        Ok(path)
    }
}

pub fn run(Args { action, client }: Args) -> anyhow::Result<()> {
    let transfer = async {
        match &action {
            Action::Save { collection, file } => save(&client, collection, file).await,
            Action::Restore { collection, file } => restore(&client, collection, file).await,
        }
    };
    super::run(async |signals| until_stopped(signals, transfer).await.map(Some))
}

async fn save(client: &ClientOptions, collection: &str, path: &Path) -> anyhow::Result<String> {
    let out = AtomicFile::create_private(path)?;
    let mut response = client.rest()?.send(Method::GET, collection, &["snapshot"], "").await?;
    let is_file =
        response.headers().get("content-type").is_some_and(|kind| kind == "application/octet-stream");
    ensure!(is_file, "the reply is not a snapshot; does --url name a Truenear server?");
    loop {
        let chunk = timeout(STALL_LIMIT, response.chunk()).await.context("the server stopped sending")?;
        let Some(chunk) = chunk.context("the snapshot broke off, so nothing was saved")? else { break };
        out.file().write_all(&chunk).with_context(|| cannot_write(path))?;
    }
    let bytes = out.commit()?;
    Ok(format!("saved {} to {} ({})", Quoted(collection), path.display(), format_bytes(bytes)))
}

async fn restore(client: &ClientOptions, collection: &str, path: &Path) -> anyhow::Result<String> {
    let cannot_read = || format!("cannot read {}", path.display());
    let file = tokio::fs::File::open(path).await.with_context(cannot_read)?;
    ensure!(!file.metadata().await.with_context(cannot_read)?.is_dir(), "{} is a folder", path.display());
    let chunks = stream::try_unfold(file, |mut file| async {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then(|| (chunk.freeze(), file)))
    });
    let response =
        client.rest()?.send(Method::PUT, collection, &["snapshot"], Body::wrap_stream(chunks)).await?;
    let Counted { count } = read_json(response).await?;
    Ok(format!("restored {} with {count} points", Quoted(collection)))
}
