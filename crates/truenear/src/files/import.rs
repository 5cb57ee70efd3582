//! `truenear import`. Writes go strictly in the files' order, so that what was written is always a first part
//! of them, and the last of a repeated id wins.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use truenear_api::grpc::write_packed_points;
use truenear_core::{Class, Code, DEFAULT_FIELD, Metric, Quoted, Schema, Storage};
use truenear_files::{Batch, Input, Plan, Position};
use truenear_proto::v1 as pb;

use super::args::{ReadArgs, parse_word, word};
use super::calls::{Call, Staged, is_busy, patiently};
use super::feed::{Feed, is_bad_row};
use super::remote::{Description, Remote};
use super::{counted, progress_bar, until_stopped};
use crate::client::{ClientOptions, Refusal};
use crate::signals::StopSignals;

/// How long a write that is under way is waited for after a signal, so as to know whether it committed.
const LAST_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// A collection or an alias. It is created if there is none
    collection: String,
    /// .npy, .fvecs, .bvecs, .fbin, Parquet, JSON Lines, JSON, CSV or TSV, compressed or not. `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// For a new collection: cosine, dot, l2 or manhattan [default: cosine]
    #[arg(long, value_parser = parse_word::<Metric>)]
    metric: Option<Metric>,
    /// For a new collection: f32 or f16 [default: f32]
    #[arg(long, value_parser = parse_word::<Storage>)]
    storage: Option<Storage>,
    /// The named field that takes the vectors
    #[arg(long, value_name = "NAME", default_value = DEFAULT_FIELD, hide_default_value = true)]
    field: String,
    /// The number of the first row that has no id [default: one past the collection's largest integer id]
    #[arg(long, value_name = "ID")]
    first_id: Option<u64>,
    /// Pass over this many rows first, to go on where an import stopped
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_rows: u64,
    #[command(flatten)]
    client: ClientOptions,
    #[command(flatten)]
    read: ReadArgs,
}

struct Write {
    call: Call,
    extent: Extent,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    points: u64,
    is_numbered: bool,
    end: Position,
}

struct Import {
    remote: Remote,
    feed: Feed<Write>,
    exists: bool,
    /// All that was acknowledged.
    written: Extent,
    /// A write that was sent and not answered.
    unsure: Option<Extent>,
}

pub fn run(args: Args) -> Result<()> {
    super::run(async |signals| import(args, signals).await.map(Some))
}

async fn import(args: Args, signals: &mut StopSignals) -> Result<String> {
    let started = Instant::now();
    let input = Input::open(&args.files, args.read.options(&args.field))?;
    let remote = Remote::new(&args.client, &args.collection)?;
    let before = until_stopped(signals, remote.find()).await?;
    before.as_ref().map_or(Ok(()), |found| check_flags(&args, found))?;
    let collection = before.as_ref().map_or(&args.collection, |found| &found.name).clone();
    let remote = Remote { name: collection.clone(), ..remote };
    let count_before = before.as_ref().map_or(0, |found| found.count);
    let first_id = match args.first_id {
        Some(given) => given.into(),
        None if count_before == 0 => 0,
        None => until_stopped(signals, remote.free_id(count_before)).await?,
    };
    let Args { metric, storage, skip_rows, read: ReadArgs { skip_bad, .. }, .. } = args;
    let (exists, schema) = (before.is_some(), before.map(|found| found.schema));
    let plan = Plan { schema, metric, storage, skip_bad, skip_rows, first_id, ..Plan::default() };
    let bar = progress_bar(input.total_bytes());
    let feed = Feed::start(input, plan, bar, move |batch| encode(&collection, batch));
    let written = Extent { end: Position { rows: skip_rows, next_id: first_id }, ..Extent::default() };
    let mut import = Import { remote, feed, exists, written, unsure: None };
    if let Err(error) = import.write_all(signals).await {
        bail!("{}\n{}", crate::one_line(&error), import.how_to_go_on(&error));
    }
    let (points, skipped) = (import.written.points, import.feed.skipped);
    ensure!(points > 0 || skipped == 0, "no row could be imported: {} skipped", counted(skipped, "bad row"));
    import.create().await?;
    let after = until_stopped(signals, import.remote.describe()).await?;

    let mut summary = format!("imported {} into {}", counted(points, "point"), Quoted(&import.remote.name));
    summary += &format!(" ({}{})", if exists { "" } else { "new: " }, describe_fields(&after.schema));
    summary += &format!(" in {:.1} s", started.elapsed().as_secs_f64());
    if import.written.is_numbered {
        summary += &format!("; ids {first_id} to {}", import.written.end.next_id - 1);
    }
    if let replaced @ 1.. = (count_before + points).saturating_sub(after.count) {
        summary += &format!("; {replaced} replaced a point with the same id");
    }
    if skip_bad {
        summary += &format!("; skipped {}", counted(skipped, "bad row"));
    }
    Ok(summary)
}

/// Refuses flags that an existing collection contradicts.
fn check_flags(args: &Args, found: &Description) -> Result<()> {
    if args.field != DEFAULT_FIELD {
        found.field(&args.collection, &args.field)?;
    }
    // Without the field that would take a vector column, the files may hold any of the others.
    let is_any = !found.schema.dense.contains_key(&args.field);
    let mut fields = found.schema.dense.iter().filter(|(name, _)| is_any || **name == args.field);
    let fits = fields.any(|(_, field)| {
        args.metric.is_none_or(|metric| metric == field.metric)
            && args.storage.is_none_or(|storage| storage == field.storage)
    });
    ensure!(
        fits || found.schema.dense.is_empty(),
        "{} exists as {}, which --metric and --storage cannot change; leave them out, or use another name",
        Quoted(&args.collection),
        describe_fields(&found.schema)
    );
    Ok(())
}

