//! `truenear import`. Writes go strictly in the files' order, so that what was written is always a first part
//! of them, and the last of a repeated id wins.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use truenear_api::grpc::write_packed_points;
use truenear_client::{OrderedWrites, has_code, one_line};
use truenear_core::{Code, DEFAULT_FIELD, Metric, PointId, Points, Quoted, Schema, Storage};
use truenear_files::{Batch, Plan, Position};
use truenear_proto::v1 as pb;

use super::collection::{Description, Remote};
use super::read_args::{ReadArgs, parse_word, word};
use super::reader::{BatchReader, is_bad_row};
use super::{ClientOptions, counted, progress_bar, until_stopped};
use crate::signals::StopSignals;

/// How long the writes in flight are waited for after a signal, to learn whether they committed.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// Ids in one filter, few enough that the longest ones stay within its size limit.
const FILTER_IDS_MAX: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// A collection or an alias. It is created if there is none
    collection: String,
    /// Files, folders or s3:// addresses: Parquet, Arrow, NumPy, JSON, CSV and more, compressed or not. `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// For a new collection: cosine, dot, l2 or manhattan [default: cosine]
    #[arg(long, value_parser = parse_word::<Metric>)]
    metric: Option<Metric>,
    /// For a new collection: f32 or f16 [default: f32]
    #[arg(long, value_parser = parse_word::<Storage>)]
    storage: Option<Storage>,
    /// For a new collection: its sparse fields weigh terms by IDF, as BM25 needs
    #[arg(long)]
    idf: bool,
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
    request: pb::UpsertRequest,
    extent: Extent,
    missing: MissingFields,
}

/// The ids of a write's points, grouped by the fields of the collection in which they have no vector.
type MissingFields = BTreeMap<Vec<String>, Vec<PointId>>;

/// What one write, or several in a row, hold of the input.
#[derive(Clone, Copy, Default)]
struct Extent {
    points: u64,
    /// The existing points that lose a vector, because the rows that replace them have none for its field.
    losing_vectors: u64,
    /// Whether the rows had no ids, and were given numbers.
    is_numbered: bool,
    end: Position,
}

struct Import {
    remote: Remote,
    reader: BatchReader<Write>,
    writes: OrderedWrites<Extent>,
    exists: bool,
    /// All that was acknowledged.
    written: Extent,
}

pub fn run(args: Args) -> Result<()> {
    super::run(async |signals| import(args, signals).await.map(Some))
}

async fn import(args: Args, signals: &mut StopSignals) -> Result<String> {
    let started = Instant::now();
    let input = until_stopped(signals, args.read.open(&args.files, &args.field, false)).await?;
    let mut remote = Remote::new(args.client.servers()?, &args.collection)?;
    let before = until_stopped(signals, remote.find()).await?;
    before.as_ref().map_or(Ok(()), |found| check_flags(&args, found))?;
    let count_before = before.as_ref().map_or(0, |found| found.count);
    let first_id = match args.first_id {
        Some(given) => given.into(),
        None if count_before == 0 => 0,
        None => until_stopped(signals, remote.free_id(count_before)).await?,
    };
    let Args { metric, storage, idf, skip_rows, read: ReadArgs { skip_bad, .. }, .. } = args;
    // An empty collection has no vector to lose.
    let occupied = before.iter().filter(|found| found.count > 0);
    let fields: Vec<_> = occupied.flat_map(|found| found.schema.names()).map(str::to_owned).collect();
    let (exists, schema) = (before.is_some(), before.map(|found| found.schema));
    let plan = Plan { schema, metric, storage, idf, skip_bad, skip_rows, first_id, ..Plan::default() };
    let bar = progress_bar(input.total_bytes());
    let (collection, writes) = (remote.name.clone(), OrderedWrites::new(remote.servers.clone()));
    let reader = BatchReader::start(input, plan, bar, move |batch| encode(&collection, &fields, batch));
    let written = Extent { end: Position { rows: skip_rows, next_id: first_id }, ..Extent::default() };
    let mut import = Import { remote, reader, writes, exists, written };
    if let Err(error) = import.write_all(signals).await {
        bail!("{}\n{}", one_line(&*error), import.how_to_go_on(&error));
    }
    let (points, skipped) = (import.written.points, import.reader.skipped);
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
    if let losing @ 1.. = import.written.losing_vectors {
        summary += &format!("; {}", lost_vectors(losing));
    }
    if skip_bad {
        summary += &format!("; skipped {}", counted(skipped, "bad row"));
    }
    Ok(summary)
}

