//! `truenear search`.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde_json::Value;
use tokio::task::JoinHandle;
use truenear_api::grpc::write_matrix;
use truenear_client::has_code;
use truenear_core::limits::RANK_MAX;
use truenear_core::{Code, DEFAULT_FIELD, DenseField, Hits, Ids, Outcome, Quoted, Schema, Storage};
use truenear_files::write::{HitWriter, JsonHits, Output, ParquetHits, TextHits};
use truenear_files::{BadRow, Batch, Place, Plan, ReadError, RowFault};
use truenear_proto::v1 as pb;

use super::atomic_file::{AtomicFile, cannot_write};
use super::collection::{Remote, read_points};
use super::read_args::ReadArgs;
use super::reader::{BatchReader, is_bad_row};
use super::{ClientOptions, counted, progress_bar, until_stopped};

const BATCH_QUERIES_MAX: usize = 1024;
const BATCH_HITS_MAX: usize = 131_072;

#[derive(clap::Args)]
pub struct Args {
    /// A collection or an alias
    collection: String,
    /// Each row is a query, in any format that `import` reads. `-` is standard input
    #[arg(required_unless_present = "text")]
    query_file: Option<PathBuf>,
    /// Rank by these words: alone, or fused with the ranking by each query's vector
    #[arg(long, value_name = "WORDS")]
    text: Option<String>,
    /// Take each query's words from this column of the file
    #[arg(long, value_name = "COLUMN", conflicts_with = "text")]
    text_from: Option<String>,
    /// The payload key whose text is searched
    #[arg(long, value_name = "KEY", default_value = "text")]
    text_key: String,
    /// Hits for each query
    #[arg(long, short, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(RANK_MAX)))]
    k: u32,
    /// The lowest score to give, or under l2 and manhattan the greatest distance
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    threshold: Option<f32>,
    /// Search only the points that pass this filter
    #[arg(long, value_name = "JSON")]
    filter: Option<String>,
    /// Leave out the point that has the query's own id or number, as when looking for duplicates
    #[arg(long)]
    exclude_self: bool,
    /// The named field to search
    #[arg(long, value_name = "NAME", default_value = DEFAULT_FIELD, hide_default_value = true)]
    field: String,
    /// Search approximately, in this many of the index's lists
    #[arg(long, value_name = "N")]
    probes: Option<u32>,
    /// Permit approximate answers, whose mean recall is at least this: from 0.5 to 1
    #[arg(long, value_name = "R", conflicts_with = "probes")]
    recall: Option<f32>,
    /// Leave the payloads out of the hits
    #[arg(long)]
    no_payload: bool,
    /// Print JSON Lines, one for each query
    #[arg(long, conflicts_with = "out")]
    json: bool,
    /// Write the hits to a .parquet or .jsonl file, made or replaced only once it is whole
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    client: ClientOptions,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Default)]
struct Totals {
    queries: u64,
    hits: u64,
    truncated: u64,
}

struct Search<'a> {
    args: &'a Args,
    remote: Remote,
    reader: BatchReader<Batch>,
    writer: Box<dyn HitWriter>,
    totals: Totals,
}

/// A request in flight, for a range of a batch's queries.
type InFlight = (Range<usize>, JoinHandle<Result<pb::SearchBatchResponse>>);

pub fn run(args: Args) -> Result<()> {
    super::run(async |signals| until_stopped(signals, search(&args)).await)
}