fn describe_fields(schema: &Schema) -> String {
    let fields = schema.dense.iter().map(|(name, field)| {
        let name = if name == DEFAULT_FIELD { String::new() } else { format!("{} ", Quoted(name)) };
        format!("{name}{}-d {} {}", field.dimension, word(field.metric), word(field.storage))
    });
    if schema.dense.is_empty() { "no vectors".to_owned() } else { fields.collect::<Vec<_>>().join(", ") }
}

fn encode(collection: &str, Batch { points, is_numbered, end, .. }: Batch) -> Write {
    let extent = Extent { points: points.len() as u64, is_numbered, end };
    // Numbers that another writer has taken meanwhile are refused, not overwritten.
    let mode = if is_numbered { pb::WriteMode::Insert } else { pb::WriteMode::Upsert };
    let packed = Some(write_packed_points(points));
    let request = pb::UpsertRequest {
        collection: collection.to_owned(),
        packed,
        mode: mode.into(),
        ..Default::default()
    };
    Write { call: Call::new("Upsert", &request), extent }
}

impl Import {
    async fn create(&mut self) -> Result<()> {
        if !self.exists {
            let no_rows = || {
                anyhow!(
                    "the files hold no rows, so {} cannot be given a dimension",
                    Quoted(&self.remote.name)
                )
            };
            self.remote.create(self.feed.schema.as_ref().ok_or_else(no_rows)?).await?;
            self.exists = true;
        }
        Ok(())
    }

    async fn stage_next(&mut self) -> Result<Option<(Write, Option<Staged>)>> {
        let Some(write) = self.feed.next().await? else { return Ok(None) };
        self.create().await?;
        let staged = write.call.stage(&self.remote.server);
        Ok(Some((write, Some(staged))))
    }

    async fn write_all(&mut self, signals: &mut StopSignals) -> Result<()> {
        let server = self.remote.server.clone();
        let mut next = until_stopped(signals, self.stage_next()).await;
        while let Some((Write { call, extent }, staged)) = next? {
            let staged = staged.filter(|staged| !staged.has_lapsed()).unwrap_or_else(|| call.stage(&server));
            self.unsure = Some(extent);
            let mut reply = pin!(staged.release());
            next = until_stopped(signals, self.stage_next()).await;
            let mut outcome = tokio::select! {
                outcome = &mut reply => outcome,
                signal = signals.next() => {
                    next = Err(anyhow!("stopped by {signal}"));
                    tokio::time::timeout(LAST_WAIT, reply).await.map_err(|_| anyhow!("stopped by {signal}"))?
                }
            };
            if outcome.as_ref().is_err_and(is_busy) {
                // The staged write may hold the very memory that this one waits for.
                next = next.map(|next| next.map(|(write, _)| (write, None)));
                outcome = until_stopped(signals, patiently(|| call.stage(&server).release())).await;
            }
            if outcome.as_ref().err().is_none_or(is_clean_refusal) {
                self.unsure = None;
            }
            outcome?;
            let is_numbered = extent.is_numbered && (self.written.is_numbered || self.written.points == 0);
            self.written =
                Extent { points: self.written.points + extent.points, is_numbered, end: extent.end };
            self.feed.show_done(self.written.points, "point");
        }
        Ok(())
    }

    fn how_to_go_on(&self, error: &anyhow::Error) -> String {
        let flags = |Extent { is_numbered, end, .. }: Extent| match is_numbered {
            true => format!("--skip-rows {} --first-id {}", end.rows, end.next_id),
            false => format!("--skip-rows {}", end.rows),
        };
        let (Extent { points, end, .. }, name) = (self.written, Quoted(&self.remote.name));
        // Its numbers are now another's, so the next free ones must serve.
        let is_numbered = self.written.is_numbered && !Refusal::has_code(error, Code::PointExists);
        let resume = flags(Extent { is_numbered, ..self.written });
        let mut advice = match points {
            0 => "Nothing was written.".to_owned(),
            1 => format!("1 point was written to {name}, up to row {} of the input.", end.rows),
            _ => format!("{points} points were written to {name}, up to row {} of the input.", end.rows),
        };
        match (is_bad_row(error), points) {
            (true, 0) => {
                advice += " Mend the row and run the command again, or add --skip-bad to pass over bad rows."
            }
            (true, _) => {
                advice += &format!(
                    " To go on, run the command again with {resume}, having mended the row or added --skip-bad."
                );
            }
            (false, 0) => {}
            (false, _) => advice += &format!(" To go on, run the command again with {resume}."),
        }
        if let Some(unsure) = self.unsure {
            advice += &format!(" A write of {} more was under way, and may have committed", unsure.points);
            advice += &match unsure.is_numbered {
                true => format!(": if point {} exists, use {}.", unsure.end.next_id - 1, flags(unsure)),
                false => "; writing it again does no harm.".to_owned(),
            };
        }
        advice
    }
}

/// Whether the error shows that its write stored nothing.
fn is_clean_refusal(error: &anyhow::Error) -> bool {
    let is_unsure =
        |code: &Code| matches!(code.class(), Class::Unavailable | Class::Deadline | Class::Internal);
    Code::ALL.iter().any(|code| Refusal::has_code(error, *code) && !is_unsure(code)) || is_busy(error)
}