fn lost_vectors(points: u64) -> String {
    format!("{} lost vectors in fields that the new rows lack", counted(points, "replaced point"))
}

/// Refuses flags that an existing collection contradicts.
fn check_flags(args: &Args, found: &Description) -> Result<()> {
    if args.field != DEFAULT_FIELD {
        found.field(&args.collection, &args.field)?;
    }
    ensure!(
        !args.idf || found.schema.sparse.values().all(|field| field.idf),
        "{} exists as {}, which --idf cannot change; leave it out, or use another name",
        Quoted(&args.collection),
        describe_fields(&found.schema)
    );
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
        let kind = if field.multi { " multivectors" } else { "" };
        format!("{name}{}-d {} {}{kind}", field.dimension, word(field.metric), word(field.storage))
    });
    let sparse = schema.sparse.iter().map(|(name, field)| {
        format!("{} sparse {} IDF", Quoted(name), if field.idf { "with" } else { "without" })
    });
    let fields: Vec<_> = fields.chain(sparse).collect();
    if fields.is_empty() { "no vectors".to_owned() } else { fields.join(", ") }
}

fn encode(collection: &str, fields: &[String], Batch { points, is_numbered, end, .. }: Batch) -> Write {
    let extent = Extent { points: points.len() as u64, losing_vectors: 0, is_numbered, end };
    // Numbers that another writer has taken meanwhile are refused, not overwritten.
    let (mode, missing) = match is_numbered {
        true => (pb::WriteMode::Insert, MissingFields::new()),
        false => (pb::WriteMode::Upsert, missing_fields(fields, &points)),
    };
    let request = pb::UpsertRequest {
        collection: collection.to_owned(),
        packed: Some(write_packed_points(points)),
        mode: mode.into(),
        ..Default::default()
    };
    Write { request, extent, missing }
}

fn missing_fields(fields: &[String], points: &Points) -> MissingFields {
    let owners = |field: &String| -> Vec<u32> {
        let dense = points.vectors.iter().filter(|it| it.field == *field).flat_map(|it| &it.points);
        let sparse = points.sparse.iter().filter(|it| it.field == *field).flat_map(|it| &it.vectors);
        let mut owners: Vec<_> = dense.chain(sparse.map(|(point, _)| point)).copied().collect();
        owners.dedup();
        owners
    };
    let partial: Vec<_> = fields
        .iter()
        .map(|field| (field, owners(field)))
        .filter(|(_, owners)| owners.len() < points.len())
        .collect();
    let mut missing = MissingFields::new();
    if partial.is_empty() {
        return missing;
    }
    // The last of a repeated id is the one that is stored.
    for (id, row) in points.ids.iter().zip(0..).collect::<HashMap<_, u32>>() {
        let lacking = partial.iter().filter(|(_, owners)| owners.binary_search(&row).is_err());
        missing.entry(lacking.map(|&(field, _)| field.clone()).collect()).or_default().push(id);
    }
    missing.remove(&Vec::new());
    missing
}

impl Import {
    async fn create(&mut self) -> Result<()> {
        if !self.exists {
            let name = Quoted(&self.remote.name);
            let schema = self.reader.schema.as_ref();
            let schema = schema
                .with_context(|| format!("the files hold no rows, so {name} cannot be given a dimension"))?;
            self.remote.create(schema).await?;
            self.exists = true;
        }
        Ok(())
    }

