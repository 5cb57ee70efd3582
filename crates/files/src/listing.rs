//! The files that a name stands for: itself, those under a folder, or objects in a bucket.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use truenear_bucket::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use truenear_bucket::{Address, read_parts};
use walkdir::WalkDir;

use crate::json_text::to_json;
use crate::source::{Progress, Seekable, Source, Stream, reading};
use crate::{FileFault, Format};

/// The name that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// What Hugging Face's `save_to_disk` leaves beside its Arrow files.
const SIDECARS: [&str; 3] = ["state.json", "dataset_info.json", "dataset_dict.json"];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("threads can be started"));

#[derive(Clone)]
pub struct DataFile {
    pub name: Arc<str>,
    pub origin: Origin,
    /// Known only if it can be read twice, which a pipe cannot.
    pub bytes: Option<u64>,
}

#[derive(Clone)]
pub enum Origin {
    Standard,
    Path(PathBuf),
    Object(Arc<dyn ObjectStore>, ObjectMeta),
}

/// The data files in the order of their names, and the names of the others. With `takes_all`, only hidden files are
/// not data.
pub fn list(path: &Path, takes_all: bool) -> Result<(Vec<DataFile>, Vec<String>), FileFault> {
    let given = path.to_string_lossy();
    let mut files = match &*given {
        STANDARD_INPUT => {
            vec![DataFile { name: "standard input".into(), origin: Origin::Standard, bytes: None }]
        }
        address if Address::is_meant(address) => RUNTIME.block_on(objects(address))?,
        _ if !path.metadata()?.is_dir() => vec![local(path.to_owned())?],
        _ => {
            let entries = WalkDir::new(path).follow_links(true).into_iter();
            let files = entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()));
            files.map(|entry| local(entry?.into_path())).collect::<io::Result<_>>()?
        }
    };
    if given == STANDARD_INPUT || matches!(&files[..], [only] if *only.name == *given) {
        return Ok((files, Vec::new()));
    }
    let steps = |file: &DataFile| file.name[given.len()..].split('/').map(str::to_owned).collect::<Vec<_>>();
    let is_log = |file: &DataFile| {
        steps(file).iter().any(|step| ["_delta_log", ".hoodie"].contains(&step.as_str()))
            || (file.name.contains("/metadata/") && file.name.ends_with(".metadata.json"))
    };
    if files.iter().any(is_log) {
        let advice = "its files also hold deleted rows, so save the table as Parquet";
        return Err(FileFault::Unsupported { kind: "a Delta Lake, Iceberg or Hudi table", advice });
    }
    files.retain(|file| !steps(file).iter().any(|step| step.starts_with(['.', '_']) && !step.contains('=')));
    files.sort_by_cached_key(steps);
    let is_sidecar = |file: &DataFile| SIDECARS.iter().any(|name| file.name.rsplit('/').next() == Some(name));
    let (data, others): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|file| !is_sidecar(file) && (takes_all || Format::of_name(&file.name).is_some()));
    if data.is_empty() {
        let advice = "if their names do not end as their format's do, give --format";
        return Err(FileFault::Unsupported { kind: "not the name of any data files", advice });
    }
    Ok((data, others.iter().map(|file| file.name[given.len()..].trim_start_matches('/').into()).collect()))
}

fn local(path: PathBuf) -> io::Result<DataFile> {
    let bytes = Some(path.metadata()?).filter(|found| found.is_file()).map(|found| found.len());
    Ok(DataFile { name: path.to_string_lossy().into(), origin: Origin::Path(path), bytes })
}

/// The object at an address, or else those under it.
async fn objects(given: &str) -> io::Result<Vec<DataFile>> {
    let address: Address = given.parse().map_err(io::Error::other)?;
    let (bucket, prefix) = (address.open(RetryConfig::default())?, &address.path);
    let is_folder = given.ends_with('/') || prefix.as_ref().is_empty();
    let objects = match if is_folder { None } else { Some(bucket.head(prefix).await) } {
        None | Some(Err(object_store::Error::NotFound { .. })) => {
            bucket.list(Some(prefix)).try_collect().await?
        }
        Some(object) => vec![object?],
    };
    let file = |object: ObjectMeta| {
        let name = address.with_path(object.location.clone()).to_string().into();
        DataFile { name, bytes: Some(object.size), origin: Origin::Object(bucket.clone(), object) }
    };
    Ok(objects.into_iter().map(file).collect())
}

impl DataFile {
    pub fn open(&self, progress: Progress) -> io::Result<Source> {
        let mut stream: Stream = match &self.origin {
            Origin::Standard => Box::new(io::stdin()),
            Origin::Path(path) if self.bytes.is_none() => Box::new(File::open(path)?),
            Origin::Path(path) => return Seekable::new(File::open(path)?, progress)?.into_source(),
            Origin::Object(bucket, object) => {
                let (mut parts, mut part) = (read_parts(bucket.clone(), object.clone()), Bytes::new());
                reading(move |buffer| {
                    if part.is_empty() {
                        part = RUNTIME.block_on(parts.try_next())?.unwrap_or_default();
                    }
                    (&mut part).reader().read(buffer)
                })
            }
        };
        Source::new(reading(move |buffer| stream.read(buffer).inspect(|&read| progress.add(read))), None)
    }

    /// The key and the JSON of each `key=value` folder directly above it, the outermost first. Hive takes these
    /// columns out of its files.
    pub fn partitions(&self) -> Vec<(String, String)> {
        let partition = |folder: &str| {
            let (key, value) = folder.split_once('=').filter(|(key, _)| !key.is_empty())?;
            let [key, value] =
                [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
            match value.parse::<i64>() {
                Ok(number) if number.to_string() == value => Some((key, value)),
                _ if value == "__HIVE_DEFAULT_PARTITION__" => Some((key, "null".to_owned())),
                _ => Some((key, to_json(&value))),
            }
        };
        let mut found: Vec<_> = self.name.rsplit('/').skip(1).map_while(partition).collect();
        found.reverse();
        found
    }
}
