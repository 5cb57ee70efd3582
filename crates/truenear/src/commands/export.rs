//! `truenear export`.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use truenear_client::has_code;
use truenear_core::limits::PAGE_POINTS_MAX;
use truenear_core::{Code, DEFAULT_FIELD, DenseField, Points, Quoted};
use truenear_files::STANDARD_INPUT;
use truenear_files::write::{JsonPoints, NpyPoints, Output, ParquetPoints, PayloadColumns, PointWriter};
use truenear_proto::v1 as pb;

use super::atomic_file::{AtomicFile, cannot_write};
use super::collection::{Description, Remote};
use super::{ClientOptions, counted, progress_bar, until_stopped};
use crate::options::format_bytes;

/// The size of the vectors in one page.
const PAGE_BYTES: usize = 8 << 20;
/// A guess at the vectors in a multivector. A page that turns out too large is asked for again.
const USUAL_VECTORS: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    /// A collection or an alias
    collection: String,
    /// A .parquet, .jsonl or .npy file, made or replaced only once it is whole. `-` prints JSON Lines
    file: PathBuf,
    /// Only the points that pass this filter
    #[arg(long, value_name = "JSON")]
    filter: Option<String>,
    /// For .npy: the named field whose vectors it holds
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    /// For .parquet: give each key of the payloads a typed column of its own
    #[arg(long)]
    payload_columns: bool,
    /// Leave out the collection's sparse vectors
    #[arg(long)]
    dense_only: bool,
    #[command(flatten)]
    client: ClientOptions,
}

pub fn run(args: Args) -> Result<()> {
    super::run(async |signals| until_stopped(signals, export(&args)).await)
}

async fn export(args: &Args) -> Result<Option<String>> {
    let Args { collection, file: path, .. } = args;
    let is_printed = path == Path::new(STANDARD_INPUT);
    let output = Output::of_name(path).or(is_printed.then_some(Output::JsonLines));
    let output =
        output.with_context(|| format!("{} must end in .parquet, .jsonl or .npy", path.display()))?;
    ensure!(
        args.field.is_none() || output == Output::Npy,
        "--field is for .npy; the other formats hold every field"
    );
    ensure!(!args.payload_columns || output == Output::Parquet, "--payload-columns is for .parquet");
    let mut remote = Remote::new(args.client.servers()?, &args.collection)?;
    let mut found = remote.describe().await?;
    found.schema.sparse.retain(|_, _| !args.dense_only);
    if is_printed {
        let mut writer = JsonPoints::new(io::stdout(), &found.schema);
        copy(args, &remote, &found, Fetch::Both, |points| Ok(writer.write(points)?)).await?;
        return Ok(writer.finish().map(|()| None)?);
    }

    let out = AtomicFile::create(path)?;
    let file = out.file().try_clone()?;
    let mut writer: Box<dyn PointWriter> = match output {
        Output::JsonLines => Box::new(JsonPoints::new(file, &found.schema)),
        Output::Parquet => {
            let mut keys = PayloadColumns::default();
            if args.payload_columns {
                let learn = |points: &Points| {
                    keys.add(points);
                    Ok(0)
                };
                copy(args, &remote, &found, Fetch::Payloads, learn).await?;
            }
            Box::new(ParquetPoints::new(file, &found.schema, remote.id_kind().await?, keys)?)
        }
        Output::Npy => {
            let field = args.field.as_deref().unwrap_or(DEFAULT_FIELD);
            Box::new(
                NpyPoints::new(file, field, found.single_field(collection, field)?)
                    .with_context(|| cannot_write(path))?,
            )
        }
    };
    let write = |points: &Points| writer.write(points).with_context(|| cannot_write(path));
    let wanted = if output == Output::Npy { Fetch::Vectors } else { Fetch::Both };
    let (read, written) = copy(args, &remote, &found, wanted, write).await?;
    writer.finish().with_context(|| cannot_write(path))?;
    let size = format_bytes(out.commit()?);

    let noun = if output == Output::Npy { "vector" } else { "point" };
    let mut summary = format!(
        "exported {} of {} to {} ({size})",
        counted(written, noun),
        Quoted(collection),
        path.display()
    );
    if output == Output::Npy {
        summary += ", in id order and without ids or payloads";
    }
    if written < read {
        summary += &format!("; left out {} with no vector", counted(read - written, "point"));
    }
    Ok(Some(summary))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetch {
    Payloads,
    Vectors,
    Both,
}

/// Fetches each page while the one before is written. Gives the points read, and those written.
async fn copy(
    args: &Args,
    remote: &Remote,
    found: &Description,
    wanted: Fetch,
    mut write: impl FnMut(&Points) -> Result<usize>,
) -> Result<(u64, u64)> {
    let bytes = |field: &DenseField| field.row_bytes() * if field.multi { USUAL_VECTORS } else { 1 };
    let point_bytes: usize = found.schema.dense.values().map(bytes).sum();
    let schema = Arc::new(found.schema.clone());
    let limit_max = (PAGE_BYTES / point_bytes.max(1024)).clamp(1, PAGE_POINTS_MAX) as u32;
    let fetch = |cursor: &str, limit| {
        let request = pb::ScrollRequest {
            cursor: cursor.to_owned(),
            limit: Some(limit),
            filter: args.filter.clone().unwrap_or_default(),
            with_payload: Some(wanted != Fetch::Vectors),
            with_vector: wanted != Fetch::Payloads,
            ..Default::default()
        };
        let remote = remote.clone();
        tokio::spawn(async move { remote.scroll(request).await })
    };
    let bar = progress_bar(args.filter.is_none().then_some(found.count));
    let (mut cursor, mut limit, mut read, mut written) = (String::new(), limit_max, 0, 0);
    let mut page = Some(fetch(&cursor, limit));
    while let Some(fetching) = page.take() {
        let mut points = match fetching.await? {
            Err(error) if limit > 1 && has_code(&*error, Code::TooLarge) => {
                limit = limit.div_ceil(4);
                page = Some(fetch(&cursor, limit));
                continue;
            }
            fetched => {
                let points;
                (points, cursor) = fetched?;
                points
            }
        };
        let payload_bytes: usize = points.payloads.iter().map(|payload| payload.stored().len()).sum();
        let vector_bytes: usize = points.vectors.iter().map(|vectors| vectors.matrix.bytes().len()).sum();
        if payload_bytes.max(vector_bytes) < PAGE_BYTES {
            limit = limit_max.min(2 * limit);
        }
        page = (!cursor.is_empty()).then(|| fetch(&cursor, limit));
        points.schema = Some(schema.clone());
        points.sparse.retain(|_| !args.dense_only);
        written += write(&points)? as u64;
        read += points.len() as u64;
        bar.set_position(read);
        bar.set_message(counted(read, "point"));
    }
    Ok((read, written))
}