async fn search(args: &Args) -> Result<Option<String>> {
    let output = args.out.as_deref().map(|path| {
        let output = Output::of_name(path).filter(|&output| output != Output::Npy);
        output.with_context(|| format!("{} must end in .parquet or .jsonl", path.display()))
    });
    let output = output.transpose()?;
    let identity = |path: &PathBuf| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let replaces_queries = args
        .out
        .as_ref()
        .and_then(identity)
        .is_some_and(|out| Some(out) == args.query_file.as_ref().and_then(identity));
    ensure!(!replaces_queries, "--out names the query file, which the hits would replace");
    let mut input = args.read.open(args.query_file.as_slice(), DEFAULT_FIELD, true).await?;
    let mut remote = Remote::new(args.client.servers()?, &args.collection)?;
    let found = remote.describe().await?;
    let field =
        args.query_file.as_ref().map(|_| found.single_field(&args.collection, &args.field)).transpose()?;
    // A query is not stored, so it need not fit the field's storage.
    let field = field.map(|field| (args.field.clone(), DenseField { storage: Storage::F32, ..field }));

    let out = args.out.as_deref().map(AtomicFile::create).transpose()?;
    let with_payload = !args.no_payload;
    let writer: Box<dyn HitWriter> = match out.as_ref().map(|it| it.file().try_clone()).transpose()? {
        Some(file) if output == Some(Output::Parquet) => {
            let queries;
            (queries, input) = tokio::task::spawn_blocking(move || (input.id_kind(), input)).await?;
            Box::new(ParquetHits::new(file, queries?, remote.id_kind().await?, with_payload)?)
        }
        Some(file) => Box::new(JsonHits::new(file, with_payload)),
        None if args.json => Box::new(JsonHits::new(io::stdout(), with_payload)),
        None => Box::new(TextHits::new(io::stdout(), with_payload)),
    };
    let plan = Plan {
        schema: Some(Schema { dense: field.into_iter().collect(), ..Schema::default() }),
        query_field: Some(args.field.clone()),
        skip_bad: args.read.skip_bad,
        batch_rows_max: Some((BATCH_HITS_MAX / args.k as usize).min(BATCH_QUERIES_MAX)),
        ..Plan::default()
    };
    let bar = if out.is_some() { progress_bar(input.total_bytes()) } else { ProgressBar::hidden() };
    let reader = BatchReader::start(input, plan, bar, |batch| batch);
    let mut search = Search { args, remote, reader, writer, totals: Totals::default() };
    match search.answer_all().await {
        Err(error) if is_bad_row(&error) => {
            bail!("{error}\nMend the row, or add --skip-bad to pass over bad rows.")
        }
        answered => answered?,
    }
    let (Totals { queries, hits, truncated }, skipped) = (search.totals, search.reader.skipped);
    drop(search.reader);
    ensure!(queries > 0 || skipped == 0, "no row could be searched: {} skipped", counted(skipped, "bad row"));

    let mut summary = format!(
        "searched {} with {}: {}",
        Quoted(&args.collection),
        counted(queries, "query"),
        counted(hits, "hit")
    );
    if let Some((out, path)) = out.zip(args.out.as_deref()) {
        out.commit()?;
        summary += &format!(" in {}", path.display());
    }
    if truncated > 0 {
        summary += &format!(
            "; {} had more within the threshold, which a larger --k gives",
            counted(truncated, "query")
        );
    }
    if args.read.skip_bad {
        summary += &format!("; skipped {}", counted(skipped, "bad row"));
    }
    if args.out.is_none() && (truncated > 0 || skipped > 0 || queries == 0) {
        writeln!(io::stderr(), "{summary}")?;
    }
    Ok(args.out.is_some().then_some(summary))
}

