//! Opens an `s3://`, `gs://` or `az://` address, with the credentials and the endpoint that the usual `AWS_*`,
//! `GOOGLE_*` and `AZURE_*` variables give.

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
pub use object_store;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, RetryConfig};

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];
/// The least that one request to a bucket carries, and the requests that are under way at once.
pub const PART_BYTES: usize = 8 << 20;
pub const PARTS_IN_FLIGHT: usize = 4;

/// A bucket, and the name of an object or a prefix in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    scheme: &'static str,
    bucket: String,
    /// As it was written: nothing in it is unescaped.
    pub path: Path,
}

impl Address {
    /// Whether `text` is meant as an address rather than as a file's name.
    pub fn is_meant(text: &str) -> bool {
        text.split_once("://").is_some_and(|(scheme, _)| SCHEMES.contains(&scheme))
    }

    /// Another name in the same bucket.
    pub fn with_path(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }

    /// A client of the whole bucket. It sends nothing until it is used.
    pub fn open(&self, retry: RetryConfig) -> object_store::Result<Arc<dyn ObjectStore>> {
        #[expect(deprecated, reason = "ring builds in a fraction of the time that aws-lc takes")]
        // It fails only if a provider is installed already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let bucket = &self.bucket;
        // Plain HTTP is used only with an endpoint that asks for it.
        Ok(match self.scheme {
            "s3" => {
                let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
                Arc::new(builder.with_allow_http(true).with_retry(retry).build()?)
            }
            "gs" => Arc::new(
                GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry).build()?,
            ),
            _ => {
                let builder = MicrosoftAzureBuilder::from_env().with_container_name(bucket);
                Arc::new(builder.with_allow_http(true).with_retry(retry).build()?)
            }
        })
    }
}

/// An object's bytes, in order. Each part has a task of its own, so that no request times out while the reader is busy.
pub fn read_parts(bucket: Arc<dyn ObjectStore>, object: ObjectMeta) -> BoxStream<'static, io::Result<Bytes>> {
    let parts = stream::iter((0..object.size).step_by(PART_BYTES)).map(move |start| {
        let range = start..object.size.min(start + PART_BYTES as u64);
        // If the object is replaced meanwhile, the read fails rather than mix the two.
        let options =
            GetOptions { range: Some(range.into()), if_match: object.e_tag.clone(), ..Default::default() };
        let (bucket, path) = (bucket.clone(), object.location.clone());
        tokio::spawn(async move { bucket.get_opts(&path, options).await?.bytes().await })
    });
    parts.buffered(PARTS_IN_FLIGHT).map(|part| Ok(part??)).fuse().boxed()
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = || "expected s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH".to_owned();
        let (scheme, rest) = text.split_once("://").ok_or_else(expected)?;
        let scheme = SCHEMES.into_iter().find(|&known| known == scheme).ok_or_else(expected)?;
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(expected());
        }
        let path = Path::parse(path).map_err(|error| error.to_string())?;
        Ok(Self { scheme, bucket: bucket.to_owned(), path })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.scheme, self.bucket, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_scheme_a_bucket_and_a_path() {
        for text in ["s3://b/", "gs://my.bucket/a/b c%20.snapshot", "az://c/day=1"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        assert_eq!("s3://b/prefix/".parse::<Address>().unwrap().path.as_ref(), "prefix");
        for text in
            ["b/p", "http://b/p", "s3://", "s3:///p", "s3://key:secret@b/p", "s3://b/a//b", "s3://b/.."]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
