//! Where a snapshot or a backup is kept. Each kind is streamed, so its size does not matter.

mod input;
mod output;

use std::fmt;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};
use futures_util::TryStreamExt;
use truenear_bucket::Address;
use truenear_bucket::object_store::{ObjectStore, RetryConfig};

pub use self::input::Input;
pub use self::output::Output;

#[derive(Clone)]
pub enum Location {
    /// Standard input or standard output.
    Standard,
    File(PathBuf),
    Object(Address),
    /// An address that ends with `/`, or names only a bucket.
    Prefix(Address),
}

impl Location {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PathBufValueParser::new().try_map(|path| match path.to_str() {
            Some("-") => Ok(Self::Standard),
            Some(text) if Address::is_meant(text) => text.parse().map(|address: Address| {
                let is_prefix = text.ends_with('/') || address.path.as_ref().is_empty();
                if is_prefix { Self::Prefix(address) } else { Self::Object(address) }
            }),
            _ => Ok(Self::File(path)),
        })
    }

    /// Under a prefix, the object of this name. Any other location stays as it is.
    pub fn or_named(self, name: &str) -> Self {
        let Self::Prefix(mut address) = self else { return self };
        address.path = address.path.join(name);
        Self::Object(address)
    }

    /// Under a prefix, the last by name of the objects whose names pass `is_wanted`.
    pub async fn or_last(self, is_wanted: fn(&str) -> bool) -> Result<Self> {
        let Self::Prefix(address) = &self else { return Ok(self) };
        let listing = open_bucket(address)?.list(Some(&address.path));
        let objects: Vec<_> = listing.try_collect().await.with_context(|| self.cannot("list"))?;
        let names = objects.iter().filter_map(|object| {
            object.location.filename().filter(|&name| object.location == address.path.clone().join(name))
        });
        let last = names.filter(|name| is_wanted(name)).max();
        let last = last.with_context(|| format!("there is no backup under {self}"))?;
        Ok(self.or_named(last))
    }

    /// Gives a summary back for standard output, unless the data went there.
    pub fn summary(&self, line: String) -> Option<String> {
        if !matches!(self, Self::Standard) {
            return Some(line);
        }
        // The data is whole even if nobody reads this.
        let _ = writeln!(io::stderr(), "{line}");
        None
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {self}")
    }

    fn names_no_object(&self) -> anyhow::Error {
        anyhow::anyhow!("{self} names no object; add a name to it")
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard => f.write_str("the standard stream"),
            Self::File(path) => path.display().fmt(f),
            Self::Object(address) | Self::Prefix(address) => address.fmt(f),
        }
    }
}

/// Waiting for a pipe through this leaves the command free to see a signal.
fn as_file(stream: impl AsFd) -> io::Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}

fn open_bucket(address: &Address) -> Result<Arc<dyn ObjectStore>> {
    address.open(RetryConfig::default()).with_context(|| format!("cannot open {address}"))
}