impl Search<'_> {
    /// Keeps one batch ahead, so that the device works while hits are written.
    async fn answer_all(&mut self) -> Result<()> {
        let mut waiting: Option<(Batch, InFlight)> = None;
        if self.args.query_file.is_none() {
            let mut words = Batch::default();
            words.points.ids.push(0.into());
            words.places.push(Place { file: "--text".into(), row: 1, line: None });
            let in_flight = self.send(&words, 0..1);
            waiting = Some((words, in_flight));
        }
        loop {
            let next = self.reader.next().await.map(|next| {
                next.map(|batch| {
                    let in_flight = self.send(&batch, 0..batch.points.len());
                    (batch, in_flight)
                })
            });
            if let Some((batch, in_flight)) = waiting {
                self.collect(&batch, in_flight).await?;
            }
            waiting = next?;
            if waiting.is_none() {
                let finished = self.writer.finish();
                return self.name_output(finished);
            }
        }
    }

    fn send(&self, batch: &Batch, queries: Range<usize>) -> InFlight {
        let Args { k, threshold, filter, exclude_self, field, probes, recall, no_payload, .. } = self.args;
        let options = pb::SearchOptions {
            k: Some(RANK_MAX.min(k + u32::from(*exclude_self))),
            filter: filter.clone().unwrap_or_default(),
            threshold: *threshold,
            with_payload: !no_payload,
            field: field.clone(),
            probes: *probes,
            recall: *recall,
            ..Default::default()
        };
        let head = pb::SearchBatchRequest { collection: self.remote.name.clone(), ..Default::default() };
        let request = if self.args.text.is_none() && self.args.text_from.is_none() {
            let vectors = write_matrix(&batch.points.vectors[0].matrix.slice(queries.clone()));
            Ok(pb::SearchBatchRequest { vectors: Some(vectors), options: Some(options), ..head })
        } else {
            let requests = queries.clone().map(|query| self.with_text(batch, query, &options));
            requests.collect::<Result<_>>().map(|requests| pb::SearchBatchRequest { requests, ..head })
        };
        let (remote, can_split) = (self.remote.clone(), queries.len() > 1);
        (queries, tokio::spawn(async move { remote.search(request?, can_split).await }))
    }

    /// The whole search for one query that has words.
    fn with_text(
        &self,
        batch: &Batch,
        query: usize,
        options: &pb::SearchOptions,
    ) -> Result<pb::SearchRequest> {
        let text = match &self.args.text_from {
            None => self.args.text.clone(),
            Some(column) => {
                let row = batch.points.payloads.get(query).map_or(&[][..], |payload| payload.json());
                let text = match serde_json::from_slice::<Value>(row).unwrap_or_default().get(column) {
                    Some(Value::String(text)) => text.clone(),
                    Some(Value::Null) => String::new(),
                    Some(other) => other.to_string(),
                    None => bail!(
                        "{}: there is no column {} for --text-from",
                        batch.places[query],
                        Quoted(column)
                    ),
                };
                Some(text)
            }
        };
        let pb::SearchOptions { k, filter, threshold, with_payload, field, probes, recall, .. } =
            options.clone();
        Ok(pb::SearchRequest {
            vector: batch.points.vectors_of(query).next().map(|(_, row)| row.to_f32()).unwrap_or_default(),
            text,
            text_key: self.args.text_key.clone(),
            with_payload: Some(with_payload),
            k,
            filter,
            threshold,
            field,
            probes,
            recall,
            ..Default::default()
        })
    }

    /// Asks again in halves for as long as the hits' payloads are too large for one reply.
    async fn collect(&mut self, batch: &Batch, mut in_flight: InFlight) -> Result<()> {
        let mut later = VecDeque::new();
        loop {
            let (queries, reply) = in_flight;
            match reply.await? {
                Err(error) if queries.len() > 1 && has_code(&*error, Code::TooLarge) => {
                    let middle = queries.start.midpoint(queries.end);
                    later.push_front(middle..queries.end);
                    later.push_front(queries.start..middle);
                }
                reply => self.write(batch, queries, reply?)?,
            }
            let Some(queries) = later.pop_front() else { return Ok(()) };
            in_flight = self.send(batch, queries);
        }
    }

    fn write(&mut self, batch: &Batch, queries: Range<usize>, reply: pb::SearchBatchResponse) -> Result<()> {
        let pb::SearchBatchResponse { counts, statuses, ids, scores, payloads, errors, .. } = reply;
        let found = read_points(ids, Vec::new(), payloads)?;
        let total: usize = counts.iter().map(|&count| count as usize).sum();
        let is_consistent =
            [counts.len(), statuses.len()] == [queries.len(); 2] && [found.len(), scores.len()] == [total; 2];
        ensure!(is_consistent, "the reply's hits do not match its queries");

        let (mut answered, mut hits, mut start) = (Ids::default(), Hits::default(), 0);
        let mut failure = None;
        for (index, query) in queries.enumerate() {
            let (id, own) = (batch.points.ids.at(query), start..start + counts[index] as usize);
            start = own.end;
            if let Some(error) = errors.iter().find(|error| error.query as usize == index) {
                // The server counts queries within the request, which says nothing of the file.
                let message = error.message.replacen(&format!("query {index}"), "the query", 1);
                let row = BadRow { place: batch.places[query].clone(), fault: RowFault::Refused(message) };
                if !self.args.read.skip_bad {
                    failure = Some(ReadError::Row(row));
                    break;
                }
                self.reader.skip(&row);
                continue;
            }
            let (first, mut kept) =
                (hits.scores.len(), own.filter(|&at| !self.args.exclude_self || found.ids.at(at) != id));
            for at in kept.by_ref().take(self.args.k as usize) {
                hits.points.ids.push(found.ids.at(at));
                hits.points.payloads.extend(found.payloads.get(at).cloned());
                hits.scores.push(scores[at]);
            }
            let has_more = kept.next().is_some() || statuses[index] == i32::from(pb::QueryStatus::Truncated);
            let truncated = self.args.threshold.map(|_| has_more);
            self.totals.truncated += u64::from(truncated == Some(true));
            hits.queries.push(Outcome { hits: first..hits.scores.len(), truncated, ..Outcome::default() });
            answered.push(id);
        }
        let written = self.writer.write(&answered, &hits);
        self.name_output(written)?;
        self.totals.queries += answered.len() as u64;
        self.totals.hits += hits.scores.len() as u64;
        self.reader.show_done(self.totals.queries, "query");
        Ok(failure.map_or(Ok(()), Err)?)
    }

    fn name_output(&self, written: io::Result<()>) -> Result<()> {
        match &self.args.out {
            Some(path) => written.with_context(|| cannot_write(path)),
            None => Ok(written?),
        }
    }
}
