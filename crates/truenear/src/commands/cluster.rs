//! `truenear restore` and `truenear detach`, which make a lone server's data directory from a cluster.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use humantime::format_rfc3339_millis;
use truenear_cluster::{Address, ClusterError};
use truenear_core::filter::Datetime;

use super::counted;

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The cluster's bucket, which is only read
    #[arg(long, env = "TRUENEAR_BUCKET", value_name = "URL")]
    bucket: Address,
    /// A time such as 2027-01-31T09:30:00Z, or one such as "10m ago" [default: the latest write]
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    at: Option<SystemTime>,
    /// An empty or missing directory to fill
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct DetachArgs {
    /// The directory of a node that has stopped
    #[arg(long, env = "TRUENEAR_DATA_DIR", value_name = "DIR", default_value = "./data")]
    data_dir: PathBuf,
    /// First take the writes that the directory lacks from this bucket, which is only read
    #[arg(long, env = "TRUENEAR_BUCKET", value_name = "URL")]
    bucket: Option<Address>,
}

fn parse_moment(text: &str) -> Result<SystemTime, &'static str> {
    let moment = match text.strip_suffix("ago") {
        Some(time) => {
            humantime::parse_duration(time).ok().and_then(|time| SystemTime::now().checked_sub(time))
        }
        None => Datetime::parse(text)
            .map(|Datetime(micros)| SystemTime::UNIX_EPOCH + Duration::from_micros(micros.max(0) as u64)),
    };
    moment.ok_or("expected a time such as 2027-01-31T09:30:00Z or 2027-01-31T10:30:00+01:00, or one such as \"10m ago\"")
}

pub fn restore(RestoreArgs { bucket, at, data_dir }: RestoreArgs) -> anyhow::Result<()> {
    ensure!(at <= Some(SystemTime::now()), "--at is in the future; a time without an offset is taken as UTC");
    let (names, reached) =
        truenear_cluster::restore(&bucket, at, &data_dir).map_err(|error| match error {
            ClusterError::BeforeHistory { kept_since } => {
                anyhow!("{error}, which begins at {}", format_rfc3339_millis(kept_since))
            }
            other => other.into(),
        })?;
    let (collections, reached) = (counted(names.len() as u64, "collection"), format_rfc3339_millis(reached));
    Ok(writeln!(
        io::stdout(),
        "restored {collections} into {}, with every change up to {reached}",
        data_dir.display()
    )?)
}

pub fn detach(DetachArgs { data_dir, bucket }: DetachArgs) -> anyhow::Result<()> {
    let collections =
        counted(truenear_cluster::detach(&data_dir, bucket.as_ref())?.len() as u64, "collection");
    let holds = match bucket {
        Some(_) => "every write so far",
        None => "the writes that its node had applied; the bucket may have later ones",
    };
    Ok(writeln!(io::stdout(), "detached {} with {collections}, and {holds}", data_dir.display())?)
}