    async fn write_all(&mut self, signals: &mut StopSignals) -> Result<()> {
        let signal = tokio::select! {
            biased;
            signal = signals.next() => signal,
            done = self.queue_and_commit() => return done,
        };
        self.writes.drop_unsent();
        let last = tokio::time::timeout(LAST_WAIT, self.commit_pending()).await;
        self.writes.drop_unsent();
        last.unwrap_or(Ok(()))?;
        bail!("stopped by {signal}")
    }

    async fn queue_and_commit(&mut self) -> Result<()> {
        loop {
            let next = tokio::select! {
                biased;
                committed = self.writes.next_committed(), if !self.writes.is_empty() => {
                    committed?.into_iter().for_each(|extent| self.record(extent));
                    continue;
                }
                next = self.reader.next(), if self.writes.has_room() => next,
            };
            let Ok(Some(Write { request, mut extent, missing })) = next else {
                // Every row before a bad one is written.
                self.commit_pending().await?;
                return next.map(drop);
            };
            self.create().await?;
            if !missing.is_empty() {
                // An earlier write may replace the same points, which must not be counted twice.
                self.commit_pending().await?;
                extent.losing_vectors = self.count_losing_vectors(&missing).await?;
            }
            self.writes.push(request, extent);
        }
    }

    async fn commit_pending(&mut self) -> Result<()> {
        while let Some(extent) = self.writes.next_committed().await? {
            self.record(extent);
        }
        Ok(())
    }

    fn record(&mut self, extent: Extent) {
        let Extent { points, losing_vectors, is_numbered, .. } = self.written;
        self.written = Extent {
            points: points + extent.points,
            losing_vectors: losing_vectors + extent.losing_vectors,
            is_numbered: extent.is_numbered && (is_numbered || points == 0),
            end: extent.end,
        };
        self.reader.show_done(self.written.points, "point");
    }

    async fn count_losing_vectors(&self, missing: &MissingFields) -> Result<u64> {
        let mut count = 0;
        for (fields, ids) in missing {
            let has_vector: Vec<_> = fields.iter().map(|field| json!({"has_vector": field})).collect();
            for ids in ids.chunks(FILTER_IDS_MAX) {
                count += self.remote.count(json!({"must": [{"has_id": ids}], "should": has_vector})).await?;
            }
        }
        Ok(count)
    }

    fn how_to_go_on(&self, error: &anyhow::Error) -> String {
        let flags = |Extent { is_numbered, end, .. }: Extent| match is_numbered {
            true => format!("--skip-rows {} --first-id {}", end.rows, end.next_id),
            false => format!("--skip-rows {}", end.rows),
        };
        let (Extent { points, losing_vectors, end, .. }, name) = (self.written, Quoted(&self.remote.name));
        // If another writer has taken the next numbers, the import must go on from the next free one.
        let is_numbered = self.written.is_numbered && !has_code(&**error, Code::PointExists);
        let resume = flags(Extent { is_numbered, ..self.written });
        let mut advice = match points {
            0 => "Nothing was written.".to_owned(),
            1 => format!("1 point was written to {name}, up to row {} of the input.", end.rows),
            _ => format!("{points} points were written to {name}, up to row {} of the input.", end.rows),
        };
        if losing_vectors > 0 {
            advice += &format!(" {}.", lost_vectors(losing_vectors));
        }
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
        for (at, &unsure) in self.writes.pending().enumerate() {
            let which = if at == 0 { "A" } else { "After it, a" };
            advice +=
                &format!(" {which} write of {} more was under way, and may have committed", unsure.points);
            advice += &match unsure.is_numbered {
                true => format!(": if point {} exists, use {}.", unsure.end.next_id - 1, flags(unsure)),
                false => "; writing it again does no harm.".to_owned(),
            };
        }
        advice
    }
}
