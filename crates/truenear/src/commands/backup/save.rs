//! `truenear backup save`.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use truenear_client::{Servers, has_code};
use truenear_core::{Code, Quoted};

use super::format::{self, Contents, Entry};
use super::{Alias, Collection, Listing, dated_name};
use crate::commands::location::{Location, Output};
use crate::commands::{counted, snapshot, until_stopped};
use crate::options::format_bytes;
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Args {
    /// A file or s3://BUCKET/NAME, made or replaced only once it is whole. Under s3://BUCKET/PREFIX/ it is named
    /// by the time. `-` is standard output
    #[arg(value_parser = Location::parser())]
    file: Location,
    /// Only this collection, or that of this alias. Repeatable [default: all]
    #[arg(long, value_name = "NAME")]
    collection: Vec<String>,
}

pub async fn run(servers: &Servers, args: Args, signals: &mut StopSignals) -> Result<Option<String>> {
    let location = args.file.or_named(&dated_name(SystemTime::now()));
    let mut listing = until_stopped(signals, Listing::of(servers)).await?;
    keep_named(&mut listing, &args.collection)?;
    let expected_bytes = listing.collections.iter().map(|it| it.disk_bytes).sum();
    let (contents, mut saved) = (contents_of(listing), 0);
    let write = async |out: &mut Output| {
        format::write_contents(out, &contents).await?;
        for Entry { name, .. } in &contents.collections {
            match copy(servers, name, out).await {
                Ok(()) => saved += 1,
                Err(error) if has_code(&*error, Code::CollectionNotFound) && args.collection.is_empty() => {}
                failed => return failed.with_context(|| format!("cannot save {}", Quoted(name))),
            }
            format::write_piece(out, Bytes::new()).await?;
        }
        Ok(())
    };
    let size = format_bytes(location.write(expected_bytes, signals, write).await?);
    Ok(location.summary(format!("saved {} to {location} ({size})", counted(saved, "collection"))))
}

/// With no names, it keeps all.
fn keep_named(Listing { collections, aliases }: &mut Listing, names: &[String]) -> Result<()> {
    let mut wanted = BTreeSet::new();
    for name in names {
        let name = aliases.iter().find(|it| it.alias == *name).map_or(name, |it| &it.collection);
        ensure!(collections.iter().any(|it| it.name == *name), "there is no collection {}", Quoted(name));
        wanted.insert(name);
    }
    collections.retain(|it| wanted.is_empty() || wanted.contains(&it.name));
    Ok(())
}

fn contents_of(Listing { collections, aliases }: Listing) -> Contents {
    let mut by_collection = HashMap::<_, Vec<_>>::new();
    for Alias { alias, collection } in aliases {
        by_collection.entry(collection).or_default().push(alias);
    }
    let entries = collections.into_iter().map(|Collection { name, indexes, .. }| Entry {
        aliases: by_collection.remove(&name).unwrap_or_default(),
        name,
        indexes,
    });
    Contents { collections: entries.collect() }
}

async fn copy(servers: &Servers, collection: &str, out: &mut Output) -> Result<()> {
    let mut pieces = pin!(snapshot::download(servers, collection).await?);
    while let Some(piece) = pieces.try_next().await? {
        format::write_piece(out, piece).await?;
    }
    Ok(())
}
