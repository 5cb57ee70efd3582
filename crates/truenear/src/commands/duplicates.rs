//! `truenear duplicates`.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};
use truenear_api::grpc::read_ids;
use truenear_client::Servers;
use truenear_core::limits::RANK_MAX;
use truenear_core::{DEFAULT_FIELD, Quoted};
use truenear_engine::jobs::PAGE_PAIRS_MAX;
use truenear_files::write::{LinePairs, Output, PairKind, PairWriter, Pairs, ParquetPairs};
use truenear_proto::v1 as pb;

use super::atomic_file::{AtomicFile, cannot_write};
use super::collection::Remote;
use super::{ClientOptions, counted, progress_bar, until_stopped};
use crate::signals::StopSignals;

/// The pause after a page that was not full.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const CANCEL_LIMIT: Duration = Duration::from_secs(5);
const PROGRESS_STEPS: u64 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// A collection or an alias
    collection: String,
    /// The lowest score of a pair, or under l2 and manhattan its greatest distance
    #[arg(long, value_name = "T", allow_negative_numbers = true, required_unless_present = "k")]
    threshold: Option<f32>,
    /// Give the groups that the pairs join, and not the pairs
    #[arg(long, conflicts_with = "k")]
    groups: bool,
    /// Give the k-NN graph: each point with this many of its nearest neighbours
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(RANK_MAX)))]
    k: Option<u32>,
    /// Compare only the points that pass this filter
    #[arg(long, value_name = "JSON")]
    filter: Option<String>,
    /// The named field to compare
    #[arg(long, value_name = "NAME", default_value = DEFAULT_FIELD, hide_default_value = true)]
    field: String,
    /// Print JSON Lines, one for each pair
    #[arg(long, conflicts_with = "out")]
    json: bool,
    /// Write a .parquet or .jsonl file, made or replaced only once it is whole
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    client: ClientOptions,
}

impl Args {
    fn kind(&self) -> PairKind {
        match self.k {
            Some(_) => PairKind::Neighbours,
            None if self.groups => PairKind::Groups,
            None => PairKind::Duplicates,
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    super::run(async |signals| duplicates(&args, signals).await)
}

async fn duplicates(args: &Args, signals: &mut StopSignals) -> Result<Option<String>> {
    let mut remote = Remote::new(args.client.servers()?, &args.collection)?;
    let (out, mut writer, id) = until_stopped(signals, start(args, &mut remote)).await?;
    let write = |pairs| match &args.out {
        Some(path) => writer.write(pairs).with_context(|| cannot_write(path)),
        None => Ok(writer.write(pairs)?),
    };
    let copied = until_stopped(signals, copy(&remote.servers, &id, write)).await;
    if copied.is_err() {
        // Nobody else wants its pairs. The first error is the one to report.
        let cancel = async {
            anyhow::Ok(remote.servers.current().grpc().await?.cancel_job(pb::CancelJobRequest { id }).await?)
        };
        let _ = timeout(CANCEL_LIMIT, cancel).await;
    }
    let pb::DuplicatesResult { points, pairs, groups } = copied?;
    let Some((out, path)) = out.zip(args.out.as_deref()) else { return Ok(writer.finish().map(|()| None)?) };
    writer.finish().with_context(|| cannot_write(path))?;
    out.commit()?;
    let found = match groups {
        Some(groups) => format!("{} of {} in all", counted(groups, "group"), counted(pairs, "point")),
        None => counted(pairs, if args.k.is_some() { "neighbour" } else { "pair" }),
    };
    let compared = format!("{} of {}", counted(points, "point"), Quoted(&args.collection));
    Ok(Some(format!("compared {compared}, and wrote {found} to {}", path.display())))
}

/// Opens the output, and only then starts the job, whose id it gives.
async fn start(
    args: &Args,
    remote: &mut Remote,
) -> Result<(Option<AtomicFile>, Box<dyn PairWriter>, String)> {
    let output = args.out.as_deref().map(|path| {
        let output = Output::of_name(path).filter(|&output| output != Output::Npy);
        output.with_context(|| format!("{} must end in .parquet or .jsonl", path.display()))
    });
    let output = output.transpose()?;
    remote.describe().await?.field(&args.collection, &args.field)?;
    let out = args.out.as_deref().map(AtomicFile::create).transpose()?;
    let id_kind = remote.id_kind().await?;
    let request = pb::FindDuplicatesRequest {
        collection: remote.name.clone(),
        field: args.field.clone(),
        filter: args.filter.clone().unwrap_or_default(),
        threshold: args.threshold,
        k: args.k,
        groups: args.groups,
    };
    let request = &request;
    // If a lost reply leaves a second job behind, that changes nothing and ends by itself.
    let job = remote
        .servers
        .retry(|server| async move { Ok(server.grpc().await?.find_duplicates(request.clone()).await?) });
    let id = job.await?.into_inner().id;
    let writer: Box<dyn PairWriter> = match out.as_ref().map(|it| it.file().try_clone()).transpose()? {
        Some(file) if output == Some(Output::Parquet) => {
            Box::new(ParquetPairs::new(file, args.kind(), id_kind)?)
        }
        Some(file) => Box::new(LinePairs::json(file, args.kind())),
        None if args.json => Box::new(LinePairs::json(io::stdout(), args.kind())),
        None => Box::new(LinePairs::table(io::stdout(), args.kind())?),
    };
    Ok((out, writer, id))
}

/// Writes the job's pairs as it finds them.
async fn copy(
    servers: &Servers,
    id: &str,
    mut write: impl FnMut(Pairs) -> Result<()>,
) -> Result<pb::DuplicatesResult> {
    let (bar, mut offset) = (progress_bar(Some(PROGRESS_STEPS)), 0);
    loop {
        let (page, job) = servers
            .retry(|server| async move {
                let (mut client, limit) = (server.grpc().await?, Some(PAGE_PAIRS_MAX as u32));
                let page = client.get_pairs(pb::GetPairsRequest { id: id.to_owned(), offset, limit }).await?;
                Ok((
                    page.into_inner(),
                    client.get_job(pb::GetJobRequest { id: id.to_owned() }).await?.into_inner(),
                ))
            })
            .await?;
        let pairs = Pairs { ids: read_ids(page.ids)?, others: read_ids(page.others)?, scores: page.scores };
        let count = pairs.ids.len();
        if count > 0 {
            bar.suspend(|| write(pairs))?;
        }
        offset += count as u64;
        bar.set_position((job.progress * PROGRESS_STEPS as f32) as u64);
        bar.set_message(format!("{offset} found"));
        match (page.next, job.result) {
            (None, Some(pb::job::Result::Duplicates(result))) => return Ok(result),
            (_, None) if count < PAGE_PAIRS_MAX => sleep(POLL_INTERVAL).await,
            _ => {}
        }
    }
}
