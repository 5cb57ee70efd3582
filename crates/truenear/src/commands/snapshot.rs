//! `truenear snapshot save|restore`.

use std::convert::Infallible;
use std::pin::pin;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::timeout;
use truenear_client::{Body, Method, Servers, read_json};
use truenear_core::Quoted;
use truenear_guard::STALL_LIMIT;

use super::collection::{Counted, Remote};
use super::location::{Location, Output};
use super::{ClientOptions, backup, until_stopped};
use crate::options::format_bytes;
use crate::signals::StopSignals;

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
        /// A file or s3://BUCKET/NAME, made or replaced only once it is whole. `-` is standard output
        #[arg(value_parser = Location::parser())]
        file: Location,
    },
    /// Create a collection from such a file
    Restore {
        /// A name that is free; it need not be the one saved
        collection: String,
        /// A file or s3://BUCKET/NAME. `-` is standard input
        #[arg(value_parser = Location::parser())]
        file: Location,
    },
}

#[derive(Deserialize)]
struct Size {
    disk_bytes: u64,
}

pub fn run(Args { action, client }: Args) -> Result<()> {
    let servers = client.servers()?;
    super::run(async |signals| match action {
        Action::Save { collection, file } => save(Remote::new(servers, &collection)?, &file, signals).await,
        Action::Restore { collection, file } => {
            until_stopped(signals, restore(&servers, &collection, &file)).await.map(Some)
        }
    })
}

async fn save(remote: Remote, location: &Location, signals: &mut StopSignals) -> Result<Option<String>> {
    let expected_bytes = match location {
        Location::Object(_) => {
            until_stopped(signals, remote.send::<Size>(Method::GET, &[], String::new())).await?.disk_bytes
        }
        _ => 0,
    };
    let write = async |out: &mut Output| {
        let mut pieces = pin!(download(&remote.servers, &remote.name).await?);
        while let Some(piece) = pieces.try_next().await? {
            out.write(piece).await?;
        }
        Ok(())
    };
    let bytes = location.write(expected_bytes, signals, write).await?;
    Ok(location.summary(format!("saved {} to {location} ({})", Quoted(&remote.name), format_bytes(bytes))))
}

async fn restore(servers: &Servers, collection: &str, location: &Location) -> Result<String> {
    let mut input = location.open().await?;
    ensure!(
        !input.starts_with(backup::MAGIC).await?,
        "{location} is a backup; restore it with `truenear backup restore`"
    );
    let count = upload(servers, collection, input.into_pieces()).await?;
    Ok(format!("restored {} with {count} points", Quoted(collection)))
}

/// The pieces of a collection's snapshot, none of which is empty.
pub async fn download(
    servers: &Servers,
    collection: &str,
) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
    let response = servers
        .retry(|server| async move { server.rest.send(Method::GET, collection, &["snapshot"], "").await })
        .await?;
    let is_file =
        response.headers().get("content-type").is_some_and(|kind| kind == "application/octet-stream");
    ensure!(is_file, "the reply is not a snapshot; does --url name a Truenear server?");
    let pieces = stream::try_unfold(response, |mut response| async {
        let piece = timeout(STALL_LIMIT, response.chunk()).await.context("the server stopped sending")?;
        anyhow::Ok(
            piece.context("the snapshot broke off, so nothing was saved")?.map(|piece| (piece, response)),
        )
    });
    Ok(pieces.try_filter(|piece| std::future::ready(!piece.is_empty())))
}

/// Creates a collection from the pieces of a snapshot, and gives its number of points.
pub async fn upload(
    servers: &Servers,
    collection: &str,
    pieces: impl Stream<Item = Result<Bytes>>,
) -> Result<u64> {
    // The pieces can be sent only once, so a cheap request first finds a server that is ready.
    Remote::new(servers.clone(), collection)?.find().await?;
    let (sender, mut receiver) = mpsc::channel::<Result<Bytes, Infallible>>(2);
    let reading = async move {
        let mut pieces = pin!(pieces);
        while let Some(piece) = pieces.try_next().await?
            && sender.send(Ok(piece)).await.is_ok()
        {}
        anyhow::Ok(())
    };
    let sending = async {
        let body = Body::wrap_stream(stream::poll_fn(move |context| receiver.poll_recv(context)));
        let response = servers.current().rest.send(Method::PUT, collection, &["snapshot"], body).await?;
        anyhow::Ok(read_json::<Counted>(response).await?.count)
    };
    Ok(tokio::try_join!(reading, sending)?.1)
}
