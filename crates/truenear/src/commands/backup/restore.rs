//! `truenear backup restore`. It only adds to a server: no collection is replaced, and no alias is moved.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use truenear_client::{Method, Refusal, Servers, one_line};
use truenear_core::Quoted;

use super::format::{self, Entry, Index};
use super::{Listing, is_dated_name};
use crate::commands::collection::Remote;
use crate::commands::location::{Input, Location};
use crate::commands::{counted, snapshot};

const JOB_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A file or s3://BUCKET/NAME, or s3://BUCKET/PREFIX/ for the latest there. `-` is standard input
    #[arg(value_parser = Location::parser())]
    file: Location,
    /// Only this collection, or that of this alias. Repeatable [default: all]
    #[arg(long, value_name = "NAME")]
    collection: Vec<String>,
    /// Restore the one collection under this name, and without its aliases
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<String>,
    /// Pass over the collections whose names are taken, as after a restore that stopped
    #[arg(long)]
    skip_existing: bool,
}

#[derive(Deserialize)]
struct Job {
    id: String,
    state: String,
    error: Option<Refusal>,
}

struct Restore<'a> {
    servers: &'a Servers,
    /// The names of the server's collections and aliases, as they were at the start.
    taken: HashSet<String>,
    collections: u64,
    points: u64,
    aliases: u64,
    indexes: u64,
    /// What was left out on purpose.
    notes: Vec<String>,
    /// Aliases and indexes that failed, which need not keep the other collections back.
    failures: Vec<String>,
}

pub async fn run(servers: &Servers, args: Args) -> Result<String> {
    let Listing { collections, aliases } = Listing::of(servers).await?;
    let taken =
        collections.into_iter().map(|it| it.name).chain(aliases.into_iter().map(|it| it.alias)).collect();
    let location = args.file.clone().or_last(is_dated_name).await?;
    let mut input = location.open().await?;
    let contents =
        format::read_contents(&mut input).await.with_context(|| format!("cannot restore {location}"))?;
    let plan = choose(contents.collections, &args, &taken)?;

    let (notes, failures) = Default::default();
    let mut restore =
        Restore { servers, taken, collections: 0, points: 0, aliases: 0, indexes: 0, notes, failures };
    let outcome = restore.all(&mut input, &plan).await;
    let mut summary = format!(
        "restored {} from {location}, with {}, {} and {}",
        counted(restore.collections, "collection"),
        counted(restore.points, "point"),
        counted(restore.aliases, "alias"),
        counted(restore.indexes, "index")
    );
    summary.extend(restore.notes.iter().chain(&restore.failures).map(|line| format!("\n{line}")));
    match outcome {
        Err(error) if restore.collections == 0 => Err(error),
        Err(error) => {
            bail!("{}\nBefore that it {summary}\nTo go on, add --skip-existing.", one_line(&*error))
        }
        Ok(()) if restore.failures.is_empty() => Ok(summary),
        Ok(()) => bail!(summary),
    }
}

/// For each snapshot of the backup, what it is to become, if anything.
fn choose(entries: Vec<Entry>, args: &Args, taken: &HashSet<String>) -> Result<Vec<Option<Entry>>> {
    let has_name = |entry: &Entry, name: &String| entry.name == *name || entry.aliases.contains(name);
    for name in &args.collection {
        ensure!(
            entries.iter().any(|entry| has_name(entry, name)),
            "the backup has no collection {}",
            Quoted(name)
        );
    }
    let is_wanted = |entry: &Entry| {
        args.collection.is_empty() || args.collection.iter().any(|name| has_name(entry, name))
    };
    let mut plan: Vec<_> = entries.into_iter().map(|entry| Some(entry).filter(is_wanted)).collect();
    if let Some(name) = &args.new_name {
        let [entry] = &mut plan.iter_mut().flatten().collect::<Vec<_>>()[..] else {
            bail!("--as needs exactly one collection; choose it with --collection")
        };
        (entry.name, entry.aliases) = (name.clone(), Vec::new());
    }
    if let Some(entry) =
        plan.iter().flatten().find(|entry| taken.contains(&entry.name) && !args.skip_existing)
    {
        let name = Quoted(&entry.name);
        bail!(
            "{name} exists, so nothing was restored; delete it, or use --skip-existing, or --collection with --as"
        );
    }
    Ok(plan)
}

impl Restore<'_> {
    async fn all(&mut self, input: &mut Input, plan: &[Option<Entry>]) -> Result<()> {
        for entry in plan {
            match (format::read_snapshot(input).await?, entry) {
                (Some(pieces), Some(entry)) if !self.taken.contains(&entry.name) => {
                    let uploaded = snapshot::upload(self.servers, &entry.name, pieces).await;
                    self.points +=
                        uploaded.with_context(|| format!("cannot restore {}", Quoted(&entry.name)))?;
                    self.collections += 1;
                    self.complete(entry).await;
                }
                (Some(pieces), entry) => {
                    pieces.try_for_each(|_| async { Ok(()) }).await?;
                    self.notes
                        .extend(entry.iter().map(|it| format!("{} exists, and was kept", Quoted(&it.name))));
                }
                (None, entry) => self.notes.extend(
                    entry.iter().map(|it| format!("{} was dropped during the save", Quoted(&it.name))),
                ),
            }
        }
        format::read_end(input).await
    }

    /// The aliases come last, so that clients reach a collection only once it has its indexes.
    async fn complete(&mut self, Entry { name, aliases, indexes }: &Entry) {
        for index in indexes {
            if let Err(error) = self.build(name, index).await {
                self.failures.push(format!(
                    "cannot build the index of {}: {}",
                    Quoted(name),
                    one_line(&*error)
                ));
            }
        }
        let body = json!({"collection": name}).to_string();
        for alias in aliases {
            if self.taken.contains(alias) {
                self.notes.push(format!("{} exists, and was not pointed at {}", Quoted(alias), Quoted(name)));
                continue;
            }
            match self.servers.ask::<IgnoredAny>(Method::PUT, &["aliases", alias], &body).await {
                Ok(_) => self.aliases += 1,
                Err(error) => {
                    self.failures.push(format!("cannot set {}: {}", Quoted(alias), one_line(&error)))
                }
            }
        }
    }

    async fn build(&mut self, collection: &str, Index { field, kind, lists }: &Index) -> Result<()> {
        let remote = Remote::new(self.servers.clone(), collection)?;
        let vectors = remote.count(json!({"must": [{"has_vector": field}]})).await?;
        if vectors == 0 {
            self.notes.push(format!("{} has no vectors left for its index", Quoted(collection)));
            return Ok(());
        }
        // Points may have been deleted since it was built. A damaged index had no lists, so the server chooses.
        let lists = (*lists > 0).then(|| vectors.min(*lists));
        let request = json!({"field": field, "kind": kind, "lists": lists}).to_string();
        let mut job: Job = remote.send(Method::PUT, &["index"], request).await?;
        while job.state == "running" {
            tokio::time::sleep(JOB_PAUSE).await;
            job = self.servers.ask(Method::GET, &["jobs", &job.id], "").await?;
        }
        job.error.map_or(Ok(()), Err)?;
        ensure!(job.state == "done", "its job was {}", job.state);
        self.indexes += 1;
        Ok(())
    }
}
